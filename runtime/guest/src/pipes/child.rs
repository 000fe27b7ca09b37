//! A pipe to a child's standard streams: a program, a helper that transfers files as their user, or the scanner.

use std::io::{self, PipeReader, PipeWriter, Read, Write};

use lifeboat_protocol::{
    Code, Error, Result, Scope,
    limits::PIPE_WINDOW_BYTES,
    message::{PipeId, PipeTarget},
};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::flow::Flow;
use crate::{
    context::Context,
    files,
    poll::{Ready, Wants},
    process::{self, Exit, spawn_failed},
    scanning::{self, Frozen},
    stream::{self, Feed, Got},
    sys,
    task::{Event, Resting, Task},
    users::User,
};

/// The end of a failed process's stderr: room for a traceback.
const STDERR_BYTES: usize = 4096;

pub struct ChildPipe {
    flow: Flow,
    pid: Pid,
    kind: Kind,
    input: Feed,
    output: Option<PipeReader>,
    /// A helper writes its [`Report`]s here.
    stderr: Option<PipeReader>,
    stderr_text: Vec<u8>,
    opened: bool,
    exit: Option<Exit>,
    error: Option<Error>,
}

enum Kind {
    Process {
        program: String,
    },
    /// A byte on `commit` tells the helper that the end of its input is the end of the upload, not an accident.
    Transfer {
        commit: PipeWriter,
        /// It would not notice that its pipes have closed.
        is_endless: bool,
    },
    Scanner {
        _frozen: Frozen,
    },
}

#[derive(Serialize, Deserialize)]
enum Report {
    Opened { size: Option<u64>, mode: Option<u32> },
    Failed(Error),
}

/// The helper's end of an upload.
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

impl ChildPipe {
    pub fn open(id: PipeId, scope: Scope, target: PipeTarget, resting: &[Resting], cx: &mut Context) -> Result<Self> {
        let flow = Flow::new(id, PIPE_WINDOW_BYTES);
        let (stdin, input) = stream::pipe_to_child().map_err(spawn_failed)?;
        let (output, stdout) = stream::pipe_from_child().map_err(spawn_failed)?;
        let (stderr_reader, stderr) = stream::pipe_from_child().map_err(spawn_failed)?;
        let (pid, kind) = match &target {
            PipeTarget::Process { argv, env, cwd, activated } => {
                let mut launch = cx.sandbox.launch(scope, None, cwd.as_deref())?;
                let program = argv.first().cloned().unwrap_or_default();
                let mut command = if *activated {
                    cx.sandbox.activated(&mut launch, &[program.as_ref()], env)
                } else {
                    launch.add_env(env);
                    launch.command(&program)
                };
                command.args(argv.iter().skip(1));
                command.stdin(launch.give(stdin)).stdout(launch.give(stdout)).stderr(launch.give(stderr));
                let pid = launch.spawn(command)?;
                flow.announce(cx);
                (pid, Kind::Process { program })
            }
            PipeTarget::ReadFile { user, .. }
            | PipeTarget::WriteFile { user, .. }
            | PipeTarget::ReadArchive { user, .. }
            | PipeTarget::WriteArchive { user, .. }
            | PipeTarget::Watch { user, .. } => {
                let user = cx.sandbox.user_for_files(user.as_deref())?;
                let folders = cx.sandbox.folders(scope, &user);
                let (committed, commit) = stream::pipe_to_child().map_err(spawn_failed)?;
                let keep = [sys::raw(&stdin), sys::raw(&stdout), sys::raw(&stderr), sys::raw(&committed)];
                let report = |report: Report| writeln!(&stderr, "{}", serde_json::to_string(&report)?);
                let pid = process::fork_as(&user, &keep, |became_user| {
                    let upload = Upload { data: &stdin, commit: Some(&committed) };
                    let opened = |size, mode| drop(report(Report::Opened { size, mode }));
                    let outcome =
                        became_user.and_then(|()| files::transfer(&target, &folders, upload, &stdout, opened));
                    outcome.or_else(|error| report(Report::Failed(error)))
                })?;
                (pid, Kind::Transfer { commit, is_endless: matches!(target, PipeTarget::Watch { .. }) })
            }
            PipeTarget::Scanner { freeze } => {
                let is_broken = cx.has_begun_work && cx.sandbox.fault().is_some();
                let frozen = if *freeze { Frozen::all() } else { Frozen::default() };
                let keep = [sys::raw(&stdin), sys::raw(&stdout), sys::raw(&stderr)];
                let pid = process::fork_as(&User::own(), &keep, |_| {
                    let scanned = scanning::run(&stdin, &stdout, resting, &cx.sandbox.masker, is_broken);
                    scanned.inspect_err(|error| _ = write!(&stderr, "{error}"))
                })?;
                flow.announce(cx);
                (pid, Kind::Scanner { _frozen: frozen })
            }
            PipeTarget::Terminal(_)
            | PipeTarget::Port { .. }
            | PipeTarget::Egress
            | PipeTarget::ProcessOutput { .. } => {
                return Err(Code::Internal.because("this pipe does not lead to a child's standard streams"));
            }
        };
        Ok(Self {
            flow,
            pid,
            opened: !matches!(kind, Kind::Transfer { .. }),
            kind,
            input: Feed::new(input),
            output: Some(output),
            stderr: Some(stderr_reader),
            stderr_text: Vec::new(),
            exit: None,
            error: None,
        })
    }

