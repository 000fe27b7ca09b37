//! `/run_in_session`. A plain command in an idle shell is one action.
//!
//! The protocol has no place for output or a notice in a timeout, so they wait for the next answer.

use std::{mem, time::Instant};

use lifeboat_core::{
    shell_sessions::Exchange,
    steps::{CUT_OFF_EXIT_CODE, failed_with, succeeded},
};
use lifeboat_http::Json;
use lifeboat_protocol::{
    Action, Code, Observation, Remark, Status,
    action::{Input, InvalidBytes, OnTimeout, Poll, Run},
    limits::{MAX_OUTPUT_BYTES, TIMEOUT_SECONDS},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    client::Client,
    exception::{Answer, Exception},
    sessions::{SESSIONS, SessionType, default_name},
};

/// The `expect_string` that means "the shell is back".
const PROMPT: &str = "SHELLPS1PREFIX";
/// How long a command gets to end after it has printed what was expected.
const EXIT_CODE_WAIT_SECONDS: f64 = 1.0;
/// Each is an action.
const MOST_CTRL_CS: u32 = 16;

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = swerex::SessionAction)]
pub struct SessionAction {
    #[serde(default)]
    #[schema(inline)]
    action_type: ActionType,
    #[serde(default = "default_name")]
    session: String,
    command: Option<String>,
    timeout: Option<f64>,
    #[serde(default)]
    #[schema(inline)]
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

#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ActionType {
    #[default]
    Bash,
    BashInterrupt,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Check {
    #[default]
    Raise,
    Silent,
    Ignore,
}

#[derive(Serialize, ToSchema)]
#[schema(as = swerex::SessionOutput)]
pub struct SessionOutput {
    output: String,
    exit_code: Option<i32>,
    failure_reason: &'static str,
    expect_string: String,
    session_type: SessionType,
}

impl SessionOutput {
    fn new(output: String, exit_code: Option<i32>, expect_string: String) -> Self {
        Self { output, exit_code, failure_reason: "", expect_string, session_type: SessionType::Bash }
    }
}

pub async fn run(client: Client, Json(request): Json<SessionAction>) -> Answer<Json<SessionOutput>> {
    let steps = client.steps("run_in_session", &request).await?;
    let entered = SESSIONS.enter(steps, &request.session).await?;
    let mut session = entered.ok_or_else(|| Exception::no_session(&request.session))?;
    let call = Call { request: &request, shell: session.shell(), began: Instant::now() };
    let answer = match (request.action_type, &request.command) {
        (ActionType::BashInterrupt, _) => call.interrupt(&mut session).await,
        (ActionType::Bash, None) => Err(Code::InvalidRequest.because("command: is missing").into()),
        (ActionType::Bash, Some(line)) if request.is_interactive_command || request.is_interactive_quit => {
            call.interact(&mut session, line).await
        }
        (ActionType::Bash, Some(command)) => call.command(&mut session, command).await,
    };
    session.leave().await?;
    answer.map(Json)
}

/// A Python pattern as pexpect compiles it. The two syntaxes otherwise agree, but for look-around and back-references,
/// which are refused by name.
fn pattern(python: &str) -> String {
    let pieces: Vec<_> = python.split(r"\\").map(|piece| piece.replace(r"\Z", r"\z")).collect();
    format!("(?s){}", pieces.join(r"\\"))
}

/// A request that is under way.
struct Call<'a> {
    request: &'a SessionAction,
    shell: Option<String>,
    began: Instant,
}

