//! The store in PostgreSQL, which replicas share. Only the holder of the lease opens it, and so ends the term of
//! whoever had it before: from then on the database refuses that server's commits.

mod backend;
mod commit;
mod connection;
mod database;
mod examine;
mod lease;
mod pool;
pub mod sql;
mod tls;
mod url;

pub use self::{
    connection::Connection,
    database::{Database, migrated},
    examine::examine,
    lease::{Lease, LeaseState, Replica},
    pool::Pool,
    url::DatabaseUrl,
};
