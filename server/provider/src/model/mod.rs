//! The model client. These modules give every provider's protocol one shape on our side.

pub mod catalog;
pub mod client;
mod fault;
mod library;
pub mod llm;
pub mod message;
mod openai;
mod options;
pub mod repair;
mod reply;
mod request;
mod stop;
pub mod table;
mod text_tools;
mod tools;
