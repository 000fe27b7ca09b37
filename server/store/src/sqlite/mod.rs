//! The store as a file in the data directory, which one server has at a time.
//!
//! [`prepare`], [`write_all`] and [`query`] work on any connection, for a backend that keeps its database elsewhere.

mod backend;
mod database;
mod files;
mod readers;
mod schema;
mod space;
mod statements;
mod tools;

pub(crate) use self::{files::existing_file, statements::cells, tools::read_once};
pub use self::{
    files::lock_directory,
    schema::prepare,
    statements::{query, write_all},
    tools::{backup, examine},
};
