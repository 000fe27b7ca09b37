//! The program that Lifeboat runs in a sandbox. It owns the shells, processes and file operations there, and keeps a
//! journal, so that after any failure an action is known to be unstarted, finished or cut off.
//!
//! Start at `reactor`; `task` says how to add something for it to drive.

mod activation;
mod cgroup;
mod cli;
mod context;
mod delivery;
mod exec;
mod fallback;
mod file_action;
mod files;
mod git;
mod isolation;
mod jobs;
pub mod journal;
mod link;
mod logs;
pub mod output;
mod payload;
mod pipes;
mod pod;
mod poll;
mod process;
mod processes;
mod procfs;
mod pty;
mod python;
mod reactor;
mod recorder;
mod sandbox;
mod saved;
mod scanning;
mod scrub;
mod shell;
mod spools;
mod stream;
mod sys;
mod task;
mod usage;
mod users;

use std::{
    ffi::OsString,
    fs::{self, Permissions},
    io,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::Path,
    process::ExitCode,
};

use cli::{Command, Options};

pub fn main() -> ExitCode {
    run(std::env::args_os().skip(1).collect())
}

fn run(arguments: Vec<OsString>) -> ExitCode {
    let Some(command) = Command::parse(arguments.into_iter()) else {
        eprintln!("{}", cli::USAGE);
        return ExitCode::from(2);
    };
    let ended = match command {
        Command::Serve(options) => serve(options),
        Command::Activate { shell, programs, arguments } => return activation::activate(&shell, &programs, &arguments),
        Command::Variables => activation::print_variables(),
        Command::Bridge { socket } => pod::bridge(&socket),
        Command::Describe { report } => pod::describe(&report),
        Command::File { undo_dir } => file_action::for_a_program(undo_dir),
        Command::Scan { state_dir } => scanning::run_beside_guest(&state_dir),
        Command::Fill { state_dir, user, kept } => pod::fill(&state_dir, &user, &kept),
        Command::Seed { in_image, folder, then } => pod::seed(&in_image, &folder).and_then(|()| go_on_with(&then)),
        Command::Keep { folder, report, first } => {
            // Kubernetes shows a report in place of the log, so an earlier one would hide why this failed.
            let ended = run(first);
            if ended == ExitCode::SUCCESS {
                // A claim that is full, or that runs no programs, costs only the next pod's quick start.
                _ = pod::keep_guest(&folder, &report);
            }
            return ended;
        }
        Command::Hosts { services } => lifeboat_scanner::set_services("/etc/hosts", &services),
        Command::Open => isolation::await_open(),
        Command::Isolated { then } => isolation::await_closed().and_then(|()| go_on_with(&then)),
    };
    match ended {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("the guest could not start: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Becomes another of the guest's commands.
fn go_on_with(command: &[OsString]) -> io::Result<()> {
    Err(std::process::Command::new(std::env::current_exe()?).args(command).exec())
}

fn serve(options: Options) -> io::Result<()> {
    let _lock = options.exclusive.then(|| pod::lock(&options.state_dir));
    if let Some(folder) = options.socket.as_deref().and_then(Path::parent).filter(|_| options.exclusive) {
        fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    }
    process::raise_descriptor_limit();
    match options.role {
        journal::Role::Primary => fallback::announce_primary(&options.state_dir),
        journal::Role::Fallback => fallback::wait_while_primary_works(&options.state_dir),
    }
    reactor::Reactor::new(options).map(reactor::Reactor::run)
}
