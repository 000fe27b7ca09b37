//! `/run_in_session`. A plain command in an idle shell is one action.
//!
//! The protocol has no place for output or a notice in a timeout, so they wait in the session for the next answer.

use std::{mem, sync::Arc, time::Instant};

use lifeboat_protocol::{
    Action, Code, Observation, Result, Status,
    action::{Input, InvalidBytes, OnTimeout, Poll, Run},
    limits::{DEFAULT_OUTPUT_BYTES, MAX_OUTPUT_BYTES, TIMEOUT_SECONDS},
    observation::NOT_TYPED,
};
use serde::{Deserialize, Serialize};

use super::{
    Client, SessionType,
    exception::{Answer, Exception},
    sessions::{Leftover, Session, default_name},
};
use crate::{
    dialect::steps::{CUT_OFF_EXIT_CODE, Steps, failed_with, remarks, succeeded},
    http::Json,
};

/// The `expect_string` that means "the shell is back".
const PROMPT: &str = "SHELLPS1PREFIX";
/// How long a command gets to end after it has printed what was expected.
const EXIT_CODE_WAIT_SECONDS: f64 = 1.0;
/// Each is an action.
const MOST_CTRL_CS: u32 = 16;
/// Of timed-out commands' output, the end is kept. It is read again with every command of the session.
const LEFTOVER_BYTES: usize = 4 * DEFAULT_OUTPUT_BYTES;

#[derive(Serialize, Deserialize)]
pub struct Request {
    #[serde(default)]
    action_type: ActionType,
    #[serde(default = "default_name")]
    session: String,
    command: Option<String>,
    timeout: Option<f64>,
    #[serde(default)]
    check: Check,
    #[serde(default)]
    error_msg: String,
    #[serde(default)]
    expect: Vec<String>,
    #[serde(default)]
    is_interactive_command: bool,
    #[serde(default)]
    is_interactive_quit: bool,
    n_retry: Option<u32>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ActionType {
    #[default]
    Bash,
    BashInterrupt,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Check {
    #[default]
    Raise,
    Silent,
    Ignore,
}

#[derive(Serialize)]
pub struct Reply {
    output: String,
    exit_code: Option<i32>,
    failure_reason: &'static str,
    expect_string: String,
    session_type: SessionType,
}

pub async fn run(client: Client, Json(request): Json<Request>) -> Answer<Json<Reply>> {
    let mut steps = client.steps("run_in_session", &request).await?;
    let session = Session::find(&steps, &request.session).await?;
    let Leftover { running, notice, output } = session.leftover_for(&steps);
    steps.notice = notice;
    let mut turn = Turn { steps, request: &request, shell: session.shell(), began: Instant::now(), running, output };
    let reply = match (request.action_type, &request.command) {
        (ActionType::BashInterrupt, _) => turn.interrupt().await,
        (ActionType::Bash, None) => Err(Code::InvalidRequest.because("command: is missing").into()),
        (ActionType::Bash, Some(line)) if request.is_interactive_command || request.is_interactive_quit => {
            turn.interact(line).await
        }
        (ActionType::Bash, Some(command)) => turn.command(command).await,
    };
    let Turn { mut steps, running, output, .. } = turn;
    let leftover = Leftover { running, notice: mem::take(&mut steps.notice), output: end_of(output) };
    session.leave(&steps, leftover).await?;
    reply.map(Json)
}

fn end_of(output: String) -> String {
    match output.ceil_char_boundary(output.len().saturating_sub(LEFTOVER_BYTES)) {
        0 => output,
        cut => format!("[... {cut} bytes truncated ...]\n{}", &output[cut..]),
    }
}

/// A Python pattern as pexpect compiles it. The two syntaxes otherwise agree, but for look-around and back-references,
/// which are refused by name.
fn pattern(python: &str) -> String {
    let pieces: Vec<_> = python.split(r"\\").map(|piece| piece.replace(r"\Z", r"\z")).collect();
    format!("(?s){}", pieces.join(r"\\"))
}

/// One request's dealings with its shell.
struct Turn<'a> {
    steps: Steps,
    request: &'a Request,
    shell: Option<String>,
    began: Instant,
    running: bool,
    /// What no answer has had yet.
    output: String,
}

impl Turn<'_> {
    async fn command(&mut self, command: &str) -> Answer<Reply> {
        let mut outcome = self.start_when_free(command).await?;
        if failed_with(&outcome, Code::SyntaxError) {
            return Err(Exception::bad_syntax(command, &outcome.output));
        }
        let expect_string = self.expect_string(&outcome)?;
        let check = self.request.check;
        if self.running && check != Check::Ignore {
            outcome = self.act("exit code", Action::Poll(self.poll(EXIT_CODE_WAIT_SECONDS))).await?;
        }
        let exit_code = if outcome.status == Status::Interrupted { Some(CUT_OFF_EXIT_CODE) } else { outcome.exit_code };
        match (check, exit_code) {
            (Check::Ignore, _) => Ok(self.reply(None, expect_string)),
            (Check::Silent, _) | (Check::Raise, Some(0)) => Ok(self.reply(exit_code, expect_string)),
            (Check::Raise, Some(code)) => {
                let output = self.reply(exit_code, expect_string).output;
                Err(Exception::non_zero(&self.request.error_msg, &command, code, &output))
            }
            (Check::Raise, None) => {
                let message = format!("{command:?} printed what was expected, but is still running");
                Err(Exception::new("swerex.exceptions.NoExitCodeError", message))
            }
        }
    }

