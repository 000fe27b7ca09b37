//! `think`: a place for the model's reasoning. It does nothing.

use lifeboat_protocol::agent::Answer;
use lifeboat_provider::Tool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{context::answer, schema};

const DESCRIPTION: &str =
    "Write down your reasoning before a hard choice. It changes nothing, and tells you nothing new.";

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    thought: String,
}

pub fn definition() -> Tool {
    schema::definition::<Arguments>("think", DESCRIPTION)
}

pub fn perform() -> Answer {
    answer("Noted.".into(), &())
}
