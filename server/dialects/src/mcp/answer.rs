//! An outcome as a tool's result. Everything is in the text, as that is all that many clients show their model.

use std::sync::Arc;

use lifeboat_core::wording::{self, Controls};
use lifeboat_protocol::{Code, Observation, Result, Status};
use rmcp::model::{CallToolResult, ContentBlock};

const LEFT_RUNNING: &str = "Wait for it with `poll`, type into it with `input`, or stop it with `interrupt`.";
const CONTROLS: Controls = Controls { while_working: LEFT_RUNNING, at_a_prompt: LEFT_RUNNING };

pub fn of(outcome: Result<Arc<Observation>>) -> CallToolResult {
    let observation = match outcome {
        Ok(observation) => observation,
        Err(error) => {
            let in_doubt = matches!(error.code, Code::ShuttingDown | Code::EngineUnavailable | Code::StoreFailed);
            let advice = if in_doubt { " The call may still take effect, so check before you repeat it." } else { "" };
            return CallToolResult::error(vec![ContentBlock::text(format!("The call failed: {error}.{advice}"))]);
        }
    };
    let images = observation.images.iter().map(|image| ContentBlock::image(&image.data, &image.media_type));
    let content = std::iter::once(ContentBlock::text(text(&observation))).chain(images).collect();
    match observation.status {
        Status::Completed | Status::Running | Status::WaitingForInput => CallToolResult::success(content),
        Status::Failed | Status::TimedOut | Status::Interrupted => CallToolResult::error(content),
    }
}

fn text(observation: &Observation) -> String {
    let output = observation.notice() + &observation.output;
    match wording::afterword(observation, &CONTROLS).trim_end() {
        "" if output.is_empty() => "[Done, with no output.]".to_owned(),
        afterword => wording::followed_by(&output, afterword),
    }
}
