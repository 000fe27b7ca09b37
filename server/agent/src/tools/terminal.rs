//! `terminal`: commands in the conversation's default shell.
//!
//! A command that passes the model's `timeout` is left running, so that the model can wait on. If the model sends
//! another command instead, it has given the first one up, and that is stopped.

use lifeboat_core::wording::{self, Controls};
use lifeboat_protocol::{
    Action, Code, Observation, Result, Status,
    action::{CloseShell, Input, OnTimeout, Poll, Run},
    agent::Answer,
    limits::TIMEOUT_SECONDS,
};
use lifeboat_provider::Tool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Consequence,
    arguments::{self, Fields, require},
    context::{CallContext, MAIN, answer, details_of},
    schema,
};

const DESCRIPTION: &str = "\
Run a command in a persistent bash shell, which keeps its directory and variables between calls. Without a `timeout`, \
a command gets more time for as long as it is working. One that asks for input, falls idle or runs past its `timeout` \
is left running, and you are told so. Then send an empty `command` to wait for more, or set `is_input` to type a line \
into it; `C-c` stops it. Start servers in the background, with their output in a file. Long output is cut in the middle.";
const WAIT_OR_STOP: &str = "To wait for it, send an empty `command`. To stop it, send `C-c` with `is_input`.";
const TYPE_OR_STOP: &str = "To answer it, send the line with `is_input`. To stop it, send `C-c` with `is_input`.";
const CONTROLS: Controls = Controls { while_working: WAIT_OR_STOP, at_a_prompt: TYPE_OR_STOP };

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    /// The command; or with `is_input`, the line to type, or a key such as `C-c`.
    command: String,
    /// Send `command` to the program that is still running.
    #[serde(default)]
    is_input: bool,
    /// The most seconds to wait. Usually best left out.
    timeout: Option<f64>,
    /// First replace the shell with a fresh one, ending whatever runs in it.
    #[serde(default)]
    reset: bool,
}

/// Stored with the answer.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Details<'a> {
    pub command: &'a str,
    pub exit_code: Option<i32>,
    pub cwd: Option<String>,
    /// The command was left running, perhaps at a prompt.
    running: bool,
    /// The call only waited.
    polled: bool,
    /// The model gave the command a timeout, which has passed if it still runs.
    overdue: bool,
    /// The wait ended, with no prompt in sight.
    pub timed_out: bool,
}

impl<'a> Details<'a> {
    pub fn of(answer: &'a Answer) -> Self {
        details_of(answer).unwrap_or_default()
    }
}

pub fn definition() -> Tool {
    schema::definition::<Arguments>("terminal", DESCRIPTION)
}

pub fn parse(fields: Fields) -> Result<Arguments, String> {
    let call: Arguments = arguments::read(fields)?;
    require(call.timeout.is_none_or(|seconds| seconds >= 0.0), "`timeout` cannot be negative")?;
    Ok(call)
}

pub async fn perform(context: &CallContext<'_>, call: Arguments) -> Result<Answer> {
    let action = call.action(context.max_bytes);
    let is_new_command = matches!(action, Action::Run(_));
    let mut notice = String::new();
    if call.reset {
        notice += &context.act("reset", Action::CloseShell(CloseShell::default())).await?.notice();
        notice += "[The shell was replaced with a fresh one.]\n";
        if !is_new_command {
            let details = Details { command: &call.command, exit_code: Some(0), ..Details::default() };
            return Ok(Answer { notice, ..answer(String::new(), &details) });
        }
    } else if context.recalled.overdue && is_new_command {
        let stopped = context.act("stop", Action::Interrupt(Poll::default())).await?;
        notice += &stopped.notice();
        if stopped.error.is_none() {
            notice += "[The earlier command, which had passed its timeout, was ended first.]\n";
        }
    }
    let polled = matches!(action, Action::Poll(_));
    let observation = context.act(MAIN, action).await?;
    let running = matches!(observation.status, Status::Running | Status::WaitingForInput);
    let details = Details {
        command: &call.command,
        exit_code: observation.exit_code.filter(|_| !running),
        cwd: observation.cwd.clone(),
        running,
        polled,
        overdue: if is_new_command { call.seconds().is_some() } else { context.recalled.overdue },
        timed_out: observation.status == Status::Running,
    };
    Ok(Answer {
        notice: notice + &observation.notice(),
        epilogue: epilogue(&call, &observation),
        is_error: observation.error.is_some(),
        ..answer(observation.output.trim_end_matches('\n').to_owned(), &details)
    })
}

pub fn consequence(answer: &Answer) -> Consequence {
    let Details { running, polled, overdue, .. } = Details::of(answer);
    Consequence::Terminal { is_overdue: running && overdue, waited_in_vain: running && polled }
}

impl Arguments {
    /// A `timeout` of 0 is none.
    fn seconds(&self) -> Option<f64> {
        self.timeout.filter(|seconds| *seconds > 0.0)
    }

    fn action(&self, max_bytes: usize) -> Action {
        let timeout = self.seconds().map(|seconds| seconds.min(TIMEOUT_SECONDS));
        let max_output_bytes = Some(max_bytes);
        let poll = Poll { timeout, max_output_bytes, ..Poll::default() };
        let typed = |text| Action::Input(Input { text, timeout, max_output_bytes, ..Input::default() });
        match self.command.trim().as_bytes() {
            [] => Action::Poll(poll),
            b"C-c" => Action::Interrupt(poll),
            [b'C', b'-', key] if self.is_input && key.is_ascii_alphabetic() => typed(char::from(key & 0x1f).into()),
            b"ENTER" if self.is_input => typed("\n".into()),
            _ if self.is_input => typed(format!("{}\n", self.command.trim_end_matches('\n'))),
            _ => {
                let command = self.command.clone();
                Action::Run(Run { command, timeout, on_timeout: OnTimeout::Keep, max_output_bytes, ..Run::default() })
            }
        }
    }
}

fn epilogue(call: &Arguments, observation: &Observation) -> String {
    let usual = wording::ending(observation, &CONTROLS).unwrap_or_else(|| "Exit code unknown.".to_owned());
    let ending = match (&observation.error, observation.status, call.seconds()) {
        // The errors' own words name actions, which the model does not have.
        (Some(error), ..) => match error.code {
            Code::ShellBusy => format!("This was not run: the earlier command is still running. {WAIT_OR_STOP}"),
            Code::NothingRunning => "No command is running.".to_owned(),
            _ => error.message.clone(),
        },
        (None, Status::Running, Some(seconds)) => {
            format!("The wait timed out after {seconds} s, with the command still running. {WAIT_OR_STOP}")
        }
        (None, Status::Running | Status::WaitingForInput, _) => usual,
        (None, ..) => {
            usual + &observation.cwd.as_ref().map(|cwd| format!(" The shell is in {cwd}")).unwrap_or_default()
        }
    };
    let sentences =
        [vec![ending], wording::remarks(observation), wording::advice(observation), wording::omissions(observation)];
    wording::bracketed(sentences.concat()).trim_end().to_owned()
}
