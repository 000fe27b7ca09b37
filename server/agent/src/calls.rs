//! Gives each call of a reply its one result: by making it between its hooks, or by saying why it was not made.

use futures::{StreamExt, stream::FuturesOrdered};
use lifeboat_core::wording;
use lifeboat_protocol::{
    Code, Error, Result,
    agent::{HookPoint, HookRun, ToolKind, ToolOutcome},
    error::Audience,
    event::EventBody,
};
use serde_json::{Value, json};

use crate::{
    Agent,
    history::{History, PendingCall},
    hooks::{self, Occasion},
    run::log_failure,
    spec::Spec,
    tools::{self, CallContext, Consequence, Recalled},
};

/// A call's outcome, and the hooks that ran before and after it.
struct Made {
    before: Vec<HookRun>,
    outcome: ToolOutcome,
    after: Vec<HookRun>,
}

/// Side by side, with their results logged in order. One that stays open leaves those after it open too: their actions
/// go on, and are found again.
pub async fn make(agent: &Agent, spec: &Spec, history: &History, calls: &[PendingCall]) -> Result<()> {
    let mut made: FuturesOrdered<_> = calls.iter().map(|call| make_one(agent, spec, history, call)).collect();
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    // Apart from the logging, since a call that is not polled may hold its turn to write.
    let making = async {
        while let Some(made) = made.next().await {
            let _ = sender.send(made);
        }
        std::future::pending().await
    };
    let logging = async {
        for call in calls {
            let next = tokio::select! {
                biased;
                () = agent.interrupted() => return Ok(()),
                next = receiver.recv() => next,
            };
            match next.transpose().map(Option::flatten) {
                Ok(Some(made)) => log(agent, call, made).await?,
                Ok(None) => return Ok(()),
                Err(error) => return log_error(agent, call, error).await,
            }
        }
        Ok(())
    };
    tokio::select! { biased; logged = logging => logged, never = making => never }
}

async fn make_one(agent: &Agent, spec: &Spec, history: &History, pending: &PendingCall) -> Result<Option<Made>> {
    let recalled = Recalled { briefing: &history.briefing, tasks: &history.tasks, overdue: history.overdue };
    let context = CallContext::new(agent, spec, recalled, pending.place)?;
    let (tool, invocation) = match tools::resolve(&history.briefing.tools, &pending.call) {
        Ok(resolved) => resolved,
        Err(error) => {
            let outcome = ToolOutcome::Failed { error: context.shortened(&error) };
            return Ok(Some(Made { before: Vec::new(), outcome, after: Vec::new() }));
        }
    };
    let mut occasion = Occasion {
        point: HookPoint::PreToolUse,
        about: Some(pending.place),
        since_rewind: history.latest_rewind,
        tool_name: Some(&pending.call.name),
        facts: if spec.hooks.all.is_empty() { Value::Null } else { json!({"tool_input": invocation}) },
    };
    let before = spec.hooks.run(agent, occasion.clone()).await?;
    if let Some(refusing) = before.iter().find(|run| run.blocks) {
        let outcome = ToolOutcome::Rejected { reason: hooks::refusal(refusing), by_hook: true };
        return Ok(Some(Made { before, outcome, after: Vec::new() }));
    }
    let Some(mut answer) = tools::perform(&context, invocation).await? else { return Ok(None) };
    let mut after = Vec::new();
    if spec.hooks.has(HookPoint::PostToolUse) {
        let mut response = json!(answer.details);
        response["content"] = json!([{"type": "text", "text": tools::words(&answer)}]);
        response["is_error"] = answer.is_error.into();
        occasion.facts["tool_response"] = response;
        after = spec.hooks.run(agent, Occasion { point: HookPoint::PostToolUse, ..occasion }).await?;
    }
    let remarks = wording::bracketed(before.iter().chain(&after).filter_map(hooks::remark));
    answer.epilogue = wording::followed_by(&answer.epilogue, &remarks);
    Ok(Some(Made { before, outcome: ToolOutcome::Answered { tool: tool.clone(), answer }, after }))
}

async fn log(agent: &Agent, call: &PendingCall, Made { before, outcome, after }: Made) -> Result<()> {
    let mut change = agent.conversation.begin().await?;
    if let ToolOutcome::Answered { tool, answer } = &outcome
        && let Consequence::SkillLoaded(name) = tools::consequence(tool, answer)
        && !change.progress().invoked_skills.contains(&name)
    {
        change.progress().invoked_skills.push(name);
    }
    // A rewind or a fork to the result then has all of them.
    for run in before.into_iter().chain(after) {
        change.log(EventBody::Hook(run))?;
    }
    change.log(call.result(outcome))?;
    change.commit().await
}

async fn log_error(agent: &Agent, call: &PendingCall, error: Error) -> Result<()> {
    let fatal = error.code.meaning().audience == Audience::Person;
    let words = match error.code {
        // The action is still pending, or was never accepted. The next run finds out which.
        Code::EngineUnavailable | Code::StoreFailed | Code::ShuttingDown | Code::NotFound => return Err(error),
        _ if fatal => "The call was cut short. Check what it had done before you repeat it.".to_owned(),
        _ => format!("The call could not be made: {error}"),
    };
    let mut reader = crate::reader::HistoryReader::new(&agent.conversation);
    reader.catch_up(agent.conversation.snapshot().last_seq).await?;
    let mut change = agent.conversation.begin().await?;
    reader.catch_up(change.last_seq()).await?;
    change.log(call.result(ToolOutcome::Failed { error: words }))?;
    if fatal {
        log_failure(&mut change, &error, reader.history.latest_error)?;
    }
    change.commit().await
}

pub async fn has_begun(agent: &Agent, call: &PendingCall) -> Result<bool> {
    match call.tool {
        Some(ToolKind::Task) => Ok(agent.child_with_task(call.place).await?.is_some()),
        _ => tools::has_begun(agent, call.place).await,
    }
}

/// After a pause, pauses the sub-agents at work and sees through a call that has begun. Begins none.
pub async fn finish_pausing(agent: &Agent, spec: &Spec, history: &History) -> Result<()> {
    for call in history.pending.iter().filter(|call| call.tool == Some(ToolKind::Task)) {
        if let Some(child) = agent.child_with_task(call.place).await? {
            child.pause().await?;
        }
    }
    if let Some(call) = history.pending.front().filter(|call| call.tool != Some(ToolKind::Task))
        && has_begun(agent, call).await?
    {
        return make(agent, spec, history, std::slice::from_ref(call)).await;
    }
    let mut change = agent.conversation.begin().await?;
    change.progress().pausing = false;
    change.commit().await
}

/// Gives every open call its result, after an interrupt.
pub async fn finish_interrupting(agent: &Agent, history: &History) -> Result<()> {
    let mut results = Vec::new();
    for (index, call) in history.pending.iter().enumerate() {
        let child = if call.tool == Some(ToolKind::Task) { agent.child_with_task(call.place).await? } else { None };
        let error = if let Some(child) = child {
            child.interrupt().await?;
            agent.count_spending_of(&child).await?;
            let id = child.conversation.id;
            format!("The user interrupted this task. It may be partly done; to go on with it, give `resume` as {id}.")
        } else if index == 0 || has_begun(agent, call).await? {
            tools::cancel(agent, call.place).await
        } else {
            "The user interrupted the run, so this call was not made.".to_owned()
        };
        results.push(call.result(ToolOutcome::Failed { error }));
    }
    let mut change = agent.conversation.begin().await?;
    results.into_iter().try_for_each(|result| change.log(result).map(drop))?;
    change.progress().interrupted = false;
    change.commit().await
}
