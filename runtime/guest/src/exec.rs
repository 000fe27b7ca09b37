//! The `exec` action: one process, answered when it ends, whoever still holds its output.

use std::{
    fs::File,
    io::{self, PipeReader},
    process::{Command, Stdio},
    time::Instant,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use lifeboat_protocol::{
    ActionId, Code, Observation, Result, Status,
    action::{Exec, OnTimeout},
    message::Start,
    observation::Stream,
};
use rustix::process::Pid;

use crate::{
    context::{Context, Stopped},
    output::Mode,
    poll::{Ready, Wants, seconds},
    process::{self, Exit, Launch, spawn_failed},
    recorder::{Format, Recorder},
    stream::{self, Feed, Got},
    task::{Event, Task},
};

pub struct Execution {
    id: ActionId,
    pid: Pid,
    stdin: Feed,
    /// Read to their end even after the answer, so that a background child does not die of SIGPIPE.
    outputs: Vec<(Stream, PipeReader)>,
    /// `None` once answered.
    recorder: Option<Recorder>,
    deadline: Option<Instant>,
    on_timeout: OnTimeout,
    stopped: Option<Stopped>,
}

impl Execution {
    pub fn start(start: &Start, exec: &Exec, payload: Option<File>, cx: &mut Context) -> Result<Self> {
        let mut launch = cx.sandbox.launch(start.scope, exec.user.as_deref(), exec.cwd.as_deref())?;
        if exec.clear_env {
            launch.env.clear();
        }
        launch.add_env(&exec.env);
        let mut command = launch.command_from(&exec.argv)?;
        let decoded = exec.stdin_base64.as_ref().map(|text| BASE64_STANDARD.decode(text)).transpose();
        let input = decoded.map_err(|error| Code::InvalidArgument.because(format!("stdin_base64: {error}")))?;
        let input = input.or_else(|| exec.stdin.clone().map(String::into_bytes));
        let (stdin, outputs) =
            connect(&mut command, input, payload, exec.merge_output, &launch).map_err(spawn_failed)?;
        let format = Format {
            streams: &[Stream::Stdout, Stream::Stderr],
            mode: Mode::Verbatim,
            invalid_bytes: exec.invalid_bytes,
            max_output_bytes: exec.max_output_bytes,
        };
        Ok(Self {
            id: start.id,
            recorder: Some(Recorder::new(start, format, cx)),
            pid: launch.spawn(command)?,
            stdin,
            outputs,
            deadline: exec.timeout.map(|timeout| Instant::now() + seconds(timeout)),
            on_timeout: exec.on_timeout,
            stopped: None,
        })
    }

    fn wake(&mut self, ready: &Ready, cx: &mut Context) {
        self.stdin.flush();
        self.outputs.retain(|(stream, pipe)| {
            let record = |bytes: &[u8]| self.recorder.iter_mut().for_each(|to| to.push(*stream, bytes, &mut cx.logs));
            !ready.has(pipe) || stream::read(pipe, record) != Got::End
        });
        if let Some(recorder) = &mut self.recorder {
            recorder.wake(ready, self.deadline, cx);
        }
        if ready.reached(self.deadline) {
            match self.on_timeout {
                OnTimeout::Stop => self.stop(Stopped::TimedOut),
                OnTimeout::Keep => self.answer(None, cx),
            }
        }
    }

    fn stop(&mut self, why: Stopped) {
        if self.recorder.is_some() {
            self.deadline = None;
            self.stopped.get_or_insert(why);
            process::kill_group(self.pid);
        }
    }

    /// With no `exit`, the process is left running.
    fn answer(&mut self, exit: Option<Exit>, cx: &mut Context) {
        let Some(mut recorder) = self.recorder.take() else { return };
        self.stdin = Feed::default();
        self.deadline = None;
        for (stream, pipe) in &self.outputs {
            stream::drain(pipe, |bytes| recorder.push(*stream, bytes, &mut cx.logs));
        }
        let mut observation = match (self.stopped, exit) {
            (Some(why), _) => why.observation(self.id),
            (None, None) => Observation::new(self.id, Status::Running),
            (None, Some(exit)) => Observation {
                exit_code: Some(exit.code),
                signal: exit.signal,
                oom_killed: recorder.oom_killed(exit.code, cx),
                ..Observation::new(self.id, Status::Completed)
            },
        };
        recorder.end();
        recorder.take(&mut observation, cx);
        recorder.close(&mut cx.logs);
        cx.finish(observation);
    }
}

fn connect(
    command: &mut Command,
    input: Option<Vec<u8>>,
    payload: Option<File>,
    merge_output: bool,
    launch: &Launch,
) -> io::Result<(Feed, Vec<(Stream, PipeReader)>)> {
    let mut stdin = Feed::default();
    command.stdin(Stdio::null());
    if input.is_some() || payload.is_some() {
        let (reader, writer) = stream::pipe_to_child()?;
        command.stdin(launch.give(reader));
        stdin = Feed::new(writer);
        stdin.push(input.unwrap_or_default());
        payload.into_iter().for_each(|file| stdin.push_file(file));
        stdin.end();
        stdin.flush();
    }
    let (stdout, writer) = stream::pipe_from_child()?;
    let mut outputs = vec![(Stream::Stdout, stdout)];
    if merge_output {
        command.stderr(writer.try_clone()?);
    } else {
        let (stderr, writer) = stream::pipe_from_child()?;
        command.stderr(launch.give(writer));
        outputs.push((Stream::Stderr, stderr));
    }
    command.stdout(launch.give(writer));
    Ok((stdin, outputs))
}

impl Task for Execution {
    fn wants<'a>(&'a self, wants: &mut Wants<'a>, _: &Context) {
        self.stdin.wants(wants);
        self.outputs.iter().for_each(|(_, pipe)| wants.read(pipe));
        self.recorder.iter().for_each(|recorder| recorder.wants(wants));
        wants.wake_at(self.deadline);
    }

    fn handle(&mut self, event: Event<'_>, cx: &mut Context) {
        match event {
            Event::Wake(ready) => self.wake(ready, cx),
            Event::Exited(pid, exit) if pid == self.pid => self.answer(Some(exit), cx),
            Event::Cancel(id) if id == self.id => self.stop(Stopped::Cancelled),
            _ => {}
        }
    }

    fn is_done(&self) -> bool {
        self.recorder.is_none() && self.outputs.is_empty()
    }
}
