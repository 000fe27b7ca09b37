//! The bodies of the native API, for the server and the command line alike.
//!
//! A client may be newer than its server, so a field that is added needs a default.

mod actions;
mod agent;
mod common;
mod compose;
mod conversations;
mod history;
mod images;
mod projects;
mod runtimes;
mod sockets;
mod webhooks;

pub use self::{
    actions::*, agent::*, common::*, compose::*, conversations::*, history::*, images::*, projects::*, runtimes::*,
    sockets::*, webhooks::*,
};
