//! `task_tracker`: the model's own list of tasks. The latest answer in the log is the list.

use lifeboat_protocol::agent::Answer;
use lifeboat_provider::Tool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Consequence,
    context::{CallContext, answer, details_of},
    schema,
};

const DESCRIPTION: &str = "\
Keep a plan for work that has several parts. `plan` replaces the whole list with `task_list`; `view` shows it. Keep \
one task in progress at a time, and mark each done as soon as it is.";

// They are also the answer's details, with the list as it then is.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    #[serde(default)]
    #[schemars(!default)]
    command: Command,
    #[serde(default)]
    task_list: Vec<Task>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Command {
    #[default]
    View,
    Plan,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Task {
    title: String,
    #[serde(default)]
    notes: String,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    #[default]
    Todo,
    InProgress,
    Done,
}

pub fn definition() -> Tool {
    schema::definition::<Arguments>("task_tracker", DESCRIPTION)
}

pub fn perform(context: &CallContext<'_>, mut call: Arguments) -> Answer {
    if let Command::View = call.command {
        call.task_list = context.recalled.tasks.to_vec();
    }
    let lines: String = (1..).zip(&call.task_list).map(|(number, task)| task.line(number)).collect();
    answer(context.shortened(if lines.is_empty() { "The list is empty." } else { &lines }), &call)
}

pub fn consequence(answer: &Answer) -> Consequence {
    details_of(answer).map_or(Consequence::None, |call: Arguments| Consequence::Planned(call.task_list))
}

impl Task {
    fn line(&self, number: u32) -> String {
        let status = match self.status {
            Status::Todo => "todo",
            Status::InProgress => "in_progress",
            Status::Done => "done",
        };
        let separator = if self.notes.is_empty() { "" } else { ": " };
        format!("{number}. [{status}] {}{separator}{}\n", self.title, self.notes)
    }
}
