//! The program that Lifeboat runs in a sandbox. It owns the shells, processes and file operations there, and keeps a
//! journal, so that after any failure an action is known to be unstarted, finished or cut off.
//!
//! Start at [`reactor`]; [`task`] says how to add something for it to drive.

mod cgroup;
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
mod pod;
mod process;
mod procfs;
mod pty;
mod python;
mod reactor;
mod recorder;
mod sandbox;
mod shell;
mod stream;
mod sys;
mod task;
mod usage;
mod users;

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::ExitCode,
};

use cli::{Command, Options};

pub fn main() -> ExitCode {
    let Some(command) = Command::parse(std::env::args_os().skip(1)) else {
        eprintln!("{}", cli::USAGE);
        return ExitCode::from(2);
    };
    let ended = match command {
        Command::Serve(options) => serve(options),
        Command::Bridge { socket } => pod::bridge(&socket),
        Command::Describe { report } => pod::describe(&report),
        Command::Fill { state_dir, user, kept } => pod::fill(&state_dir, &user, &kept),
    };
    match ended {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("the guest could not start: {error}");
            ExitCode::FAILURE
        }
    }
}

fn serve(options: Options) -> io::Result<()> {
    let _lock = options.exclusive.then(|| pod::lock(&options.state_dir));
    if let Some(folder) = options.socket.as_deref().and_then(Path::parent).filter(|_| options.exclusive) {
        fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    }
    reactor::Reactor::new(options).map(reactor::Reactor::run)
}
