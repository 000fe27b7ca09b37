//! What the reactor drives: an action under way, a shell, a pipe.
//!
//! A task registers nothing. Before each sleep it is asked what it waits for, so a descriptor or a timer cannot
//! outlive its owner, and not asking to read is all that back-pressure takes. No method may block.

use lifeboat_protocol::{
    ActionId, Scope,
    message::{Attendance, Drawn, Entrypoint, PipeId, Screen, Start, Typing, WindowSize},
};
use rustix::process::Pid;

use crate::{
    context::Context,
    poll::{Ready, Wants},
    process::Exit,
};

/// How messages find their task.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Action(ActionId),
    Shell(Scope, String),
    Python(Scope, String),
    Jobs,
    Processes,
    Scrubber,
    Pipe(PipeId),
}

impl Key {
    /// The conversation whose end also ends the task.
    pub fn scope(&self) -> Option<Scope> {
        match self {
            Self::Shell(scope, _) | Self::Python(scope, _) => Some(*scope),
            Self::Action(_) | Self::Jobs | Self::Processes | Self::Scrubber | Self::Pipe(_) => None,
        }
    }
}

pub enum Event<'a> {
    /// A descriptor is ready, or a time has come.
    Wake(&'a Ready),
    /// A claimed action for a task that serves many. The task must finish it.
    Start(Box<Start>),
    StartEntrypoint(Entrypoint),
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

/// A process that nobody would miss, and that writes no files by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resting {
    Shell(Pid),
    Interpreter(Pid),
    /// It and its descendants serve a pipe.
    Service(Pid),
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

    fn resting(&self) -> Option<Resting> {
        None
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