impl Call<'_> {
    async fn command(&self, session: &mut Exchange, command: &str) -> Answer<SessionOutput> {
        let run = || Run { check_syntax: true, ..self.start(command) };
        let started = session.run_when_free(run, || self.poll(self.seconds_left())).await?;
        let mut outcome =
            started.ok_or_else(|| self.timeout("an earlier command is still running, so this one was not started"))?;
        if failed_with(&outcome, Code::SyntaxError) {
            return Err(Exception::bad_syntax(command, &outcome.output));
        }
        let expect_string = self.expect_string(session, &outcome)?;
        let check = self.request.check;
        if session.has_command_running() && check != Check::Ignore {
            outcome = session.act("exit code", Action::Poll(self.poll(EXIT_CODE_WAIT_SECONDS))).await?;
        }
        let exit_code = if outcome.status == Status::Interrupted { Some(CUT_OFF_EXIT_CODE) } else { outcome.exit_code };
        match (check, exit_code) {
            (Check::Ignore, _) => Ok(SessionOutput::new(session.take_text(), None, expect_string)),
            (Check::Silent, _) | (Check::Raise, Some(0)) => {
                Ok(SessionOutput::new(session.take_text(), exit_code, expect_string))
            }
            (Check::Raise, Some(code)) => {
                Err(Exception::non_zero(&self.request.error_msg, command, code, &session.take_text()))
            }
            (Check::Raise, None) => {
                let message = format!("{command:?} printed what was expected, but is still running");
                Err(Exception::new("swerex.exceptions.NoExitCodeError", message))
            }
        }
    }

    /// Types a line at whatever reads the terminal: a program that was left running, else the shell.
    async fn interact(&self, session: &mut Exchange, line: &str) -> Answer<SessionOutput> {
        let typing = || self.input(format!("{line}\n"), self.seconds_left());
        let mut typed = None;
        if session.has_command_running() {
            let outcome = session.act("type", typing()).await?;
            let missed = failed_with(&outcome, Code::NothingRunning) || outcome.has_remark(&Remark::NotTyped);
            typed = (!missed).then_some(outcome);
        }
        let mut outcome = match typed {
            Some(outcome) => outcome,
            None => session.act("run", Action::Run(self.start(line))).await?,
        };
        if failed_with(&outcome, Code::ShellBusy) {
            outcome = session.act("type unforeseen", typing()).await?;
        }
        let expect_string = self.expect_string(session, &outcome)?;
        let output = session.output.trim_start();
        session.output = output.strip_prefix(line).unwrap_or(output).trim().to_owned();
        let exit_code = if outcome.status == Status::Interrupted { CUT_OFF_EXIT_CODE } else { 0 };
        Ok(SessionOutput::new(session.take_text(), Some(exit_code), expect_string))
    }

    /// With `expect`, a program may answer Ctrl-C with its own prompt and live on. Otherwise it is stopped.
    async fn interrupt(&self, session: &mut Exchange) -> Answer<SessionOutput> {
        let ctrl_cs = if self.request.expect.is_empty() { 0 } else { self.request.n_retry.unwrap_or(3) };
        let mut answered = None;
        for count in 0..ctrl_cs.min(MOST_CTRL_CS) {
            let ctrl_c = self.input("\x03".into(), self.request.timeout.unwrap_or(0.2));
            let outcome = session.act(&format!("ctrl-c {count}"), ctrl_c).await?;
            if !session.has_command_running() || outcome.matched.is_some() {
                answered = Some(outcome);
                break;
            }
        }
        let outcome = match answered {
            Some(outcome) => outcome,
            None => session.act("interrupt", Action::Interrupt(self.poll(TIMEOUT_SECONDS))).await?,
        };
        let expect_string = match failed_with(&outcome, Code::NothingRunning) {
            true => PROMPT.into(),
            false => self.expect_string(session, &outcome)?,
        };
        // SWE-agent discards an interrupt's answer, so notices and remarks wait for one that its model reads.
        let output = mem::take(&mut session.output).trim().to_owned();
        if outcome.exit_code == Some(CUT_OFF_EXIT_CODE) {
            // Bash announces a killed job at its next prompt, and callers look for that.
            session.output = "Killed\n".into();
        }
        Ok(SessionOutput::new(output, Some(0), expect_string))
    }

    /// What ended the wait, unless that is a failure or the timeout.
    fn expect_string(&self, session: &Exchange, outcome: &Observation) -> Answer<String> {
        if outcome.status == Status::Failed {
            succeeded(outcome)?;
        }
        match self.request.expect.iter().find(|python| outcome.matched == Some(pattern(python))) {
            Some(matched) => Ok(matched.clone()),
            None if session.has_command_running() => Err(self.timeout("it is still running")),
            None => Ok(PROMPT.into()),
        }
    }

    fn timeout(&self, state: &str) -> Exception {
        let seconds = self.request.timeout.unwrap_or(TIMEOUT_SECONDS);
        let command = self.request.command.as_deref().unwrap_or_default();
        Exception::timeout(format!("timeout after {seconds:?} seconds while running command {command:?}: {state}"))
    }

    fn seconds_left(&self) -> f64 {
        let left = |timeout: f64| timeout - self.began.elapsed().as_secs_f64();
        self.request.timeout.map_or(TIMEOUT_SECONDS, left).clamp(0.0, TIMEOUT_SECONDS)
    }

    fn expect(&self) -> Vec<String> {
        self.request.expect.iter().map(|python| pattern(python)).collect()
    }

    fn start(&self, command: &str) -> Run {
        Run {
            command: command.to_owned(),
            shell: self.shell.clone(),
            timeout: Some(self.seconds_left()),
            on_timeout: OnTimeout::Keep,
            expect: self.expect(),
            ignore_prompts: true,
            max_output_bytes: Some(MAX_OUTPUT_BYTES),
            invalid_bytes: InvalidBytes::Escape,
            ..Run::default()
        }
    }

    fn input(&self, text: String, timeout: f64) -> Action {
        Action::Input(Input::typing(text, Poll { expect: self.expect(), ..self.poll(timeout) }))
    }

    fn poll(&self, timeout: f64) -> Poll {
        Poll {
            shell: self.shell.clone(),
            timeout: Some(timeout),
            ignore_prompts: true,
            max_output_bytes: Some(MAX_OUTPUT_BYTES),
            ..Poll::default()
        }
    }
}
