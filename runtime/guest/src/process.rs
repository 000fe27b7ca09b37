//! Starts and reaps children. Each leads a session of its own, runs as its user, and is chosen before the guest when
//! memory runs out.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs, io,
    os::{
        fd::{AsFd, RawFd},
        unix::fs::fchown,
    },
    path::PathBuf,
    process::Command,
};

use lifeboat_protocol::{Code, Error, Result};
use rustix::{
    io::Errno,
    process::{self, Pid, Signal, WaitOptions},
};

use crate::{sys, users::User};

/// Half of the scale: any child goes before the guest, and among children the largest still goes first.
const OOM_SCORE_ADJUSTMENT: &str = "500";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Exit {
    /// Death by signal N is 128+N.
    pub code: i32,
    pub signal: Option<i32>,
}

/// The next child that has ended, adopted orphans included.
pub fn reap() -> Option<(Pid, Exit)> {
    let (pid, status) = process::wait(WaitOptions::NOHANG).ok()??;
    let signal = status.terminating_signal();
    Some((pid, Exit { code: status.exit_status().or(signal.map(|signal| 128 + signal))?, signal }))
}

pub fn kill_group(leader: Pid) {
    _ = process::kill_process_group(leader, Signal::KILL);
}

pub fn kill_child(child: Pid) {
    _ = process::kill_process(child, Signal::KILL);
}

/// Who runs a program, where, and with what environment.
#[derive(Clone)]
pub struct Launch {
    pub user: User,
    pub cwd: PathBuf,
    pub env: BTreeMap<OsString, OsString>,
}

impl Launch {
    pub fn add_env<N: Into<OsString>, V: Into<OsString>>(&mut self, variables: impl IntoIterator<Item = (N, V)>) {
        self.env.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
    }

    /// The caller adds arguments and descriptors, then calls [`Self::spawn`].
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env);
        let (user, cwd) = (self.user.clone(), self.cwd.clone());
        sys::before_exec(&mut command, move || become_child(&user).and_then(|()| std::env::set_current_dir(&cwd)));
        command
    }

    pub fn command_from(&self, argv: &[String]) -> Result<Command> {
        let (program, arguments) = argv.split_first().ok_or_else(|| Code::InvalidArgument.because("argv is empty"))?;
        let mut command = self.command(program);
        command.args(arguments);
        Ok(command)
    }

    /// Hands a pipe to the user, since only its owner may open it again, as `> /dev/stderr` does.
    pub fn give<P: AsFd>(&self, pipe: P) -> P {
        _ = fchown(&pipe, Some(self.user.uid), None);
        pipe
    }

    /// The reactor reaps the child, and tells every task of its end.
    pub fn spawn(&self, mut command: Command) -> Result<Pid> {
        command.spawn().map(|child| Pid::from_child(&child)).map_err(|error| {
            let program = command.get_program().display();
            let code = match Errno::from_io_error(&error) {
                Some(Errno::NOENT) => Code::FileNotFound,
                Some(Errno::ACCESS | Errno::PERM) => Code::PermissionDenied,
                Some(Errno::NOTDIR) => Code::NotADirectory,
                Some(Errno::TOOBIG | Errno::NOEXEC | Errno::NAMETOOLONG) | None => Code::InvalidArgument,
                Some(_) => Code::SpawnFailed,
            };
            code.because(if self.cwd.is_dir() {
                format!("could not start `{program}`: {error}")
            } else {
                format!("could not enter the directory {}: {error}", self.cwd.display())
            })
        })
    }
}

/// Does blocking work in a child that runs as `user`, and has only the descriptors in `keep`.
pub fn fork_as(user: &User, keep: &[RawFd], work: impl FnOnce(Result<()>) -> io::Result<()>) -> Result<Pid> {
    let refused = |error| Code::PermissionDenied.because(format!("could not become user {}: {error}", user.uid));
    sys::fork(keep, || work(become_child(user).map_err(refused))).map_err(spawn_failed)
}

fn become_child(user: &User) -> io::Result<()> {
    sys::reset_signals();
    process::setsid()?;
    // Refused where the guest's own score is already higher.
    _ = fs::write("/proc/self/oom_score_adj", OOM_SCORE_ADJUSTMENT);
    user.assume()?;
    // Where the guest is not PID 1, nothing else would end its children with it.
    Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
}

pub fn spawn_failed(error: impl Into<io::Error>) -> Error {
    Code::SpawnFailed.because(format!("could not start a process: {}", error.into()))
}
