//! An outcome as a tool's result. Everything is in the text, as that is all that many clients show their model.

use std::sync::Arc;

use lifeboat_protocol::{Code, Observation, Result, Status};
use rmcp::model::{CallToolResult, ContentBlock};

const LEFT_RUNNING: &str = "Wait for it with `poll`, type into it with `input`, or stop it with `interrupt`.";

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
    let mut text = observation.notice() + &observation.output;
    for remark in remarks(observation) {
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text += &format!("[{remark}]");
    }
    if text.is_empty() { "[Done, with no output.]".to_owned() } else { text }
}

fn remarks(observation: &Observation) -> impl Iterator<Item = String> {
    let Observation { status, exit_code, error, jobs, log_path, next_offset, notes, .. } = observation;
    let ending = match (status, error) {
        (_, Some(error)) => Some(format!("{} Details: {}", error.code.meaning().message, error.message)),
        (Status::Running, _) if jobs.is_some() => Some("The job is still running.".to_owned()),
        (Status::Running, _) => Some(format!("The command is still running. {LEFT_RUNNING}")),
        (Status::WaitingForInput, _) => Some(format!("The command is waiting for input. {LEFT_RUNNING}")),
        (Status::TimedOut, _) => Some("It was stopped at its timeout.".to_owned()),
        (Status::Completed | Status::Failed | Status::Interrupted, _) => {
            exit_code.map(|code| format!("Exit code {code}."))
        }
    };
    let memory = observation.oom_killed.then(|| "A process was killed because the sandbox ran out of memory.".into());
    let cut = observation.truncated.then(|| match log_path {
        Some(path) if next_offset.is_none() => format!("Some output is left out. All of it is in {path}."),
        _ => "Some output is left out.".to_owned(),
    });
    let more = next_offset.map(|offset| format!("The job's output goes on at offset {offset}."));
    notes.iter().cloned().chain(memory).chain(cut).chain(more).chain(ending)
}
