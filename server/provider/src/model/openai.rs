//! One attempt on OpenAI's two protocols. genai would drop what gateways add to them: signed reasoning, a message's
//! phase, and the header that has a call's cost.

use futures::{StreamExt, TryStreamExt};
use genai::chat::{ChatMessage, ChatOptions, ChatRequest, ChatRole, ContentPart};
use reqwest::{Response, header::CONTENT_TYPE};
use serde_json::{Value, json};

use super::{
    catalog::{Route, Wire},
    fault::{Fault, MAX_REPLY_BYTES, before_idle},
    llm::Llm,
    message::Delta,
    reply::PartialReply,
};
use crate::classify;

pub(super) fn body(route: &Route, request: ChatRequest, options: ChatOptions, stream: bool) -> Value {
    let mut body = json!({"model": route.name, "stream": stream});
    let messages = request.messages.into_iter();
    if route.wire == Wire::Responses {
        body["store"] = false.into();
        body["input"] = messages.flat_map(input_items).collect();
    } else {
        body["messages"] = messages.flat_map(chat_messages).collect();
        // Mistral refuses the option, and counts a stream's tokens without it.
        if stream && route.provider != "mistral" {
            body["stream_options"] = json!({"include_usage": true});
        }
    }
    if let (Value::Object(body), Some(Value::Object(more))) = (&mut body, options.extra_body) {
        body.extend(more);
    }
    body
}

/// One text, unless there are images.
fn content(message: ChatMessage, text: fn(String) -> Value, image: fn(String) -> Value) -> Value {
    if message.content.is_text_only() {
        return message.content.joined_texts().unwrap_or_default().into();
    }
    let part = |part| match part {
        ContentPart::Text(words) => Some(text(words)),
        ContentPart::Binary(picture) => Some(image(picture.into_url())),
        _ => None,
    };
    message.content.into_iter().filter_map(part).collect()
}

fn role(message: &ChatMessage) -> &'static str {
    if matches!(message.role, ChatRole::System) { "system" } else { "user" }
}

fn chat_messages(message: ChatMessage) -> Vec<Value> {
    if matches!(message.role, ChatRole::System | ChatRole::User) {
        let text = |text| json!({"type": "text", "text": text});
        let image = |url| json!({"type": "image_url", "image_url": {"url": url}});
        return vec![json!({"role": role(&message), "content": content(message, text, image)})];
    }
    let mut said = json!({"role": "assistant", "content": message.content.joined_texts().unwrap_or_default()});
    let mut results = Vec::new();
    for part in message.content {
        let (field, item) = match part {
            ContentPart::ToolCall(call) => {
                let function = json!({"name": call.fn_name, "arguments": call.fn_arguments.to_string()});
                ("tool_calls", json!({"type": "function", "id": call.call_id, "function": function}))
            }
            // Each goes back in the field that it came in.
            ContentPart::Custom(block) => match block.typ() {
                Some("thinking" | "redacted_thinking") => ("thinking_blocks", block.data),
                Some("reasoning") => ("reasoning_items", block.data),
                _ => ("reasoning_details", block.data),
            },
            ContentPart::ReasoningContent(reasoning) => {
                said["reasoning_content"] = reasoning.into();
                continue;
            }
            ContentPart::ToolResponse(result) => {
                results.push(json!({"role": "tool", "content": result.content, "tool_call_id": result.call_id}));
                continue;
            }
            _ => continue,
        };
        match &mut said[field] {
            Value::Array(items) => items.push(item),
            absent => *absent = json!([item]),
        }
    }
    if results.is_empty() { vec![said] } else { results }
}

