//! Lifeboat's durable state, in SQLite or in PostgreSQL.
//!
//! A commit is all or nothing, and is on disk when it returns. `read` and `write` hold the SQL, which both databases
//! share; a new table needs a migration for each.

mod backend;
mod copy;
mod error;
mod json;
mod migrations;
mod postgres;
mod read;
mod read_only;
mod sql;
pub mod sqlite;
mod store;
mod write;
mod writer;

pub use crate::{
    backend::{Backend, Commit, Failure},
    copy::StoreCopy,
    json::{decode, encode},
    postgres::{Database, DatabaseUrl, Lease, LeaseState, Replica, examine as examine_postgres},
    read::{ConversationQuery, StoredAction, StoredConversation},
    sql::{Cell, Value},
    sqlite::{backup, examine as examine_sqlite, lock_directory},
    store::Store,
    write::{Outcome, Write},
    writer::CommitTotals,
};
