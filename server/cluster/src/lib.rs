//! Replicas on one PostgreSQL database. The holder of the one lease is an ordinary server; the others forward to it.
//!
//!   standby --takes the lease--> holder --SIGTERM--> drains, lets go, exits
//!      ^                            |
//!      +------ starts afresh <------+ finds that its term is over
//!
//! A process holds at most one term, and begins it as a restarted server does. Three things keep one whose term has
//! ended unnoticed from doing harm: the database refuses its commits, a fence holds back its calls to the engine
//! and to guests, and a guest ignores what it had already written.

mod attempt;
mod buffered;
mod election;
mod events;
mod forward;
mod front;
mod local;
mod probes;
pub mod reexec;
mod service;
mod streams;

pub use self::{
    election::Election,
    front::{Destination, Front},
    local::LocalServer,
    probes::StandbyProbes,
    service::service,
};
