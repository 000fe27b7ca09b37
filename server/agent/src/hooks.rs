//! A caller's commands that run in the sandbox around an agent's steps, and may refuse them.
//!
//! A hook's action takes its id from what it runs for, and its event is stored with the step that it decides. So after
//! any crash it has run once, and is logged once.

use std::collections::BTreeMap;

use lifeboat_core::{actions::Call, idempotency};
use lifeboat_protocol::{
    Action, Observation, Result, Status,
    action::{Exec, Replay},
    agent::{HookPoint, HookRun, Place},
    event::EventBody,
};
use regex::Regex;
use serde_json::{Value, json};

use crate::Agent;

/// Of each of a hook's two streams.
const OUTPUT_BYTES: usize = 32 * 1024;
const REFUSING_EXIT_CODE: i32 = 2;

#[derive(Default)]
pub struct Hooks {
    pub all: Vec<Hook>,
    /// Of the variables that a hook gets.
    pub variable_prefix: &'static str,
}

pub struct Hook {
    pub point: HookPoint,
    /// The names of the tools that it is for; all if absent.
    pub tools: Option<Regex>,
    pub command: String,
    pub seconds: f64,
    /// It is not waited for, so it can refuse nothing.
    pub is_async: bool,
}

/// What hooks run for.
#[derive(Clone)]
pub(crate) struct Occasion<'a> {
    pub point: HookPoint,
    pub about: Option<Place>,
    /// The latest rewind. What comes again after it is a new occasion.
    pub since_rewind: u64,
    pub tool_name: Option<&'a str>,
    /// More fields for a hook's input.
    pub facts: Value,
}

impl Hooks {
    pub(crate) fn has(&self, point: HookPoint) -> bool {
        self.all.iter().any(|hook| hook.point == point)
    }

    /// In order, until one refuses.
    pub(crate) async fn run(&self, agent: &Agent, occasion: Occasion<'_>) -> Result<Vec<HookRun>> {
        let is_for_it = |hook: &Hook| {
            let tool = hook.tools.as_ref().zip(occasion.tool_name);
            hook.point == occasion.point && tool.is_none_or(|(tools, name)| tools.is_match(name))
        };
        let mut runs = Vec::new();
        for (index, hook) in self.all.iter().enumerate() {
            if !is_for_it(hook) || runs.iter().any(|run: &HookRun| run.blocks) {
                continue;
            }
            let key = ("hook", agent.conversation.id, occasion.about, occasion.since_rewind, index);
            let mut watch = agent.core.actions.start(Call {
                target: agent.core.runtimes.target_of(agent.conversation.clone())?,
                action: self.action(agent, hook, &occasion),
                request_key: Some(idempotency::request_key(&key, &())),
                unseen: true,
            })?;
            let mut run = HookRun {
                point: occasion.point,
                about: occasion.about,
                tool_name: occasion.tool_name.map(str::to_owned),
                command: hook.command.clone(),
                exit_code: None,
                stdout: String::new(),
                stderr: String::new(),
                blocks: false,
                reason: None,
                context: None,
                error: None,
            };
            agent
                .core
                .secrets
                .output_masker(agent.conversation.runtime_id, Some(agent.conversation.id))
                .mask(&mut run.command);
            if hook.is_async {
                watch.accepted().await?;
            } else {
                read_verdict(&mut run, hook, &*watch.outcome().await?);
            }
            runs.push(run);
        }
        Ok(runs)
    }

    fn action(&self, agent: &Agent, hook: &Hook, occasion: &Occasion) -> Action {
        let working_dir = agent.working_dir();
        let mut input = json!({
            "event_type": occasion.point,
            "tool_name": occasion.tool_name,
            "tool_input": null,
            "tool_response": null,
            "message": null,
            "session_id": agent.conversation.id,
            "working_dir": working_dir,
            "metadata": {},
        });
        occasion.facts.as_object().into_iter().flatten().for_each(|(name, fact)| input[name] = fact.clone());
        let variables = [
            ("PROJECT_DIR", "working_dir"),
            ("SESSION_ID", "session_id"),
            ("EVENT_TYPE", "event_type"),
            ("TOOL_NAME", "tool_name"),
        ];
        let variable = |(name, field): (&str, &str)| {
            Some((format!("{}{name}", self.variable_prefix), input[field].as_str()?.to_owned()))
        };
        Action::Exec(Exec {
            argv: vec!["/bin/sh".into(), "-c".into(), hook.command.clone()],
            stdin: Some(input.to_string()),
            env: BTreeMap::from_iter(variables.into_iter().filter_map(variable)),
            timeout: Some(hook.seconds),
            max_output_bytes: Some(OUTPUT_BYTES),
            replay: Some(Replay::Never),
            ..Exec::default()
        })
    }
}

