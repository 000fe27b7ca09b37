//! The `run` action. A command in an idle shell is one action of ours, which also reports the prompt's metadata.

use std::sync::Arc;

use lifeboat_core::{
    documents::Kind,
    steps::{CUT_OFF_EXIT_CODE, Steps, failed_with},
    wording,
};
use lifeboat_protocol::{
    Action, Code, Observation, Result, Status,
    action::{CloseShell, Input, OnTimeout, Poll, Run},
    limits::MAX_OUTPUT_BYTES,
    quote,
};
use lifeboat_runtime::policy::commands::count_statements;
use serde::Deserialize;
use utoipa::ToSchema;

use super::observation::{Extras, Observed, Prompt};
use crate::settings::OpenHands;

const SHELL: &str = "openhands-v0";
const DIRECTORY: Kind<String> = Kind::named("openhands-v0 directory");
/// "Not finished, or not run."
const NO_EXIT_CODE: i32 = -1;
/// As the client's own limit, so that it finds nothing more to cut.
const CONTENT_CHARS: usize = 30_000;
const STILL_RUNNING: &str = "Send an empty command to wait for more output. With `is_input` set, send text to type it, \
                             or `C-c`, `C-d` or `C-z` to press that key.";

#[derive(Clone, Deserialize, ToSchema)]
#[schema(as = v0::Command)]
pub struct Command {
    command: String,
    #[serde(default)]
    is_input: bool,
    #[serde(default)]
    blocking: bool,
    #[serde(default)]
    is_static: bool,
    #[serde(default)]
    hidden: bool,
    cwd: Option<String>,
}

/// Where the shell's last command left it.
pub async fn directory(steps: &Steps) -> Result<String> {
    let stored = steps.core.documents.get(&DIRECTORY, &steps.runtime.id().to_string()).await?;
    Ok(stored.unwrap_or_else(|| steps.runtime.record().layout.working_dir.clone()))
}

pub async fn run(steps: &mut Steps, settings: &OpenHands, args: Command, timeout: f64) -> Result<Observed> {
    let line = args.command.trim().to_owned();
    if !args.is_input && line.contains('\n') && count_statements(&line).is_some_and(|count| count > 1) {
        return Ok(Observed::error(
            "ERROR: Cannot execute multiple commands at once, so none of them ran. Send them one at a time, or join \
             them with `&&` or `;`.",
        ));
    }
    let idle_timeout = (!args.blocking).then(|| quiet_seconds(steps, settings));
    let max_output_bytes = args.hidden.then_some(MAX_OUTPUT_BYTES);
    let wait = Poll {
        shell: Some(SHELL.into()),
        timeout: Some(timeout),
        idle_timeout,
        ignore_prompts: true,
        max_output_bytes,
        ..Poll::default()
    };
    let call = Call { args, line, wait };
    let (outcome, busy) = if call.args.is_static {
        // To its end, so that the shell is closed whatever the client does.
        let mut branch = steps.branch();
        let call = call.clone();
        let (outcome, branch) =
            steps.core.shutdown.detached(async move { Ok((call.apart(&mut branch).await?, branch)) }).await?;
        steps.merge(branch);
        (outcome, false)
    } else {
        let (outcome, busy) = call.in_main_shell(steps).await?;
        remember_directory(steps, &outcome).await?;
        (outcome, busy)
    };
    Ok(call.describe(&steps.take_notice(), &outcome, busy))
}

fn quiet_seconds(steps: &Steps, settings: &OpenHands) -> f64 {
    let record = steps.runtime.record();
    let own = record.spec.env.get("NO_CHANGE_TIMEOUT_SECONDS").and_then(|text| text.trim().parse().ok());
    own.filter(|seconds| (0.0..=86_400.0).contains(seconds)).unwrap_or(settings.no_change_timeout_seconds)
}

async fn remember_directory(steps: &Steps, outcome: &Observation) -> Result<()> {
    let Some(cwd) = &outcome.cwd else { return Ok(()) };
    if *cwd != directory(steps).await? {
        let runtime = steps.runtime.id();
        steps.core.documents.put(&DIRECTORY, &runtime.to_string(), Some(runtime.0), cwd).await?;
    }
    Ok(())
}

/// A `run` that is under way.
#[derive(Clone)]
struct Call {
    args: Command,
    line: String,
    wait: Poll,
}

impl Call {
    /// The outcome, and whether it is that of an earlier command which kept this one from running.
    async fn in_main_shell(&self, steps: &mut Steps) -> Result<(Arc<Observation>, bool)> {
        if self.line.is_empty() {
            return Ok((self.act(steps, "poll", Action::Poll(self.wait.clone())).await?, false));
        }
        if self.args.is_input {
            let text = self.key().map_or_else(|| format!("{}\n", self.line), |key| char::from(key & 0x1f).into());
            return Ok((self.act(steps, "input", Action::Input(Input::typing(text, self.wait.clone()))).await?, false));
        }
        let outcome = self.act(steps, "run", Action::Run(self.start())).await?;
        if !failed_with(&outcome, Code::ShellBusy) {
            return Ok((outcome, false));
        }
        let earlier =
            self.act(steps, "earlier", Action::Poll(Poll { timeout: Some(0.0), ..self.wait.clone() })).await?;
        if earlier.status == Status::Running {
            return Ok((earlier, true));
        }
        Ok((self.act(steps, "run when free", Action::Run(self.start())).await?, false))
    }

