//! The program that Lifeboat runs in a sandbox. It owns the shells, processes and file operations there, and keeps a
//! journal, so that after any failure an action is known to be unstarted, finished or cut off.
//!
//! Start at [`reactor`]; [`task`] says how to add something for it to drive.

mod cli;
mod context;
mod exec;
mod file_action;
mod files;
mod git;
mod jobs;
mod journal;
mod link;
mod logs;
pub mod output;
mod pipes;
mod process;
mod procfs;
mod python;
mod reactor;
mod recorder;
mod sandbox;
mod shell;
mod stream;
mod sys;
mod task;
mod users;

use std::process::ExitCode;

pub fn main() -> ExitCode {
    let Some(options) = cli::Options::parse(std::env::args_os().skip(1)) else {
        eprintln!("{}", cli::USAGE);
        return ExitCode::from(2);
    };
    match reactor::Reactor::new(options) {
        Ok(reactor) => {
            reactor.run();
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("the guest could not start: {error}");
            ExitCode::FAILURE
        }
    }
}
