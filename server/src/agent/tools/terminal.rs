//! The terminal tool, on the conversation's default shell.
//!
//! A command that passes the model's `timeout` is left running, so that the model can wait on. If the model sends
//! another command instead, it has given the first one up, and that is stopped.

use lifeboat_protocol::{
    Action, Code, Observation, Result, Status,
    action::{CloseShell, Input, OnTimeout, Poll, Run},
    agent::Answer,
    limits::TIMEOUT_SECONDS,
};
use serde_json::json;

use super::{
    arguments::Terminal,
    workbench::{MAIN, Workbench, answer},
};

const WAIT_OR_STOP: &str = "To wait for it, send an empty `command`. To stop it, send `C-c` with `is_input`.";
const TYPE_OR_STOP: &str = "To answer it, send the line with `is_input`. To stop it, send `C-c` with `is_input`.";

impl Workbench<'_> {
    pub(super) async fn terminal(&self, call: &Terminal) -> Result<Answer> {
        let action = action(call, self.max_bytes);
        let mut notice = String::new();
        if call.reset {
            notice += &self.act("reset", Action::CloseShell(CloseShell::default())).await?.notice();
            notice += "[The shell was replaced with a fresh one.]\n";
            if !matches!(action, Action::Run(_)) {
                let details = json!({"command": call.command, "exit_code": 0});
                return Ok(Answer { notice, ..answer(String::new(), details) });
            }
        } else if self.history.overdue && matches!(action, Action::Run(_)) {
            let stopped = self.act("stop", Action::Interrupt(Poll::default())).await?;
            notice += &stopped.notice();
            if stopped.error.is_none() {
                notice += "[The earlier command, which had passed its timeout, was ended first.]\n";
            }
        }
        let polled = matches!(action, Action::Poll(_));
        let overdue = match action {
            Action::Run(_) => call.timeout.is_some_and(|seconds| seconds > 0.0),
            _ => self.history.overdue,
        };
        let observation = self.act(MAIN, action).await?;
        let running = matches!(observation.status, Status::Running | Status::WaitingForInput);
        let details = json!({
            "command": call.command,
            "exit_code": observation.exit_code.filter(|_| !running),
            "cwd": observation.cwd,
            "running": running,
            "polled": polled,
            "overdue": overdue,
            "timed_out": observation.status == Status::Running,
        });
        Ok(Answer {
            notice: notice + &observation.notice(),
            epilogue: epilogue(call, &observation),
            is_error: observation.error.is_some(),
            ..answer(observation.output.trim_end_matches('\n').to_owned(), details)
        })
    }
}

fn action(call: &Terminal, max_bytes: usize) -> Action {
    let timeout = call.timeout.filter(|seconds| *seconds > 0.0).map(|seconds| seconds.min(TIMEOUT_SECONDS));
    let max_output_bytes = Some(max_bytes);
    let poll = Poll { timeout, max_output_bytes, ..Poll::default() };
    let typed = |text| Action::Input(Input { text, timeout, max_output_bytes, ..Input::default() });
    match call.command.trim().as_bytes() {
        [] => Action::Poll(poll),
        b"C-c" => Action::Interrupt(poll),
        [b'C', b'-', key] if call.is_input && key.is_ascii_alphabetic() => typed(char::from(key & 0x1f).into()),
        b"ENTER" if call.is_input => typed("\n".into()),
        _ if call.is_input => typed(format!("{}\n", call.command.trim_end_matches('\n'))),
        _ => {
            let (command, on_timeout) = (call.command.clone(), OnTimeout::Keep);
            Action::Run(Run { command, timeout, on_timeout, max_output_bytes, ..Run::default() })
        }
    }
}

fn epilogue(call: &Terminal, observation: &Observation) -> String {
    let error = observation.error.as_ref();
    let mut lines = vec![match (observation.status, error.map(|error| error.code)) {
        (_, Some(Code::ShellBusy)) => format!("This was not run: the earlier command is still running. {WAIT_OR_STOP}"),
        (_, Some(Code::NothingRunning)) => "No command is running.".to_owned(),
        (_, Some(_)) => error.map(|error| error.message.clone()).unwrap_or_default(),
        (Status::WaitingForInput, _) => format!("The command is waiting for input. {TYPE_OR_STOP}"),
        (Status::Running, _) => match call.timeout.filter(|seconds| *seconds > 0.0) {
            Some(seconds) => {
                format!("The wait timed out after {seconds} s, with the command still running. {WAIT_OR_STOP}")
            }
            None => format!("The command is still running. {WAIT_OR_STOP}"),
        },
        _ => {
            let code = observation.exit_code.map_or("unknown".to_owned(), |code| code.to_string());
            let place = observation.cwd.as_ref().map(|cwd| format!(" The shell is in {cwd}")).unwrap_or_default();
            format!("Exit code {code}.{place}")
        }
    }];
    lines.extend(observation.oom_killed.then(|| "The kernel killed a process, for want of memory.".to_owned()));
    // The others say the same as the line above, in terms of actions, which the model does not have.
    let for_any_caller = |suggestion: &&String| !suggestion.contains(r#"{"kind""#) && !suggestion.contains("`run`");
    lines.extend(observation.suggestions.iter().filter(for_any_caller).chain(&observation.notes).cloned());
    if let Some(path) = observation.log_path.as_ref().filter(|_| observation.suggestions.is_empty()) {
        lines.push(format!("The whole output is in {path}"));
    }
    lines.iter().map(|line| format!("[{line}]")).collect::<Vec<_>>().join("\n")
}
