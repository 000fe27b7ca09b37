//! One process that is reached by its pid: its input, its output and its end.

use std::{
    cell::RefCell,
    io::{self, PipeReader},
    process::{Command, Stdio},
    rc::Rc,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use lifeboat_protocol::{
    Code, Result, Scope,
    action::{InvalidBytes, ProcessInput, ProcessStart},
    limits::MAX_OUTPUT_BYTES,
    observation::{Process, ProcessEnd, Stream},
    text,
};
use rustix::{
    io::Errno,
    process::{Pid, Signal, getpid, kill_process_group},
};

use super::output::Output;
use crate::{
    context::Context,
    output::{Capture, Masker, Mode},
    poll::{Ready, Wants, seconds},
    process::{Exit, Launch, spawn_failed},
    pty::{self, Pty},
    stream::{self, Feed, Got},
    sys,
};

const HOLD: Duration = Duration::from_secs(60);
/// Of a command line, in a list.
const SHOWN_BYTES: usize = 4096;

pub struct Child {
    pid: Pid,
    argv: Vec<String>,
    cwd: String,
    pub output: Rc<RefCell<Output>>,
    input: Feed,
    /// Read to their end even after the process's, so that what it left running does not die of SIGPIPE.
    sources: Vec<Source>,
    masker: Masker,
    deadline: Option<Instant>,
    exit: Option<Exit>,
    /// Its end does not wait for its output to close.
    ends_at_exit: bool,
    has_timed_out: bool,
    oom_kills_before: u64,
}

struct Source {
    stream: Stream,
    pipe: PipeReader,
    /// Only once there is a secret to hide, since it holds back the start of a character.
    capture: Option<Capture>,
}

impl Child {
    pub fn start(scope: Scope, request: &ProcessStart, cx: &Context) -> Result<Self> {
        let mut launch = cx.sandbox.launch(scope, request.user.as_deref(), request.cwd.as_deref())?;
        launch.add_defaults(request.terminal.map(|_| ("TERM", "xterm-256color")));
        launch.add_env(&request.env);
        let oom_kills_before = cx.oom_kills.count();
        let mut tries_left = cx.outputs.lost.len();
        let (pid, input, sources) = loop {
            let mut command = launch.command_from(&request.argv)?;
            let (input, sources) = connect(&mut command, request, &launch).map_err(spawn_failed)?;
            // A caller may still hold the pid of a process that was lost, and must not reach another by it.
            let lost = cx.outputs.lost.clone();
            let is_taken = move || lost.contains(&getpid().as_raw_pid().cast_unsigned());
            sys::before_exec(&mut command, move || if is_taken() { Err(Errno::AGAIN.into()) } else { Ok(()) });
            match launch.spawn(command) {
                Err(error) if error.code == Code::SpawnFailed && tries_left > 0 => tries_left -= 1,
                spawned => break (spawned?, input, sources),
            }
        };
        let masker = cx.sandbox.masker.for_scope(scope);
        let mut room = SHOWN_BYTES;
        let shown = request.argv.iter().map_while(|word| {
            let start = (room > 0).then(|| text::head(&masker.mask(word), room).to_owned())?;
            room = room.saturating_sub(word.len() + 1);
            Some(start)
        });
        let mut output = Output::default();
        output.held_until = request.hold_output.then(|| Instant::now() + HOLD);
        Ok(Self {
            pid,
            argv: shown.collect(),
            cwd: launch.cwd.display().to_string(),
            output: Rc::new(output.into()),
            input,
            sources,
            masker,
            deadline: request.timeout.map(|timeout| Instant::now() + seconds(timeout)),
            exit: None,
            ends_at_exit: request.terminal.is_some(),
            has_timed_out: false,
            oom_kills_before,
        })
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid().cast_unsigned()
    }

    pub fn end(&self) -> Option<ProcessEnd> {
        self.output.borrow().end
    }

    /// Nothing more is needed of it but its end and its output.
    pub fn is_spent(&self) -> bool {
        self.end().is_some() && self.sources.is_empty() && self.output.borrow().held_until.is_none()
    }

    pub fn describe(&self) -> Process {
        Process { pid: self.pid(), argv: self.argv.clone(), cwd: self.cwd.clone(), end: self.end() }
    }

    pub fn backlog(&self) -> usize {
        self.input.backlog()
    }

    pub fn take_input(&mut self, ProcessInput { pid, base64, close, terminal }: &ProcessInput) -> Result<()> {
        let invalid = |why: &str| Code::InvalidArgument.because(format!("process {pid} {why}"));
        let master = self.sources.iter().find(|source| source.stream == Stream::Output);
        if *close && master.is_some() {
            return Err(invalid("is on a terminal, whose input ends with Ctrl-D"));
        }
        if let Some(size) = *terminal {
            pty::resize(&master.ok_or_else(|| invalid("has no terminal"))?.pipe, size).map_err(spawn_failed)?;
        }
        if let Some(encoded) = base64 {
            if !self.input.is_open() {
                return Err(invalid("takes no input: it was started without `stdin`, or that has been closed"));
            }
            self.input.push(BASE64_STANDARD.decode(encoded).map_err(|error| Code::InvalidArgument.because(error))?);
        }
        if *close {
            self.input.end();
        }
        self.input.flush();
        Ok(())
    }

    pub fn signal(&mut self, signal: Signal, cx: &Context) {
        _ = kill_process_group(self.pid, signal);
        // A process that left the group may hold the output for ever.
        self.ends_at_exit |= signal == Signal::KILL;
        self.end_if_over(cx);
    }

    pub fn exited(&mut self, pid: Pid, exit: Exit, cx: &Context) {
        if pid == self.pid && self.exit.is_none() {
            self.exit = Some(exit);
            self.end_if_over(cx);
        }
    }

    pub fn wants<'a>(&'a self, wants: &mut Wants<'a>) {
        let output = self.output.borrow();
        self.input.wants(wants);
        if output.end.is_some() || output.has_room() {
            self.sources.iter().for_each(|source| wants.read(&source.pipe));
        }
        wants.wake_at(self.deadline);
        wants.wake_at(output.held_until);
    }

    pub fn wake(&mut self, ready: &Ready, cx: &Context) {
        self.input.flush();
        let mut output = self.output.borrow_mut();
        output.held_until.take_if(|time| ready.reached(*time));
        self.sources
            .retain_mut(|source| !ready.has(&source.pipe) || source.read(&mut output, &self.masker) != Got::End);
        drop(output);
        if self.deadline.take_if(|time| ready.reached(*time)).is_some() {
            self.has_timed_out = true;
            self.ends_at_exit = true;
            // If only what it started with `&` is left, that was meant to go on.
            if self.exit.is_none() {
                self.signal(Signal::KILL, cx);
            }
        }
        self.end_if_over(cx);
    }

    fn end_if_over(&mut self, cx: &Context) {
        let mut output = self.output.borrow_mut();
        let is_over = output.end.is_none() && (self.ends_at_exit || self.sources.is_empty());
        let Some(Exit { code, signal }) = self.exit.filter(|_| is_over) else { return };
        self.sources.iter_mut().for_each(|source| source.drain(&mut output, &self.masker));
        // Closing a terminal hangs it up.
        self.sources.retain(|source| source.stream != Stream::Output);
        self.input = Feed::default();
        self.deadline = None;
        let oom_killed = code != 0 && cx.oom_kills.count() > self.oom_kills_before;
        output.end = Some(ProcessEnd { exit_code: code, signal, timed_out: self.has_timed_out, oom_killed });
    }
}