fn input_items(message: ChatMessage) -> Vec<Value> {
    if matches!(message.role, ChatRole::System | ChatRole::User) {
        let text = |text| json!({"type": "input_text", "text": text});
        let image = |url| json!({"type": "input_image", "detail": "auto", "image_url": url});
        return vec![json!({"role": role(&message), "content": content(message, text, image)})];
    }
    let phase = message.content.iter().find_map(|part| match part {
        ContentPart::Custom(custom) => custom.data.get("phase").cloned(),
        _ => None,
    });
    let item = |part| match part {
        ContentPart::ThoughtSignature(blob) => {
            Some(json!({"type": "reasoning", "encrypted_content": blob, "summary": []}))
        }
        ContentPart::Text(text) => {
            let mut said =
                json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]});
            phase.iter().for_each(|phase| said["phase"] = phase.clone());
            Some(said)
        }
        ContentPart::ToolCall(call) => {
            let arguments = call.fn_arguments.to_string();
            Some(
                json!({"type": "function_call", "call_id": call.call_id, "name": call.fn_name, "arguments": arguments}),
            )
        }
        ContentPart::ToolResponse(result) => {
            Some(json!({"type": "function_call_output", "call_id": result.call_id, "output": result.content}))
        }
        _ => None,
    };
    message.content.into_iter().filter_map(item).collect()
}

/// `None` for a stream without any event.
pub(super) async fn post(
    pool: &reqwest::Client,
    llm: &Llm,
    route: &Route<'_>,
    body: Value,
    on_delta: &mut (impl FnMut(Delta) + Send),
) -> Result<Option<PartialReply>, Fault> {
    let is_streamed = body["stream"] == true;
    let idle_seconds = llm.stream_idle_timeout.filter(|_| is_streamed);
    let request =
        route.headers.iter().fold(pool.post(route.url(is_streamed)), |it, (name, value)| it.header(name, value));
    let sending = request.json(&body).send();
    drop(body);
    let response = before_idle(idle_seconds, sending).await??;
    let status = response.status();
    let headers = response.headers().clone();
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let mut partial = PartialReply::default();
    // A stream's head is sent before its cost is known.
    let cost = header("x-litellm-response-cost").and_then(|cost| cost.trim().parse().ok());
    partial.cost = cost.filter(|cost: &f64| cost.is_finite() && *cost > 0.0);
    let is_json = header(CONTENT_TYPE.as_str()).is_some_and(|kind| kind.starts_with("application/json"));
    if status.is_success() && is_streamed && !is_json {
        return read_events(response, idle_seconds, route.wire, partial, on_delta).await;
    }
    let body = before_idle(idle_seconds, whole_body(response)).await??;
    let document = serde_json::from_str(&body).unwrap_or_default();
    partial.read(route.wire, &document, &mut |_| {});
    if status.is_success() && partial.answered && classify::error_in(&document).is_none() {
        return Ok(Some(partial));
    }
    Err(Fault::Reply { status: status.as_u16(), headers, body })
}

async fn whole_body(mut response: Response) -> Result<String, Fault> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > MAX_REPLY_BYTES {
            return Err(Fault::too_long());
        }
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

async fn read_events(
    response: Response,
    idle_seconds: Option<f64>,
    wire: Wire,
    mut partial: PartialReply,
    on_delta: &mut (impl FnMut(Delta) + Send),
) -> Result<Option<PartialReply>, Fault> {
    let mut bytes = 0;
    let bounded =
        response.bytes_stream().map_err(|error| std::io::Error::other(error.without_url())).map(move |chunk| {
            bytes += chunk.as_ref().map_or(0, |chunk| chunk.len());
            if bytes > MAX_REPLY_BYTES { Err(std::io::Error::other("it is too long")) } else { chunk }
        });
    // Some servers leave out the blank line after their last event.
    let closed = bounded.chain(futures::stream::iter([Ok("\n\n".into())]));
    let mut events = std::pin::pin!(sse_stream::SseStream::from_bytes_stream(closed));
    let mut has_event = false;
    while let Some(event) = before_idle(idle_seconds, events.next()).await? {
        let data = match event {
            Ok(event) => event.data.unwrap_or_default(),
            Err(sse_stream::Error::Body(error)) => return Err(Fault::Dropped(format!("the stream broke: {error}"))),
            Err(_) => break,
        };
        if data.trim() == "[DONE]" && partial.answered {
            return Ok(Some(partial));
        }
        let Ok(document) = serde_json::from_str(&data) else { continue };
        if classify::error_in(&document).is_some() {
            return Err(Fault::in_a_success(data));
        }
        has_event = true;
        partial.read(wire, &document, on_delta);
        if wire == Wire::Responses && partial.answered {
            break;
        }
    }
    if partial.answered && partial.stopped() {
        Ok(Some(partial))
    } else if has_event {
        Err(Fault::ended_early())
    } else {
        Ok(None)
    }
}
