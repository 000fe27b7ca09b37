//! `invoke_skill`: hands the model a skill that the system prompt only lists.

use lifeboat_protocol::agent::Answer;
use lifeboat_provider::Tool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Consequence,
    context::{CallContext, answer, details_of},
    schema,
};
use crate::prompt::guidance;

const DESCRIPTION: &str = "Load the instructions of a skill that the system prompt lists.";

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    name: String,
}

/// Stored with the answer.
#[derive(Serialize, Deserialize)]
struct Details {
    skill_name: String,
}

pub fn definition() -> Tool {
    schema::definition::<Arguments>("invoke_skill", DESCRIPTION)
}

pub fn perform(context: &CallContext<'_>, Arguments { name }: Arguments) -> Answer {
    let mut skills = context.spec.skills.iter().chain(&context.recalled.briefing.skills);
    let skill = skills.find(|skill| skill.name == name && skill.is_invocable);
    let text = skill.map_or_else(|| format!("There is no skill `{name}` to load."), guidance);
    Answer { is_error: skill.is_none(), ..answer(text, &Details { skill_name: name }) }
}

pub fn consequence(answer: &Answer) -> Consequence {
    match details_of(answer) {
        Some(Details { skill_name }) if !answer.is_error => Consequence::SkillLoaded(skill_name),
        _ => Consequence::None,
    }
}