impl Source {
    fn new(stream: Stream, pipe: PipeReader) -> Self {
        Self { stream, pipe, capture: None }
    }

    fn read(&mut self, output: &mut Output, masker: &Masker) -> Got {
        let got = stream::read(&self.pipe, |bytes| record(self.stream, bytes, &mut self.capture, output, masker));
        if got == Got::End {
            self.finish(output);
        }
        got
    }

    fn drain(&mut self, output: &mut Output, masker: &Masker) {
        stream::drain(&self.pipe, |bytes| record(self.stream, bytes, &mut self.capture, output, masker));
        self.finish(output);
    }

    fn finish(&mut self, output: &mut Output) {
        if let Some(mut capture) = self.capture.take() {
            capture.finish();
            output.push(self.stream, &text::original_bytes(&capture.take().text));
        }
    }
}

fn record(stream: Stream, bytes: &[u8], capture: &mut Option<Capture>, output: &mut Output, masker: &Masker) {
    if output.end.is_some() {
        return;
    }
    if !masker.hides_anything() {
        return output.push(stream, bytes);
    }
    let capture =
        capture.get_or_insert_with(|| Capture::new(Mode::Verbatim, InvalidBytes::Keep, Some(MAX_OUTPUT_BYTES), masker));
    capture.push(bytes);
    output.push(stream, &text::original_bytes(&capture.take().text));
}

fn connect(command: &mut Command, request: &ProcessStart, launch: &Launch) -> io::Result<(Feed, Vec<Source>)> {
    if let Some(size) = request.terminal {
        let Pty { master, .. } = Pty::for_command(command, launch.user.uid, size)?;
        return Ok((Feed::new(master.try_clone()?.into()), vec![Source::new(Stream::Output, master.into())]));
    }
    let mut input = Feed::default();
    command.stdin(Stdio::null());
    if request.stdin {
        let (reader, writer) = stream::pipe_to_child()?;
        command.stdin(launch.give(reader));
        input = Feed::new(writer);
    }
    let (stdout, to_stdout) = stream::pipe_from_child()?;
    let (stderr, to_stderr) = stream::pipe_from_child()?;
    command.stdout(launch.give(to_stdout)).stderr(launch.give(to_stderr));
    Ok((input, vec![Source::new(Stream::Stdout, stdout), Source::new(Stream::Stderr, stderr)]))
}
