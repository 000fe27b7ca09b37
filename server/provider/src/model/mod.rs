//! The model client. genai speaks each provider's protocol; these modules give it one shape on our side.

pub mod catalog;
pub mod client;
pub mod llm;
pub mod message;
mod options;
mod repair;
mod reply;
mod request;
mod text_tools;
mod tools;
