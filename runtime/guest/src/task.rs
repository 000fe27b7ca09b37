//! What the reactor drives: an action under way, a shell, a pipe.
//!
//! A task registers nothing. Before each sleep it is asked what it waits for, so a descriptor or a timer cannot
//! outlive its owner, and not asking to read is all that back-pressure takes. No method may block.

use std::{
    os::fd::{AsFd, BorrowedFd, RawFd},
    time::{Duration, Instant},
};

use lifeboat_protocol::{
    ActionId, Scope,
    message::{Attendance, Drawn, PipeId, Screen, Start, Typing, WindowSize},
};
use rustix::{
    event::{PollFd, PollFlags, Timespec},
    process::Pid,
};

use crate::{context::Context, process::Exit, sys};

/// How messages find their task.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Action(ActionId),
    Shell(Scope, String),
    Python(Scope),
    Jobs,
    Pipe(PipeId),
}

impl Key {
    /// The conversation whose end also ends the task.
    pub fn scope(&self) -> Option<Scope> {
        match self {
            Self::Shell(scope, _) | Self::Python(scope) => Some(*scope),
            Self::Action(_) | Self::Jobs | Self::Pipe(_) => None,
        }
    }
}

pub enum Event<'a> {
    /// A descriptor is ready, or a time has come.
    Wake(&'a Ready),
    /// A claimed action for a task that serves many. The task must finish it.
    Start(Box<Start>),
    /// Told to every task, as are the next two.
    Exited(Pid, Exit),
    Cancel(ActionId),
    SecretsChanged,
    Data(Vec<u8>),
    Credit(usize),
    Eof,
    Resize(WindowSize),
    /// The task's scope or pipe was closed.
    Close,
}

pub trait Task {
    fn wants<'a>(&'a self, wants: &mut Wants<'a>, cx: &Context);

    fn handle(&mut self, event: Event<'_>, cx: &mut Context);

    /// It can be dropped.
    fn is_done(&self) -> bool;

    /// It keeps the runtime from counting as idle, even with no action under way.
    fn is_busy(&self) -> bool {
        false
    }

    /// The screen of the command that `run` started, if that is running in this task.
    fn look(&mut self, _run: ActionId, _typing: Option<&Typing>) -> Option<Screen> {
        None
    }

    /// The same for a person, until somebody has been told of the command's end.
    fn attend(&mut self, _run: ActionId, _attendance: &Attendance) -> Option<Drawn> {
        None
    }
}

#[derive(Default)]
pub struct Wants<'a> {
    fds: Vec<PollFd<'a>>,
    time: Option<Instant>,
}

/// Where one task's wishes end among those of all.
pub struct Share {
    fds: std::ops::Range<usize>,
    time: Option<Instant>,
}

impl<'a> Wants<'a> {
    pub fn read(&mut self, fd: &'a impl AsFd) {
        self.add(fd.as_fd(), PollFlags::IN);
    }

    pub fn write(&mut self, fd: &'a impl AsFd) {
        self.add(fd.as_fd(), PollFlags::OUT);
    }

    pub fn wake_at(&mut self, time: impl Into<Option<Instant>>) {
        self.time = self.time.into_iter().chain(time.into()).min();
    }

    fn add(&mut self, fd: BorrowedFd<'a>, flags: PollFlags) {
        self.fds.push(PollFd::from_borrowed_fd(fd, flags));
    }

    pub fn share(&mut self, declare: impl FnOnce(&mut Self)) -> Share {
        let (first, others) = (self.fds.len(), self.time.take());
        declare(self);
        let share = Share { fds: first..self.fds.len(), time: self.time };
        self.wake_at(others);
        share
    }

    /// Sleeps until something that was asked for happens.
    pub fn wait(&mut self) {
        let left = self.time.map(|time| time.saturating_duration_since(Instant::now()));
        let timeout = left.and_then(|left| Timespec::try_from(left).ok());
        // A failure (a stop and continue, no memory) leaves nothing ready, and the next turn tries again.
        _ = rustix::event::poll(&mut self.fds, timeout.as_ref());
    }

    pub fn ready(&self, share: Share, now: Instant) -> Option<Ready> {
        let ready = self.fds[share.fds].iter().filter(|fd| !fd.revents().is_empty());
        let fds: Vec<RawFd> = ready.map(sys::raw).collect();
        (!fds.is_empty() || share.time.is_some_and(|time| time <= now)).then_some(Ready { fds, now })
    }
}

pub struct Ready {
    fds: Vec<RawFd>,
    pub now: Instant,
}

impl Ready {
    pub fn has(&self, fd: impl AsFd) -> bool {
        self.fds.contains(&sys::raw(fd))
    }

    pub fn reached(&self, time: impl Into<Option<Instant>>) -> bool {
        time.into().is_some_and(|time| time <= self.now)
    }
}

/// A caller's number of seconds, whatever it is.
pub fn seconds(value: f64) -> Duration {
    Duration::try_from_secs_f64(value.min(lifeboat_protocol::limits::TIMEOUT_SECONDS)).unwrap_or_default()
}
