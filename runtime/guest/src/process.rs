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
    sync::OnceLock,
};

use lifeboat_protocol::{Code, Error, Result};
use rustix::{
    io::Errno,
    process::{self, Pid, Resource, Rlimit, Signal, WaitOptions},
    thread::{CapabilitySet, remove_capability_from_bounding_set},
};

use crate::{sys, users::User};

/// Half of the scale: any child goes before the guest, and among children the largest still goes first.
const OOM_SCORE_ADJUSTMENT: &str = "500";

/// The limit on open descriptors that the guest was started with.
static ORIGINAL_DESCRIPTOR_LIMIT: OnceLock<Rlimit> = OnceLock::new();

/// Each shell, job and transfer takes several of the guest's descriptors. Programs get the original limit, since some
/// break with descriptors past 1,023, and others close every possible one at their start.
pub fn raise_descriptor_limit() {
    let original = ORIGINAL_DESCRIPTOR_LIMIT.get_or_init(|| process::getrlimit(Resource::Nofile));
    _ = process::setrlimit(Resource::Nofile, Rlimit { current: original.maximum, ..*original });
}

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
    pub dropped_capabilities: CapabilitySet,
}

impl Launch {
    pub fn add_env<N: Into<OsString>, V: Into<OsString>>(&mut self, variables: impl IntoIterator<Item = (N, V)>) {
        self.env.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
    }

    /// Sets those that are not set.
    pub fn add_defaults<'a>(&mut self, variables: impl IntoIterator<Item = (&'a str, &'a str)>) {
        for (name, value) in variables {
            self.env.entry(name.into()).or_insert(value.into());
        }
    }

    /// `LC_ALL` and `LC_CTYPE` beat it, so any locale that the image names stands.
    pub fn default_to_utf8(&mut self) {
        self.add_defaults([("LANG", "C.UTF-8")]);
    }

    /// The caller adds arguments and descriptors, then calls [`Self::spawn`].
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env);
        let user = self.user.clone();
        let cwd = self.cwd.clone();
        let dropped = self.dropped_capabilities;
        sys::before_exec(&mut command, move || {
            dropped.iter().try_for_each(remove_capability_from_bounding_set)?;
            become_child(&user)?;
            std::env::set_current_dir(&cwd)
        });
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
        if let Some(&original) = ORIGINAL_DESCRIPTOR_LIMIT.get() {
            // Last of all steps, since until the `exec` the child has all the guest's descriptors.
            sys::before_exec(&mut command, move || Ok(process::setrlimit(Resource::Nofile, original)?));
        }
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
