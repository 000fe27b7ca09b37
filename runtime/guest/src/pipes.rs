//! Byte streams between the server and a child: a process, or a helper that transfers files as their user. Those to a
//! terminal and to a port have modules of their own.
//!
//! Neither end holds more than a window: the child's output is read only against credit, and the server gets credit
//! only for what the child has taken.

mod duplex;
mod port;
mod terminal;

use std::{
    io::{self, PipeReader, PipeWriter, Read, Write},
    mem,
};

use lifeboat_protocol::{
    Code, Error, Result, Scope,
    limits::{OPEN_PIPES, PIPE_CHUNK_BYTES, PIPE_WINDOW_BYTES},
    message::{FromGuest, PipeId, PipeTarget},
};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use crate::{
    context::Context,
    file_action::files_context,
    files,
    process::{self, Exit, spawn_failed},
    stream::{self, Feed, Got},
    sys,
    task::{Event, Ready, Task, Wants},
};

/// The end of a failed process's stderr: room for a traceback.
const STDERR_BYTES: usize = 4096;

pub fn open(id: PipeId, scope: Scope, target: PipeTarget, others: usize, cx: &mut Context) -> Result<Box<dyn Task>> {
    Ok(match target {
        PipeTarget::Terminal(_) | PipeTarget::Port { .. } if others >= OPEN_PIPES => {
            let full = format!("the runtime has {OPEN_PIPES} terminals, connections and transfers open");
            return Err(Code::AtCapacity.because(full));
        }
        PipeTarget::Terminal(size) => Box::new(terminal::Terminal::open(id, scope, size, cx)?),
        PipeTarget::Port { port, shared_network } => Box::new(port::Connection::open(id, port, shared_network)?),
        target => Box::new(Pipe::open(id, scope, target, cx)?),
    })
}

struct Pipe {
    id: PipeId,
    pid: Pid,
    kind: Kind,
    input: Feed,
    output: Option<PipeReader>,
    /// A process's stderr, or a helper's [`Report`]s.
    side: Option<PipeReader>,
    side_text: Vec<u8>,
    opened: bool,
    credit: usize,
    /// Received, and not yet credited back.
    owed: usize,
    exit: Option<Exit>,
    error: Option<Error>,
    closed: bool,
}

enum Kind {
    Process {
        program: String,
    },
    /// A byte on `commit` tells the helper that the end of its input is the end of the upload, not an accident.
    Transfer {
        commit: PipeWriter,
    },
}

#[derive(Serialize, Deserialize)]
enum Report {
    Opened(Option<u64>),
    Failed(Error),
}

/// The helper's side of an upload.
struct Upload<'a> {
    data: &'a PipeReader,
    commit: Option<&'a PipeReader>,
}

impl Read for Upload<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.data.read(buffer)?;
        if let Some(mut commit) = self.commit.filter(|_| length == 0 && !buffer.is_empty()) {
            commit.read_exact(&mut [0]).map_err(|_| io::Error::other("the upload was abandoned"))?;
            self.commit = None;
        }
        Ok(length)
    }
}

impl Pipe {
    fn open(id: PipeId, scope: Scope, target: PipeTarget, cx: &mut Context) -> Result<Self> {
        let (stdin, input) = stream::pipe_to_child().map_err(spawn_failed)?;
        let (output, stdout) = stream::pipe_from_child().map_err(spawn_failed)?;
        let (side, stderr) = stream::pipe_from_child().map_err(spawn_failed)?;
        let (pid, kind) = match &target {
            PipeTarget::Process { argv, env, cwd } => {
                let mut launch = cx.sandbox.launch(scope, None, cwd.as_deref())?;
                launch.add_env(env);
                let mut command = launch.command_from(argv)?;
                let program = command.get_program().display().to_string();
                command.stdin(launch.give(stdin)).stdout(launch.give(stdout)).stderr(launch.give(stderr));
                let pid = launch.spawn(command)?;
                cx.link.send(&FromGuest::PipeOpened { pipe: id, size: None });
                (pid, Kind::Process { program })
            }
            PipeTarget::ReadFile { user, .. }
            | PipeTarget::WriteFile { user, .. }
            | PipeTarget::ReadArchive { user, .. }
            | PipeTarget::WriteArchive { user, .. } => {
                let user = cx.sandbox.user(user.as_deref())?;
                let context = files_context(&user, cx);
                let (committed, commit) = stream::pipe_to_child().map_err(spawn_failed)?;
                let keep = [sys::raw(&stdin), sys::raw(&stdout), sys::raw(&stderr), sys::raw(&committed)];
                let report = |report: Report| writeln!(&stderr, "{}", serde_json::to_string(&report)?);
                let pid = process::fork_as(&user, &keep, |became_user| {
                    let upload = Upload { data: &stdin, commit: Some(&committed) };
                    let opened = |size| drop(report(Report::Opened(size)));
                    let outcome =
                        became_user.and_then(|()| files::transfer(&target, &context, upload, &stdout, opened));
                    outcome.or_else(|error| report(Report::Failed(error)))
                })?;
                (pid, Kind::Transfer { commit })
            }
            PipeTarget::Terminal(_) | PipeTarget::Port { .. } => {
                return Err(Code::Internal.because("this pipe does not lead to a child's standard streams"));
            }
        };
        Ok(Self {
            id,
            pid,
            opened: matches!(kind, Kind::Process { .. }),
            kind,
            input: Feed::new(input),
            output: Some(output),
            side: Some(side),
            side_text: Vec::new(),
            credit: PIPE_WINDOW_BYTES,
            owed: 0,
            exit: None,
            error: None,
            closed: false,
        })
    }