fn read_verdict(run: &mut HookRun, hook: &Hook, outcome: &Observation) {
    run.stdout = outcome.stdout.clone().unwrap_or_default();
    run.stderr = outcome.stderr.clone().unwrap_or_default();
    let can_refuse = !matches!(run.point, HookPoint::SessionStart | HookPoint::SessionEnd);
    if outcome.status == Status::TimedOut {
        run.error = Some(format!("it was stopped at its timeout of {} s", hook.seconds));
        return;
    }
    // A guard that the sandbox kept from answering has allowed nothing.
    if let Some(error) = &outcome.error {
        run.blocks = can_refuse;
        run.error = Some(error.message.clone());
        run.reason = Some(format!("The hook could not finish ({}). Try again.", error.message));
        return;
    }
    if outcome.truncated && run.stdout.trim_start().starts_with('{') {
        run.blocks = can_refuse;
        run.reason = Some(format!("The hook's verdict is longer than {OUTPUT_BYTES} bytes, and could not be read."));
        return;
    }
    // A script may print other lines before its verdict.
    let starts = std::iter::once(0).chain(run.stdout.match_indices("\n{").map(|(start, _)| start));
    let mut verdicts = starts.filter_map(|start| serde_json::from_str::<Value>(&run.stdout[start..]).ok());
    let said = verdicts.next().unwrap_or_default();
    let specific = &said["hookSpecificOutput"];
    let first_text = |fields: &[&Value]| fields.iter().find_map(|field| Some(field.as_str()?.to_owned()));
    let decision = first_text(&[&said["decision"], &specific["permissionDecision"]]).unwrap_or_default().to_lowercase();
    let refuses = matches!(decision.as_str(), "deny" | "block" | "ask") || said["continue"] == false;
    run.exit_code = outcome.exit_code;
    run.blocks = can_refuse && (refuses || run.exit_code == Some(REFUSING_EXIT_CODE));
    run.reason = first_text(&[&said["reason"], &specific["permissionDecisionReason"], &said["stopReason"]]);
    run.context = first_text(&[&said["additionalContext"], &specific["additionalContext"]]);
    if !run.blocks && run.exit_code != Some(0) {
        run.error = Some(format!("it ended with exit code {}: {}", run.exit_code.unwrap_or(-1), run.stderr.trim()));
    } else if !run.blocks && said.is_null() && run.stdout.trim_start().starts_with('{') {
        run.error = Some("its output is not valid JSON".to_owned());
    }
}

/// Why it refused.
pub(crate) fn refusal(run: &HookRun) -> String {
    let reasons = [run.reason.as_deref().unwrap_or_default(), &run.stderr, run.context.as_deref().unwrap_or_default()];
    reasons.into_iter().map(str::trim).find(|reason| !reason.is_empty()).unwrap_or("It gave no reason.").to_owned()
}

/// What the model is told of a hook that ran for a call which was made.
pub(crate) fn remark(run: &HookRun) -> Option<String> {
    match (&run.error, &run.context) {
        _ if run.blocks => Some(format!("A hook objects to the result: {}", refusal(run))),
        (Some(error), _) => Some(format!("A hook gave no verdict: {}", error.trim_end())),
        (None, context) => Some(format!("A hook adds: {}", context.as_ref()?)),
    }
}

impl Agent {
    /// Runs the hooks for the end of a conversation that is about to be deleted.
    pub async fn end_session(&self) -> Result<()> {
        if self.progress().last_message.is_none() {
            return Ok(());
        }
        let point = HookPoint::SessionEnd;
        let occasion = Occasion { point, about: None, since_rewind: 0, tool_name: None, facts: Value::Null };
        self.log_hooks(self.spec()?.hooks.run(self, occasion).await?).await
    }

    pub(crate) async fn log_hooks(&self, runs: Vec<HookRun>) -> Result<()> {
        if runs.is_empty() {
            return Ok(());
        }
        let mut change = self.conversation.begin().await?;
        runs.into_iter().try_for_each(|run| change.log(EventBody::Hook(run)).map(drop))?;
        change.commit().await
    }
}
