//! Drives the real guest over its link, as a server does.
#![cfg(test)]

mod exec;
mod harness;
mod journal;
mod pipes;
mod shells;
mod waiting;
