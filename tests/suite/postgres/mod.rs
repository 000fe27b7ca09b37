//! The server on PostgreSQL, alone and as replicas. Each test starts a database of its own.

mod addresses;
mod alone;
mod replicas;
