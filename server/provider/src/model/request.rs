//! Turns a history into genai's request. Whatever a model once said, the result is one that its provider accepts.

use genai::chat::{
    self, Binary, CacheControl, ChatMessage, ChatRequest, ChatRole, ContentPart, MessageContent, ToolResponse,
};
use serde_json::{Value, json};

use super::{
    catalog::{Route, Wire},
    llm::Llm,
    message::{Assistant, Content, Message, Tool, ToolCall},
    text_tools, tools,
};

/// Gemini's stand-in for the signature of a call that another model made.
const UNSIGNED: &str = "skip_thought_signature_validator";
/// The strictest provider's limit on a tool's name.
const MAX_NAME_CHARS: usize = 64;
/// Models that need their plain reasoning back in order to go on after a tool call.
const WANT_REASONING_BACK: [&str; 5] = ["deepseek", "kimi", "glm", "minimax", "mimo"];

pub(super) fn build(llm: &Llm, route: &Route, history: &[Message], tools: &[Tool]) -> ChatRequest {
    let family = llm.family();
    let builder = Builder {
        llm,
        wire: route.wire,
        wants_signatures: route.wire == Wire::Gemini
            && family.starts_with("gemini-")
            && !["gemini-1", "gemini-2"].iter().any(|older| family.starts_with(older)),
        reasoning_back: route.wire == Wire::Chat
            && !matches!(route.provider, "groq" | "cerebras")
            && WANT_REASONING_BACK.iter().any(|name| family.contains(name)),
    };
    let mut messages = Vec::with_capacity(history.len() + 1);
    // The results of one reply go together: nothing may stand between them, not even their images.
    for run in history.chunk_by(|a, b| matches!((a, b), (Message::Tool { .. }, Message::Tool { .. }))) {
        let mut push = |role, parts: Vec<ContentPart>| {
            if !parts.is_empty() {
                messages.push(ChatMessage { role, content: MessageContent::from_parts(parts), options: None });
            }
        };
        match run {
            [Message::System { text }] => push(ChatRole::System, text_part(text).into_iter().collect()),
            [Message::User { content }] => {
                push(ChatRole::User, content.iter().filter_map(|c| builder.part(c)).collect())
            }
            [Message::Assistant(said)] => push(ChatRole::Assistant, builder.assistant(said)),
            results => {
                let (responses, others) = builder.results(results);
                push(ChatRole::Tool, responses);
                push(ChatRole::User, others);
            }
        }
    }
    if !llm.native_tool_calling && !tools.is_empty() {
        let instructions = text_tools::instructions(tools);
        match messages.first_mut().filter(|first| matches!(first.role, ChatRole::System)) {
            Some(system) => system.content.push(instructions),
            None => messages.insert(0, ChatMessage::system(instructions)),
        }
    }
    if matches!(route.wire, Wire::Anthropic | Wire::Bedrock) && llm.caching_prompt {
        // One mark serves every conversation with these tools and this prompt; the other, this one's next step.
        let system = messages.iter().rposition(|message| matches!(message.role, ChatRole::System));
        let last = messages.iter().rposition(|message| matches!(message.role, ChatRole::User | ChatRole::Tool));
        for index in system.into_iter().chain(last) {
            messages[index].options = Some(CacheControl::Ephemeral.into());
        }
    }
    let declares = route.has_closed_body() && llm.native_tool_calling && !tools.is_empty();
    ChatRequest {
        tools: declares.then(|| tools.iter().map(tools::for_library).collect()),
        ..ChatRequest::new(messages)
    }
}

struct Builder<'a> {
    llm: &'a Llm,
    wire: Wire,
    wants_signatures: bool,
    reasoning_back: bool,
}