    /// A command queues behind one that was left running, and gets the rest of its output.
    async fn start_when_free(&mut self, command: &str) -> Answer<Arc<Observation>> {
        if self.running {
            self.wait_for_earlier("earlier").await?;
        }
        let outcome = self.act("run", self.start(command, true)).await?;
        if !failed_with(&outcome, Code::ShellBusy) {
            return Ok(outcome);
        }
        self.wait_for_earlier("unforeseen").await?;
        Ok(self.act("run when free", self.start(command, true)).await?)
    }

    async fn wait_for_earlier(&mut self, step: &str) -> Answer<()> {
        self.act(step, Action::Poll(self.poll(self.seconds_left()))).await?;
        match self.running {
            true => Err(self.timeout("an earlier command is still running, so this one was not started")),
            false => Ok(()),
        }
    }

    /// Types a line at whatever reads the terminal: a program that was left running, else the shell.
    async fn interact(&mut self, line: &str) -> Answer<Reply> {
        let mut typed = None;
        if self.running {
            let outcome = self.act("type", self.input(format!("{line}\n"), self.seconds_left())).await?;
            let missed =
                failed_with(&outcome, Code::NothingRunning) || outcome.notes.iter().any(|note| note == NOT_TYPED);
            typed = (!missed).then_some(outcome);
        }
        let mut outcome = match typed {
            Some(outcome) => outcome,
            None => self.act("run", self.start(line, false)).await?,
        };
        if failed_with(&outcome, Code::ShellBusy) {
            outcome = self.act("type unforeseen", self.input(format!("{line}\n"), self.seconds_left())).await?;
        }
        let expect_string = self.expect_string(&outcome)?;
        let output = self.output.trim_start();
        self.output = output.strip_prefix(line).unwrap_or(output).trim().to_owned();
        let exit_code = if outcome.status == Status::Interrupted { CUT_OFF_EXIT_CODE } else { 0 };
        Ok(self.reply(Some(exit_code), expect_string))
    }

