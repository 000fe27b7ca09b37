//! Turns an MCP server's answer, or its failure, into an observation. Secrets are masked before anything is cut short.

use lifeboat_protocol::{
    Action, ActionId, Code, Error, Observation, Status, limits::DEFAULT_OUTPUT_BYTES, observation::Image,
    text::head_and_tail,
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
    mask_result(&mut result, masker);
    observation.output = match action {
        Action::McpTools(_) => items(&result["tools"]).map(describe_tool).collect(),
        _ => tool_output(&result),
    };
    if is_error {
        let said = head_and_tail(observation.output.as_str(), ERROR_BYTES).text;
        observation.status = Status::Failed;
        observation.error = Some(Code::McpFailed.because(format!("the tool failed: {said}")).into());
    }
    observation.result = (result.to_string().len() <= RESULT_BYTES).then_some(result);
    let output = head_and_tail(observation.output, DEFAULT_OUTPUT_BYTES);
    observation.truncated = output.truncated || observation.result.is_none();
    observation.output = output.text;
    observation
}

pub fn of_error(id: ActionId, mut error: Error, masker: &Masker) -> Observation {
    masker.mask(&mut error.detail);
    error.detail = head_and_tail(error.detail, ERROR_BYTES).text;
    let interrupted = matches!(error.code, Code::CutOff | Code::Cancelled | Code::RuntimeDisconnected);
    Observation {
        status: if interrupted { Status::Interrupted } else { Status::Failed },
        ..Observation::failed(id, error)
    }
}

/// Leaves what a caller parses or sends back: a block's type, and a tool's name and schemas.
fn mask_result(result: &mut Value, masker: &Masker) {
    for (name, part) in result.as_object_mut().into_iter().flatten() {
        let kept: &[&str] = match name.as_str() {
            "content" => &["type", "mimeType", "data"],
            "tools" => &["name", "inputSchema", "outputSchema"],
            _ => {
                masker.mask_json(part);
                continue;
            }
        };
        let fields = part.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut).flatten();
        fields.filter(|(name, _)| !kept.contains(&name.as_str())).for_each(|(_, value)| masker.mask_json(value));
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
    let mut texts: Vec<String> = items(&result["content"]).map(text).collect();
    let structured = result.get("structuredContent").filter(|it| !it.is_null() && !is_said(it, &texts));
    texts.extend(structured.map(Value::to_string));
    texts.join("\n")
}

/// Most servers repeat it as text. Those of the Python SDK wrap a plain value, or a list, as `result`.
fn is_said(structured: &Value, texts: &[String]) -> bool {
    let is_among = |value: &Value| {
        texts
            .iter()
            .any(|text| value == text.as_str() || serde_json::from_str::<Value>(text).is_ok_and(|it| it == *value))
    };
    let wrapped = structured.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.get("result"));
    let is_listed = |list: &Value| !texts.is_empty() && list.as_array().is_some_and(|items| items.iter().all(is_among));
    is_among(structured) || wrapped.is_some_and(|value| is_among(value) || is_listed(value))
}
