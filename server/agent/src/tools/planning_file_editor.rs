//! `planning_file_editor`: the editor, for an agent that may change only its plan.

use std::path::Path;

use lifeboat_core::editor::Command;
use lifeboat_protocol::{Result, agent::Answer};
use lifeboat_provider::Tool;
use serde_json::json;

use super::{
    context::{CallContext, answer},
    file_editor::{self, Arguments},
};

pub fn definition() -> Tool {
    let editor = file_editor::definition();
    let description = format!("{} You may view any file, and change only the plan's.", editor.description);
    Tool { name: "planning_file_editor".into(), description, ..editor }
}

pub async fn perform(context: &CallContext<'_>, call: Arguments) -> Result<Answer> {
    let plan = context.absolute(Some(&context.spec.plan_path));
    let path = context.absolute(Some(&call.path));
    if call.command == Command::View || Path::new(&path) == Path::new(&plan) {
        return file_editor::perform(context, call).await;
    }
    let refusal = answer(
        format!("Nothing was changed: you may change only {plan}."),
        &json!({"command": call.command, "path": path}),
    );
    Ok(Answer { is_error: true, ..refusal })
}