    /// With `expect`, a program may answer Ctrl-C with its own prompt and live on. Otherwise it is stopped.
    async fn interrupt(&mut self) -> Answer<Reply> {
        let ctrl_cs = if self.request.expect.is_empty() { 0 } else { self.request.n_retry.unwrap_or(3) };
        let mut answered = None;
        for count in 0..ctrl_cs.min(MOST_CTRL_CS) {
            let ctrl_c = self.input("\x03".into(), self.request.timeout.unwrap_or(0.2));
            let outcome = self.act(&format!("ctrl-c {count}"), ctrl_c).await?;
            if !self.running || outcome.matched.is_some() {
                answered = Some(outcome);
                break;
            }
        }
        let outcome = match answered {
            Some(outcome) => outcome,
            None => self.act("interrupt", Action::Interrupt(self.poll(TIMEOUT_SECONDS))).await?,
        };
        let expect_string = match failed_with(&outcome, Code::NothingRunning) {
            true => PROMPT.into(),
            false => self.expect_string(&outcome)?,
        };
        // SWE-agent discards an interrupt's answer, so the notice waits for one that its model reads.
        let notice = mem::take(&mut self.steps.notice);
        self.output = self.output.trim().to_owned();
        let reply = self.reply(Some(0), expect_string);
        self.steps.notice = notice;
        if outcome.exit_code == Some(CUT_OFF_EXIT_CODE) {
            // Bash announces a killed job at its next prompt, and callers look for that.
            self.output = "Killed\n".into();
        }
        Ok(reply)
    }

    async fn act(&mut self, step: &str, action: Action) -> Result<Arc<Observation>> {
        let outcome = self.steps.seen(step, action).await?;
        if outcome.status != Status::Failed {
            self.running = matches!(outcome.status, Status::Running | Status::WaitingForInput);
            self.output += &outcome.output;
            if !outcome.notes.iter().any(|note| note == NOT_TYPED) {
                self.steps.notice += &remarks(&outcome);
            }
        } else if failed_with(&outcome, Code::NothingRunning) {
            self.running = false;
        }
        Ok(outcome)
    }

    /// What ended the wait, unless that is a failure or the timeout.
    fn expect_string(&self, outcome: &Observation) -> Answer<String> {
        if outcome.status == Status::Failed {
            succeeded(outcome)?;
        }
        match self.request.expect.iter().find(|python| outcome.matched == Some(pattern(python))) {
            Some(matched) => Ok(matched.clone()),
            None if self.running => Err(self.timeout("it is still running")),
            None => Ok(PROMPT.into()),
        }
    }

    fn timeout(&self, state: &str) -> Exception {
        let (seconds, command) = (self.request.timeout.unwrap_or(TIMEOUT_SECONDS), self.request.command.as_deref());
        let command = command.unwrap_or_default();
        Exception::timeout(format!("timeout after {seconds:?} seconds while running command {command:?}: {state}"))
    }

    fn reply(&mut self, exit_code: Option<i32>, expect_string: String) -> Reply {
        let mut output = mem::take(&mut self.output);
        output.insert_str(0, &mem::take(&mut self.steps.notice));
        Reply { output, exit_code, failure_reason: "", expect_string, session_type: SessionType::Bash }
    }

    fn seconds_left(&self) -> f64 {
        let left = |timeout: f64| timeout - self.began.elapsed().as_secs_f64();
        self.request.timeout.map_or(TIMEOUT_SECONDS, left).clamp(0.0, TIMEOUT_SECONDS)
    }

    fn expect(&self) -> Vec<String> {
        self.request.expect.iter().map(|python| pattern(python)).collect()
    }

    fn start(&self, command: &str, check_syntax: bool) -> Action {
        Action::Run(Run {
            command: command.to_owned(),
            shell: self.shell.clone(),
            timeout: Some(self.seconds_left()),
            on_timeout: OnTimeout::Keep,
            expect: self.expect(),
            ignore_prompts: true,
            check_syntax,
            max_output_bytes: Some(MAX_OUTPUT_BYTES),
            invalid_bytes: InvalidBytes::Escape,
            ..Run::default()
        })
    }

    fn input(&self, text: String, timeout: f64) -> Action {
        Action::Input(Input::typing(text, Poll { expect: self.expect(), ..self.poll(timeout) }))
    }

    fn poll(&self, timeout: f64) -> Poll {
        let (shell, max_output_bytes) = (self.shell.clone(), Some(MAX_OUTPUT_BYTES));
        Poll { shell, timeout: Some(timeout), ignore_prompts: true, max_output_bytes, ..Poll::default() }
    }
}