impl Builder<'_> {
    fn part(&self, content: &Content) -> Option<ContentPart> {
        let url = match content {
            Content::Text(text) => return text_part(text),
            Content::Image(_) if self.llm.disable_vision == Some(true) => return text_part("[An image was left out.]"),
            Content::Image(url) => url,
        };
        Some(match url.strip_prefix("data:").and_then(|data| data.split_once(";base64,")) {
            Some((media_type, data)) => Binary::from_base64(media_type, data, None).into(),
            None if self.wire == Wire::Bedrock => return text_part(&format!("[An image is at {url}]")),
            // genai would drop it.
            None if self.wire == Wire::Anthropic => {
                ContentPart::from_custom(json!({"type": "image", "source": {"type": "url", "url": url}}), None)
            }
            None => {
                let kind = ["png", "webp", "gif"].into_iter().find(|kind| url.ends_with(kind)).unwrap_or("jpeg");
                Binary::from_url(format!("image/{kind}"), url, None).into()
            }
        })
    }

    fn assistant(&self, said: &Assistant) -> Vec<ContentPart> {
        if !self.llm.native_tool_calling {
            return text_part(&text_tools::render(said)).into_iter().collect();
        }
        let mut parts = Vec::with_capacity(said.tool_calls.len() + 1);
        parts.extend(text_part(&said.text));
        if parts.is_empty() && said.tool_calls.is_empty() {
            return parts;
        }
        // Gemini's signature goes on the part after it, which must be the first call if there is one.
        let place = if self.wire == Wire::Gemini && !said.tool_calls.is_empty() { parts.len() } else { 0 };
        let own = said.thoughts.iter().filter(|thoughts| thoughts.model == self.llm.model);
        let mut thoughts: Vec<_> = own.flat_map(|thoughts| &thoughts.blocks).flat_map(|it| self.thought(it)).collect();
        if thoughts.is_empty() && self.wants_signatures && !said.tool_calls.is_empty() {
            thoughts.push(ContentPart::ThoughtSignature(UNSIGNED.into()));
        }
        parts.splice(place..place, thoughts);
        if self.reasoning_back && !(said.reasoning.is_empty() && said.tool_calls.is_empty()) {
            // A call without any is refused, and an empty one may count as none.
            let reasoning = if said.reasoning.is_empty() { " " } else { &said.reasoning };
            parts.push(ContentPart::ReasoningContent(reasoning.to_owned()));
        }
        if let Some(phase) = said.phase.as_ref().filter(|_| self.wire == Wire::Responses) {
            parts.push(ContentPart::from_custom(json!({"phase": phase}), None));
        }
        parts.extend(said.tool_calls.iter().map(|call| self.call(call)));
        parts
    }

    fn thought(&self, block: &Value) -> Vec<ContentPart> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        match block {
            Value::String(signature) => vec![ContentPart::ThoughtSignature(signature.clone())],
            _ if self.wire == Wire::Bedrock => {
                let words = Some(text(&block["thinking"])).filter(|words| !words.is_empty());
                let signature = ContentPart::ThoughtSignature(text(&block["signature"]));
                [signature].into_iter().chain(words.map(ContentPart::ReasoningContent)).collect()
            }
            _ => vec![ContentPart::from_custom(block.clone(), None)],
        }
    }

    /// Providers refuse a history with a malformed call. Its result has told the model what was wrong.
    fn call(&self, call: &ToolCall) -> ContentPart {
        ContentPart::ToolCall(chat::ToolCall {
            call_id: self.id(&call.id),
            fn_name: if call.name.is_empty() { "unnamed".into() } else { plain(&call.name) },
            fn_arguments: Value::Object(serde_json::from_str(&call.arguments).unwrap_or_default()),
            thought_signatures: None,
        })
    }

    fn id(&self, id: &str) -> String {
        if matches!(self.wire, Wire::Anthropic | Wire::Bedrock) { plain(id) } else { id.to_owned() }
    }

    /// The tool responses, and what must follow them as a user's message.
    fn results(&self, results: &[Message]) -> (Vec<ContentPart>, Vec<ContentPart>) {
        let mut responses = Vec::new();
        let mut others = Vec::new();
        for result in results {
            let Message::Tool { call_id, content } = result else { continue };
            let texts = content.iter().filter_map(|content| match content {
                Content::Text(text) => Some(text.as_str()),
                Content::Image(_) => None,
            });
            let text = texts.collect::<Vec<_>>().join("\n");
            if self.llm.native_tool_calling {
                responses.push(ContentPart::ToolResponse(ToolResponse::new(self.id(call_id), text)));
            } else {
                others.push(ContentPart::Text(text_tools::result(&text)));
            }
            others.extend(content.iter().filter(|c| matches!(c, Content::Image(_))).filter_map(|c| self.part(c)));
        }
        (responses, others)
    }
}

/// Anthropic and Gemini refuse blank text.
fn text_part(text: &str) -> Option<ContentPart> {
    (!text.trim().is_empty()).then(|| ContentPart::Text(text.to_owned()))
}

fn plain(name: &str) -> String {
    name.chars().take(MAX_NAME_CHARS).map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect()
}