    fn may_send(&self, cx: &Context) -> bool {
        self.opened && self.credit > 0 && !cx.link.is_congested()
    }

    fn wake(&mut self, ready: &Ready, cx: &mut Context) {
        self.side
            .take_if(|side| ready.has(&side) && stream::read(side, |text| self.side_text.extend(text)) == Got::End);
        self.read_side(cx);
        self.feed(cx);
        self.send(cx);
    }

    fn read_side(&mut self, cx: &mut Context) {
        if matches!(self.kind, Kind::Process { .. }) {
            self.side_text.drain(..self.side_text.len().saturating_sub(STDERR_BYTES));
            return;
        }
        while let Some(end) = memchr::memchr(b'\n', &self.side_text) {
            match serde_json::from_slice(self.side_text.drain(..=end).as_slice()) {
                Ok(Report::Opened(size)) => {
                    self.opened = true;
                    cx.link.send(&FromGuest::PipeOpened { pipe: self.id, size });
                }
                Ok(Report::Failed(error)) => self.error = Some(error),
                Err(error) => self.error = Some(Code::Internal.because(error)),
            }
        }
    }

    fn feed(&mut self, cx: &mut Context) {
        self.input.flush();
        let taken = self.owed.saturating_sub(self.input.backlog());
        if taken >= PIPE_CHUNK_BYTES || (taken > 0 && taken == self.owed) {
            self.owed -= taken;
            cx.link.send(&FromGuest::PipeCredit { pipe: self.id, bytes: taken });
        }
    }

    /// Once the child has ended, its output ends where it runs dry: a background process may hold the pipe open.
    fn send(&mut self, cx: &mut Context) {
        let Some(output) = &self.output else { return self.close_if_over(cx) };
        while self.may_send(cx) {
            match stream::read_at_most(self.credit, output, |data| cx.link.send_data(self.id, data)) {
                Got::Bytes(sent) => self.credit -= sent,
                Got::Nothing if self.exit.is_none() => return,
                Got::Nothing | Got::End => break,
            }
            if self.exit.is_none() {
                return;
            }
        }
        let is_dry = || rustix::io::ioctl_fionread(output).is_ok_and(|waiting| waiting == 0);
        if self.may_send(cx) || (self.exit.is_some() && (!self.opened || is_dry())) {
            self.output = None;
            self.close_if_over(cx);
        }
    }

    fn close_if_over(&mut self, cx: &mut Context) {
        let Some(exit) = self.exit else { return };
        let error = self.error.take().or_else(|| {
            let program = match &self.kind {
                Kind::Process { program } => program,
                Kind::Transfer { .. } => "the transfer",
            };
            let stderr = String::from_utf8_lossy(&self.side_text);
            let detail = format!("{program} ended with status {}\n{stderr}", exit.code);
            (exit.code != 0).then(|| Code::IoError.because(detail.trim_end()))
        });
        self.close(error, cx);
    }

    fn close(&mut self, mut error: Option<Error>, cx: &mut Context) {
        if mem::replace(&mut self.closed, true) {
            return;
        }
        // A helper ends by itself when its pipes close, and removes its temporary file.
        if matches!(self.kind, Kind::Process { .. }) {
            process::kill_group(self.pid);
        }
        error.iter_mut().for_each(|error| cx.mask(&mut error.detail));
        cx.link.send(&FromGuest::PipeClosed { pipe: self.id, error, exit_code: None });
    }
}

impl Task for Pipe {
    fn wants<'a>(&'a self, wants: &mut Wants<'a>, cx: &Context) {
        self.input.wants(wants);
        self.side.iter().for_each(|side| wants.read(side));
        self.output.iter().filter(|_| self.may_send(cx)).for_each(|output| wants.read(output));
    }

    fn handle(&mut self, event: Event<'_>, cx: &mut Context) {
        match event {
            _ if self.closed => {}
            Event::Wake(ready) => self.wake(ready, cx),
            Event::Data(data) if self.owed + data.len() > PIPE_WINDOW_BYTES => {
                self.close(Some(Code::Internal.because("more was sent than the pipe's window")), cx);
            }
            Event::Data(data) => {
                self.owed += data.len();
                self.input.push(data);
                self.feed(cx);
            }
            Event::Credit(bytes) => self.credit = self.credit.saturating_add(bytes),
            Event::Eof => {
                if let Kind::Transfer { commit } = &mut self.kind {
                    _ = commit.write_all(&[1]);
                }
                self.input.end();
                self.feed(cx);
            }
            Event::Exited(pid, exit) if pid == self.pid => {
                self.exit = Some(exit);
                self.side.take().into_iter().for_each(|side| stream::drain(side, |text| self.side_text.extend(text)));
                self.read_side(cx);
                self.send(cx);
            }
            Event::Close => self.close(Some(Code::Cancelled.because("the pipe was closed")), cx),
            _ => {}
        }
    }

    fn is_done(&self) -> bool {
        self.closed
    }
}
