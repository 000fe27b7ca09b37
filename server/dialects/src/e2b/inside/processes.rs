//! Commands and terminals. Each is a `process_start`, whose output is then followed.

use std::collections::BTreeMap;

use async_stream::try_stream;
use axum::response::Response;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use lifeboat_core::{lines, steps::Steps};
use lifeboat_http::{Body, Json, Reply};
use lifeboat_protocol::{
    Action, Code, Error, Result,
    action::{ProcessInput, ProcessList, ProcessSignal, ProcessStart, ProcessWait},
    limits::{PROCESS_INPUT_BYTES, TIMEOUT_SECONDS},
    message::{PipeTarget, WindowSize},
    observation::{self, ProcessEnd},
    stream::ProcessEvent,
};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::ToSchema;

use super::{
    rpc::{self, Empty, Upkeep},
    visit::Visit,
};
use crate::e2b::errors::RpcError;

/// In seconds. A command that ends so soon takes one action, where any other takes a second one at its end.
const QUICK: f64 = 0.025;

#[derive(Deserialize)]
struct Start {
    process: Config,
    pty: Option<Terminal>,
    /// To E2B, an absent one means true.
    stdin: Option<bool>,
    tag: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[schema(as = e2b::ProcessConfig)]
#[serde(default)]
struct Config {
    cmd: String,
    args: Vec<String>,
    /// Never shown, as they may be credentials.
    envs: BTreeMap<String, String>,
    cwd: Option<String>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[schema(as = e2b::Pty)]
struct Terminal {
    size: WindowSize,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[schema(as = e2b::ProcessSelector)]
struct Selector {
    pid: u32,
}

/// Each call has the fields that it needs.
#[derive(Deserialize, ToSchema)]
#[schema(as = e2b::ProcessRequest)]
pub struct Request {
    process: Selector,
    input: Option<Input>,
    pty: Option<Terminal>,
    /// `SIGNAL_SIGKILL` or `SIGNAL_SIGTERM`.
    signal: Option<String>,
}

/// In base64.
#[derive(Deserialize, ToSchema)]
#[schema(as = e2b::ProcessInput)]
#[serde(rename_all = "lowercase")]
enum Input {
    Stdin(String),
    Pty(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum InputEvent {
    Start { process: Selector },
    Data { input: Input },
    Keepalive {},
}

#[derive(Serialize)]
struct Message {
    event: Event,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase", rename_all_fields = "camelCase")]
enum Event {
    Start { pid: u32 },
    Data(Data),
    End { exit_code: i32, exited: bool, status: String, error: Option<String> },
    Keepalive {},
}

/// In base64.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Data {
    Stdout(String),
    Stderr(String),
    Pty(String),
}

type Output = BoxStream<'static, Result<ProcessEvent>>;

/// One stream of one process.
struct Following {
    visit: Visit,
    steps: Steps,
    pid: u32,
    /// `None` until something has been read of a process that another request started.
    offset: Option<u64>,
    is_on_terminal: bool,
    /// It had ended when its start was answered, so the history has counted all that it did.
    has_ended: bool,
}

fn answer(visit: Visit, following: impl Future<Output = Result<Following>> + Send + 'static) -> Response {
    let upkeep = Upkeep::of(&visit, Some(Message { event: Event::Keepalive {} }), &visit.app.core.shutdown.halted);
    let events = stream::once(following).map_ok(Following::events).err_into::<RpcError>().try_flatten();
    upkeep.answer(events.map_ok(|event| Message { event }))
}

pub async fn start(visit: Visit, body: Body) -> Reply<Response> {
    let request = rpc::only_message(body).await?;
    Ok(answer(visit.clone(), Following::start(visit, request)))
}

pub async fn connect(visit: Visit, body: Body) -> Reply<Response> {
    let Request { process: Selector { pid }, .. } = rpc::only_message(body).await?;
    let following = Following {
        steps: visit.steps(),
        visit: visit.clone(),
        pid,
        offset: None,
        is_on_terminal: false,
        has_ended: false,
    };
    Ok(answer(visit, std::future::ready(Ok(following))))
}

fn cut_off(notice: &str) -> Error {
    let words = "a failure cut the command off, and it was not run again; check what it had done";
    Code::CutOff.because(format!("{words}. {notice}").trim_end())
}

impl Following {
    async fn start(visit: Visit, Start { process, pty, stdin, tag }: Start) -> Result<Self> {
        if tag.is_some() {
            return Err(Code::Unsupported.because("tag: a process goes only by its pid"));
        }
        let milliseconds = visit.header("connect-timeout-ms").and_then(|text| text.parse::<u64>().ok());
        let stdin = stdin.unwrap_or(true);
        let start = ProcessStart {
            argv: [vec![process.cmd], process.args].concat(),
            cwd: Some(visit.path(&process.cwd.unwrap_or_default())),
            env: process.envs,
            user: Some(visit.user.clone()),
            stdin,
            terminal: pty.map(|terminal| terminal.size),
            timeout: milliseconds
                .map(|it| it as f64 / 1000.0)
                .filter(|seconds| *seconds > 0.0 && *seconds <= TIMEOUT_SECONDS),
            wait: (!stdin && pty.is_none()).then_some(QUICK),
            hold_output: true,
        };
        let mut steps = visit.steps();
        let started = steps.seen("start", Action::ProcessStart(start)).await?;
        if let Some(error) = &started.error {
            return Err(match error.code {
                Code::CutOff => cut_off(&started.notice()),
                Code::FileNotFound | Code::NotADirectory => Code::InvalidArgument.because(&error.message),
                code => code.because(&error.message),
            });
        }
        let process = started.processes.iter().flatten().next();
        let process = process.ok_or_else(|| Code::IoError.because("the sandbox named no process"))?;
        Ok(Self {
            visit,
            steps,
            pid: process.pid,
            offset: Some(0),
            is_on_terminal: pty.is_some(),
            has_ended: process.end.is_some(),
        })
    }

    fn events(mut self) -> impl Stream<Item = Result<Event, RpcError>> + Send {
        try_stream! {
            let mut since = Instant::now();
            let mut output = self.open(self.offset.is_some()).await?;
            let generation = self.visit.sandbox.runtime.record().generation;
            yield Event::Start { pid: self.pid };
            if let Some(notice) = self.take_notice() {
                yield notice;
            }
            let end = loop {
                match output.try_next().await {
                    Ok(Some(ProcessEvent::Output { stream, offset, base64 })) => yield self.data(stream, offset, base64),
                    Ok(Some(ProcessEvent::End(end))) => break Ok(end),
                    Ok(Some(ProcessEvent::Dropped { .. })) => break Err(self.output_lost()),
                    Err(error) if error.code != Code::RuntimeDisconnected => break Err(error),
                    Ok(None) | Err(_) => match self.open_again(since, generation).await {
                        Ok(again) => (output, since) = (again, Instant::now()),
                        Err(error) => break Err(error),
                    },
                }
            };
            // A framework may show its model the output of a background command, and never its error.
            if let Err(Error { code: Code::CutOff, detail, .. }) = &end {
                yield self.remark(&format!("[{detail}]\n"));
            }
            let end = end?;
            self.account_for_end().await;
            if let Some(notice) = self.take_notice() {
                yield notice;
            }
            if end.oom_killed {
                yield self.remark("[The kernel killed a process of this command for want of memory.]\n");
            }
            yield ending(end)?;
            self.steps.answered();
        }
    }

    /// `is_known` says that the process was there, so that only a failure can have taken it away.
    async fn open(&self, is_known: bool) -> Result<Output> {
        let target = PipeTarget::ProcessOutput { pid: self.pid, offset: self.offset };
        match self.visit.sandbox.runtime.open_pipe(None, target).await {
            Err(error) if error.code == Code::ProcessNotFound && is_known => Err(self.explain_loss().await),
            opened => Ok(lines::of(opened?).boxed()),
        }
    }

    /// After a break: succeeds if the same container can be reached again. It wakes no sandbox that was paused.
    async fn open_again(&self, since: Instant, generation: u64) -> Result<Output> {
        let runtime = &self.visit.sandbox.runtime;
        runtime.explain_break(since).await;
        self.visit.sandbox.check_running()?;
        runtime.wake().await?;
        if runtime.record().generation == generation { self.open(true).await } else { Err(self.explain_loss().await) }
    }

    /// Its notice is not counted as told, since nobody may be reading a background command.
    async fn explain_loss(&self) -> Error {
        let seen = self.visit.steps().seen("look", Action::ProcessList(ProcessList {})).await;
        seen.map_or_else(|error| error, |seen| cut_off(&seen.notice()))
    }

    fn output_lost(&self) -> Error {
        let pid = self.pid;
        Code::CutOff.because(format!(
            "a part of the output was dropped while the sandbox was out of reach; process {pid} went on"
        ))
    }

    /// Has the history save what the process did, and brings any notice. The end is known, so a failure changes nothing.
    async fn account_for_end(&mut self) {
        if !self.has_ended && self.visit.sandbox.check_running().is_ok() {
            let wait = ProcessWait { pid: self.pid, timeout: Some(0.0) };
            _ = self.steps.seen("end", Action::ProcessWait(wait)).await;
        }
    }

    fn data(&mut self, stream: observation::Stream, offset: u64, base64: String) -> Event {
        self.offset = Some(offset.saturating_add(base64.trim_end_matches('=').len() as u64 * 3 / 4));
        self.is_on_terminal |= stream == observation::Stream::Output;
        Event::Data(match stream {
            observation::Stream::Stdout => Data::Stdout(base64),
            observation::Stream::Stderr => Data::Stderr(base64),
            observation::Stream::Output => Data::Pty(base64),
        })
    }

    fn take_notice(&mut self) -> Option<Event> {
        let notice = self.steps.take_notice();
        (!notice.is_empty()).then(|| self.remark(&notice))
    }

    fn remark(&self, lines: &str) -> Event {
        Event::Data(match self.is_on_terminal {
            true => Data::Pty(BASE64_STANDARD.encode(lines.replace('\n', "\r\n"))),
            false => Data::Stderr(BASE64_STANDARD.encode(lines)),
        })
    }
}

fn ending(ProcessEnd { exit_code, signal, timed_out, .. }: ProcessEnd) -> Result<Event, RpcError> {
    if timed_out {
        return Err(RpcError { code: "deadline_exceeded", message: "the command was ended at its timeout".into() });
    }
    let status = signal.map_or(format!("exit status {exit_code}"), |signal| format!("signal: {signal}"));
    let error = (exit_code != 0).then(|| status.clone());
    Ok(Event::End { exit_code: signal.map_or(exit_code, |_| -1), exited: signal.is_none(), status, error })
}

async fn feed(visit: &Visit, pid: u32, (Input::Stdin(encoded) | Input::Pty(encoded)): Input) -> Result<()> {
    for part in encoded.as_bytes().chunks(PROCESS_INPUT_BYTES) {
        let base64 = Some(String::from_utf8_lossy(part).into_owned());
        visit.act(Action::ProcessInput(ProcessInput { pid, base64, ..ProcessInput::default() })).await?;
    }
    Ok(())
}

pub async fn change(
    visit: Visit,
    Json(Request { process: Selector { pid }, input, pty, .. }): Json<Request>,
) -> Reply<Json<Empty>> {
    if let Some(Terminal { size }) = pty {
        visit.act(Action::ProcessInput(ProcessInput { pid, terminal: Some(size), ..ProcessInput::default() })).await?;
    }
    if let Some(input) = input {
        feed(&visit, pid, input).await?;
    }
    Ok(Json(Empty {}))
}

pub async fn stream_input(visit: Visit, body: Body) -> Reply<Response> {
    let mut events = rpc::messages(body)?;
    let fed = async {
        let mut pid = None;
        while let Some(event) = events.try_next().await? {
            match event {
                InputEvent::Start { process } => pid = Some(process.pid),
                InputEvent::Data { input } => {
                    visit.sandbox.check_running()?;
                    feed(&visit, pid.ok_or_else(|| Code::InvalidRequest.because("`start` must come first"))?, input)
                        .await?
                }
                InputEvent::Keepalive {} => {}
            }
        }
        Ok::<_, Error>(Empty {})
    };
    let fed = fed.await;
    Ok(Upkeep::of(&visit, None, &visit.app.core.shutdown.halted).answer(stream::iter([fed]).err_into().boxed()))
}

pub async fn close_input(visit: Visit, Json(request): Json<Request>) -> Reply<Json<Empty>> {
    visit
        .act(Action::ProcessInput(ProcessInput { pid: request.process.pid, close: true, ..ProcessInput::default() }))
        .await?;
    Ok(Json(Empty {}))
}

pub async fn signal(visit: Visit, Json(request): Json<Request>) -> Reply<Json<Empty>> {
    let signal = match request.signal.as_deref() {
        Some("SIGNAL_SIGKILL") => 9,
        Some("SIGNAL_SIGTERM") => 15,
        _ => return Err(Code::InvalidRequest.because("signal: must be SIGNAL_SIGKILL or SIGNAL_SIGTERM").into()),
    };
    visit.act(Action::ProcessSignal(ProcessSignal { pid: request.process.pid, signal })).await?;
    Ok(Json(Empty {}))
}

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::Processes)]
pub struct Processes {
    processes: Vec<Process>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::Process)]
struct Process {
    pid: u32,
    config: Config,
}

pub async fn list(visit: Visit) -> Reply<Json<Processes>> {
    let listed = visit.act(Action::ProcessList(ProcessList {})).await?;
    let show = |observation::Process { pid, argv, cwd, .. }| {
        let mut words = Vec::into_iter(argv);
        let cmd = words.next().unwrap_or_default();
        Process { pid, config: Config { cmd, args: words.collect(), envs: BTreeMap::new(), cwd: Some(cwd) } }
    };
    Ok(Json(Processes { processes: listed.processes.clone().into_iter().flatten().map(show).collect() }))
}
