//! Drives the real guest over its link, as a server does.
#![cfg(test)]

mod environment;
mod exec;
mod files;
mod folders;
mod harness;
mod jobs;
mod journal;
mod limits;
mod pipes;
mod python;
mod secrets;
mod shells;
mod waiting;
