//! `task`: hands a piece of work to a sub-agent.

use lifeboat_protocol::{Action, Result, action::Mkdir, agent::Answer};
use lifeboat_provider::Tool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    arguments::{self, Fields, require},
    context::{CallContext, answer},
    schema,
};
use crate::{
    spec::SubAgent,
    sub_agents::{Assignment, Report},
};

const DESCRIPTION: &str = "\
Hand a piece of work to a sub-agent, and get its final report. It shares your files, has a shell of its own, and knows \
nothing of this conversation, so say all that it needs and what it is to report. Tasks that follow each other in one \
reply run side by side: give those different files to change. The kinds of sub-agent:";

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    /// The whole task.
    prompt: String,
    /// Which kind.
    #[serde(default = "general_purpose")]
    #[schemars(!default)]
    subagent_type: String,
    /// A title of a few words.
    description: Option<String>,
    /// The id of an earlier task, whose sub-agent is to go on with all that it knows.
    resume: Option<String>,
}

fn general_purpose() -> String {
    "general-purpose".into()
}

pub fn definition(kinds: &[SubAgent]) -> Tool {
    let kinds: String = kinds.iter().map(|kind| format!("\n- {}: {}", kind.name, kind.description.trim())).collect();
    schema::definition::<Arguments>("task", &format!("{DESCRIPTION}{kinds}"))
}

pub fn parse(fields: Fields) -> Result<Arguments, String> {
    let call: Arguments = arguments::read(fields)?;
    require(!call.prompt.trim().is_empty(), "`prompt` is empty").map(|()| call)
}

/// The id of the earlier task that a call with these arguments takes up.
pub fn resumed_by(arguments: &str) -> Option<String> {
    let id = serde_json::from_str::<serde_json::Value>(arguments).ok()?["resume"].as_str()?.trim().to_lowercase();
    (!id.is_empty()).then_some(id)
}

/// `None` if the run has stopped while the sub-agent is not done.
pub async fn perform(context: &CallContext<'_>, call: Arguments) -> Result<Option<Answer>> {
    let assignment = Assignment {
        place: context.place,
        name: &call.subagent_type,
        title: call.description.as_deref().filter(|title| !title.trim().is_empty()),
        prompt: &call.prompt,
        resume: call.resume.as_deref().filter(|id| !id.is_empty()),
    };
    let Some(Report { id, words }) = context.agent.delegate(context.spec, assignment).await? else { return Ok(None) };
    // An action of this conversation's own, so that a rewind or a fork to here has the files as the task left them.
    let marked = context.act("end", Action::Mkdir(Mkdir { path: "/".into(), user: None })).await?;
    let status = if words.is_ok() { "completed" } else { "error" };
    let details = json!({"task_id": id.map(|id| id.to_string()).unwrap_or_default(), "subagent": call.subagent_type, "status": status});
    let (Ok(text) | Err(text)) = &words;
    Ok(Some(Answer {
        notice: marked.notice(),
        epilogue: id.map(|id| format!("[The task's id is {id}.]\n")).unwrap_or_default(),
        is_error: words.is_err(),
        ..answer(context.shortened(text), &details)
    }))
}
