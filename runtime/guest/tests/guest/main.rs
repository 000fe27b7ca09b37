//! Drives the real guest over its link, as a server does.
#![cfg(test)]

mod exec;
mod files;
mod harness;
mod jobs;
mod journal;
mod pipes;
mod python;
mod shells;
mod waiting;