    /// In a shell that is made for it and ends with it.
    async fn apart(&self, steps: &mut Steps) -> Result<Arc<Observation>> {
        let shell =
            Some(format!("{SHELL}-{}", steps.request_key.map(|request_key| request_key.key).unwrap_or_default()));
        let cwd = self.args.cwd.as_deref().filter(|cwd| !cwd.is_empty());
        let command = cwd.map(|cwd| format!("cd -- {} || return; ", quote(cwd))).unwrap_or_default() + &self.line;
        let run =
            Run { command, shell: shell.clone(), on_timeout: OnTimeout::Stop, idle_timeout: None, ..self.start() };
        let outcome = self.act(steps, "run", Action::Run(run)).await?;
        steps.unseen("close", Action::CloseShell(CloseShell { shell })).await?;
        Ok(outcome)
    }

    async fn act(&self, steps: &mut Steps, step: &str, action: Action) -> Result<Arc<Observation>> {
        if self.args.hidden { steps.unseen(step, action).await } else { steps.seen(step, action).await }
    }

    fn start(&self) -> Run {
        let Poll { shell, timeout, idle_timeout, ignore_prompts, max_output_bytes, .. } = self.wait.clone();
        Run {
            command: self.line.clone(),
            shell,
            timeout,
            on_timeout: OnTimeout::Keep,
            idle_timeout,
            ignore_prompts,
            max_output_bytes,
            describe_shell: true,
            ..Run::default()
        }
    }

    /// The letter of an input such as `C-c`.
    fn key(&self) -> Option<u8> {
        match self.line.as_bytes() {
            [b'C', b'-', key] if self.args.is_input => {
                Some(key.to_ascii_uppercase()).filter(|key| (b'@'..=b'_').contains(key))
            }
            _ => None,
        }
    }

    fn describe(&self, notice: &str, outcome: &Observation, busy: bool) -> Observed {
        let exit_code = match outcome.status {
            Status::Completed => outcome.exit_code.unwrap_or(NO_EXIT_CODE),
            Status::Interrupted => CUT_OFF_EXIT_CODE,
            Status::Failed | Status::TimedOut | Status::Running | Status::WaitingForInput => NO_EXIT_CODE,
        };
        let content = match &outcome.error {
            Some(error) if error.code == Code::NothingRunning => {
                format!("ERROR: No previous running command to wait for or to type into.\n{notice}")
            }
            Some(error) if outcome.status == Status::Failed => format!("ERROR: {}\n{notice}", error.message),
            _ => {
                let screen = screen_text(&outcome.output);
                let screen = if self.args.hidden { screen } else { cut_as_the_client_would(screen) };
                format!("{notice}{}{screen}", wording::failure_and_remarks(outcome))
            }
        };
        let continues = outcome.status == Status::Running && (busy || self.line.is_empty());
        let facts = outcome.shell.as_ref();
        let metadata = Box::new(Prompt {
            exit_code,
            pid: facts.and_then(|facts| facts.last_job).unwrap_or(-1),
            username: facts.map(|facts| facts.user.clone()),
            hostname: facts.map(|facts| facts.hostname.clone()),
            working_dir: outcome.cwd.clone(),
            py_interpreter_path: facts.and_then(|facts| facts.python.clone()),
            prefix: if continues { "[Below is the output of the previous command.]\n" } else { "" },
            suffix: self.ending(outcome, exit_code, busy).map(|ending| format!("\n[{ending}]")).unwrap_or_default(),
        });
        let extras = Extras::Run { command: self.line.clone(), hidden: self.args.hidden, metadata };
        let message = format!("The command has exit code {exit_code}.");
        Observed::new(extras, content.trim_end().into(), message).with_exit_code(Some(exit_code))
    }

    /// Harnesses search for these words, so they are the protocol's and not ours.
    fn ending(&self, outcome: &Observation, exit_code: i32, busy: bool) -> Option<String> {
        let timeout = self.wait.timeout.unwrap_or_default();
        let quiet = self.wait.idle_timeout.unwrap_or_default();
        Some(match outcome.status {
            Status::Failed => return None,
            _ if busy => {
                format!("Your command is NOT executed, because the previous one is still running. {STILL_RUNNING}")
            }
            Status::Completed => {
                let key = self.key().map(|key| format!(" CTRL+{} was sent.", char::from(key))).unwrap_or_default();
                format!("The command completed with exit code {exit_code}.{key}")
            }
            Status::Interrupted => {
                format!("The command was cut off with exit code {exit_code}, and was not run again.")
            }
            Status::TimedOut => format!("The command timed out after {timeout:?} seconds, and was stopped."),
            _ if outcome.idle => format!("The command has no new output after {quiet} seconds. {STILL_RUNNING}"),
            Status::Running | Status::WaitingForInput => {
                format!("The command timed out after {timeout:?} seconds, and is still running. {STILL_RUNNING}")
            }
        })
    }
}

fn screen_text(output: &str) -> String {
    output.trim().lines().map(str::trim_end).collect::<Vec<_>>().join("\n")
}

/// The protocol counts characters, and has a marker of its own.
fn cut_as_the_client_would(text: String) -> String {
    let head = text.char_indices().nth(CONTENT_CHARS / 2).map(|(at, _)| at);
    let tail = text.char_indices().nth_back(CONTENT_CHARS / 2 - 1).map(|(at, _)| at);
    match head.zip(tail).filter(|(head, tail)| head < tail) {
        Some((head, tail)) => {
            format!("{}\n[... Observation truncated due to length ...]\n{}", &text[..head], &text[tail..])
        }
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_past_the_limit_is_cut_and_by_characters() {
        assert_eq!(cut_as_the_client_would("é".repeat(30_000)), "é".repeat(30_000));
        let half = "é".repeat(15_000);
        assert_eq!(
            cut_as_the_client_would(format!("{half}x{half}")),
            format!("{half}\n[... Observation truncated due to length ...]\n{half}")
        );
    }
}