    fn may_send(&self, cx: &Context) -> bool {
        self.opened && self.flow.may_send(cx)
    }

    fn wake(&mut self, ready: &Ready, cx: &mut Context) {
        self.stderr.take_if(|stderr| {
            ready.has(&stderr) && stream::read(stderr, |text| self.stderr_text.extend(text)) == Got::End
        });
        self.read_stderr(cx);
        self.feed(cx);
        self.send(cx);
    }

    fn read_stderr(&mut self, cx: &mut Context) {
        if !matches!(self.kind, Kind::Transfer { .. }) {
            self.stderr_text.drain(..self.stderr_text.len().saturating_sub(STDERR_BYTES));
            return;
        }
        while let Some(end) = memchr::memchr(b'\n', &self.stderr_text) {
            match serde_json::from_slice(self.stderr_text.drain(..=end).as_slice()) {
                Ok(Report::Opened { size, mode }) => {
                    self.opened = true;
                    self.flow.announce_file(size, mode, cx);
                }
                Ok(Report::Failed(error)) => self.error = Some(error),
                Err(error) => self.error = Some(Code::Internal.because(error)),
            }
        }
    }

    fn feed(&mut self, cx: &mut Context) {
        self.input.flush();
        self.flow.give_credit(self.input.backlog(), cx);
    }

    /// Once the child has ended, its output ends where it runs dry: a background process may hold the pipe open.
    fn send(&mut self, cx: &mut Context) {
        let Some(output) = &self.output else { return self.close_if_over(cx) };
        while self.opened
            && let Some(got) = self.flow.send(output, cx)
        {
            match got {
                Got::Bytes(_) | Got::Nothing if self.exit.is_none() => return,
                Got::Bytes(_) => {}
                Got::Nothing | Got::End => break,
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
                Kind::Scanner { .. } => "the scanner",
            };
            let stderr = String::from_utf8_lossy(&self.stderr_text);
            let detail = format!("{program} ended with status {}\n{stderr}", exit.code);
            (exit.code != 0).then(|| Code::IoError.because(detail.trim_end()))
        });
        self.flow.close(error, None, cx);
    }
}

impl Task for ChildPipe {
    fn wants<'a>(&'a self, wants: &mut Wants<'a>, cx: &Context) {
        self.input.wants(wants);
        self.stderr.iter().for_each(|stderr| wants.read(stderr));
        self.output.iter().filter(|_| self.may_send(cx)).for_each(|output| wants.read(output));
    }

    fn handle(&mut self, event: Event<'_>, cx: &mut Context) {
        if self.flow.is_closed() {
            return;
        }
        match event {
            Event::Wake(ready) => self.wake(ready, cx),
            Event::Eof => {
                if let Kind::Transfer { commit, .. } = &mut self.kind {
                    _ = commit.write_all(&[1]);
                }
                self.input.end();
                self.feed(cx);
            }
            Event::Exited(pid, exit) if pid == self.pid => {
                self.exit = Some(exit);
                self.stderr
                    .take()
                    .into_iter()
                    .for_each(|stderr| stream::drain(stderr, |text| self.stderr_text.extend(text)));
                self.read_stderr(cx);
                self.send(cx);
            }
            event => {
                if let Some(data) = self.flow.handle(event, cx) {
                    self.input.push(data);
                    self.feed(cx);
                }
            }
        }
        // A transfer ends by itself when its pipes close, and removes its temporary file.
        match self.kind {
            Kind::Process { .. } if self.flow.is_closed() => process::kill_group(self.pid),
            Kind::Scanner { .. } | Kind::Transfer { is_endless: true, .. }
                if self.flow.is_closed() && self.exit.is_none() =>
            {
                process::kill_child(self.pid)
            }
            _ => {}
        }
    }

    fn resting(&self) -> Option<Resting> {
        Some(Resting::Service(self.pid))
    }

    fn is_done(&self) -> bool {
        self.flow.is_closed()
    }
}
