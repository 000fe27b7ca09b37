//! Turns an MCP server's answer, or its failure, into an observation. Secrets are masked before anything is cut short.

use lifeboat_protocol::{
    Action, ActionId, Code, Error, Observation, Status, limits::DEFAULT_OUTPUT_BYTES, observation::Image,
};
use serde_json::Value;

use crate::secrets::Masker;

/// The whole answer as JSON, without its images. Hundreds of tools' schemas fit.
const RESULT_BYTES: usize = 2 << 20;
/// Room for a traceback.
const ERROR_BYTES: usize = 8 * 1024;

pub fn of_answer(id: ActionId, action: &Action, mut result: Value, masker: &Masker) -> Observation {
    let mut observation = Observation::new(id, Status::Completed);
    let blocks = result.get_mut("content").and_then(Value::as_array_mut).into_iter().flatten();
    observation.images = blocks.filter_map(take_image).collect();
    let is_error = result["isError"] == true;
    masker.mask_json(&mut result);
    observation.output = match action {
        Action::McpTools(_) => items(&result["tools"]).map(describe_tool).collect(),
        _ => tool_output(&result),
    };
    if is_error {
        let mut said = observation.output.clone();
        shorten(&mut said, ERROR_BYTES);
        observation.status = Status::Failed;
        observation.error = Some(Code::McpFailed.because(format!("the tool failed: {said}")).into());
    }
    observation.result = (result.to_string().len() <= RESULT_BYTES).then_some(result);
    observation.truncated = shorten(&mut observation.output, DEFAULT_OUTPUT_BYTES) || observation.result.is_none();
    observation
}

pub fn of_error(id: ActionId, mut error: Error, masker: &Masker) -> Observation {
    masker.mask(&mut error.detail);
    shorten(&mut error.detail, ERROR_BYTES);
    let interrupted = matches!(error.code, Code::CutOff | Code::Cancelled | Code::RuntimeDisconnected);
    Observation {
        status: if interrupted { Status::Interrupted } else { Status::Failed },
        ..Observation::failed(id, error)
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn take_image(block: &mut Value) -> Option<Image> {
    let media_type = block["mimeType"].as_str().filter(|_| block["type"] == "image")?.to_owned();
    let Value::String(data) = block.as_object_mut()?.shift_remove("data")? else { return None };
    Some(Image { media_type, data })
}

fn describe_tool(tool: &Value) -> String {
    let summary = tool["description"].as_str().and_then(|text| text.trim().lines().next());
    format!("{}: {}\n", tool["name"].as_str().unwrap_or_default(), summary.unwrap_or_default())
}

fn tool_output(result: &Value) -> String {
    let text = |block: &Value| match block["text"].as_str().or(block["resource"]["text"].as_str()) {
        Some(text) => text.to_owned(),
        None => {
            let facts = [&block["type"], &block["mimeType"], &block["uri"], &block["resource"]["uri"]];
            format!("[{}]", facts.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" "))
        }
    };
    let texts: Vec<String> = items(&result["content"]).map(text).collect();
    match result.get("structuredContent") {
        Some(structured) if texts.is_empty() => structured.to_string(),
        _ => texts.join("\n"),
    }
}

/// Leaves the middle out. True if there was too much.
fn shorten(text: &mut String, max_bytes: usize) -> bool {
    let too_long = text.len() > max_bytes;
    if too_long {
        let middle = text.floor_char_boundary(max_bytes / 2)..text.ceil_char_boundary(text.len() - max_bytes / 2);
        let note = format!("\n[{} bytes left out]\n", middle.len());
        text.replace_range(middle, &note);
    }
    too_long
}
