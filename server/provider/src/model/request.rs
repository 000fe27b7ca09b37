//! Turns a history into genai's request. Whatever a model once said, the result is one that its provider accepts.

use genai::chat::{
    self, Binary, CacheControl, ChatMessage, ChatOptions, ChatRequest, ChatRole, ContentPart, MessageContent,
    ReasoningEffort, ToolResponse,
};
use serde_json::{Map, Value, json};

use super::{
    catalog::{Route, Wire, is_openai_reasoner},
    llm::Llm,
    message::{Assistant, Content, Message, Tool, ToolCall},
    text_tools,
};

/// Anthropic refuses a smaller budget for thinking.
const MIN_THINKING_TOKENS: u32 = 1024;
/// The strictest provider's limit on a tool's name.
const MAX_NAME_CHARS: usize = 64;
/// Models that need their plain reasoning back in order to go on after a tool call.
const WANT_REASONING_BACK: [&str; 5] = ["deepseek", "kimi", "glm", "minimax", "mimo"];

pub(super) fn build(llm: &Llm, route: &Route, history: &[Message], tools: &[Tool]) -> ChatRequest {
    let family = llm.family();
    let builder = Builder {
        llm,
        wire: route.wire,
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
        let manual = text_tools::manual(tools);
        match messages.first_mut().filter(|first| matches!(first.role, ChatRole::System)) {
            Some(system) => system.content.push(manual),
            None => messages.insert(0, ChatMessage::system(manual)),
        }
    }
    if route.wire == Wire::Anthropic && llm.caching_prompt {
        // One mark serves every conversation with these tools and this prompt; the other, this one's next step.
        let system = messages.iter().rposition(|message| matches!(message.role, ChatRole::System));
        let last = messages.iter().rposition(|message| matches!(message.role, ChatRole::User | ChatRole::Tool));
        for index in system.into_iter().chain(last) {
            messages[index].options = Some(CacheControl::Ephemeral.into());
        }
    }
    let mut request = ChatRequest::new(messages);
    if llm.native_tool_calling && !tools.is_empty() {
        let declare = |tool: &Tool| {
            chat::Tool::new(tool.name.clone()).with_description(&tool.description).with_schema(tool.parameters.clone())
        };
        request.tools = Some(tools.iter().map(declare).collect());
    }
    request
}

struct Builder<'a> {
    llm: &'a Llm,
    wire: Wire,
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
        let thoughts = own.flat_map(|thoughts| &thoughts.blocks).map(|block| match block {
            Value::String(signature) => ContentPart::ThoughtSignature(signature.clone()),
            block => ContentPart::from_custom(block.clone(), None),
        });
        parts.splice(place..place, thoughts);
        if self.reasoning_back && !said.reasoning.is_empty() {
            parts.push(ContentPart::ReasoningContent(said.reasoning.clone()));
        }
        parts.extend(said.tool_calls.iter().map(|call| self.call(call)));
        parts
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
        if self.wire == Wire::Anthropic { plain(id) } else { id.to_owned() }
    }

    /// The tool responses, and what must follow them as a user's message.
    fn results(&self, results: &[Message]) -> (Vec<ContentPart>, Vec<ContentPart>) {
        let (mut responses, mut others) = (Vec::new(), Vec::new());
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

pub(super) fn options(llm: &Llm, route: &Route) -> ChatOptions {
    let family = llm.family();
    let effort = effort(llm, route, &family);
    let thinks = effort.as_ref().is_some_and(|effort| !matches!(effort, ReasoningEffort::Zero));
    // These refuse a request that sets the temperature.
    let samples = !(is_openai_reasoner(&family) || (thinks && family.contains("claude")));
    let mut extra = Map::new();
    let mut set = |key: &str, value: Value| _ = extra.insert(key.to_owned(), value);

    if let Some(top_k) = llm.top_k.filter(|_| samples && matches!(route.wire, Wire::Chat | Wire::Anthropic)) {
        set("top_k", json!(top_k as u64));
    }
    if llm.caching_prompt && family.contains("claude") {
        let mark = |place: (&str, Value)| json!({"location": "message", place.0: place.1});
        match route.provider {
            "openrouter" => set("cache_control", json!({"type": "ephemeral"})),
            "litellm_proxy" | "openhands" => {
                set(
                    "cache_control_injection_points",
                    json!([mark(("role", json!("system"))), mark(("index", json!(-1)))]),
                );
            }
            _ => {}
        }
    }
    if route.wire == Wire::Responses && thinks {
        let mut reasoning = json!({"effort": llm.reasoning_effort});
        if let Some(summary) = &llm.reasoning_summary {
            reasoning["summary"] = json!(summary);
        }
        set("reasoning", reasoning);
        if llm.enable_encrypted_reasoning {
            set("include", json!(["reasoning.encrypted_content"]));
        }
    }
    extra.extend(llm.litellm_extra_body.clone());

    let openai = matches!(route.wire, Wire::Chat | Wire::Responses);
    let retains = route.provider == "openai"
        && route.official
        && (family.starts_with("gpt-5") || family.starts_with("gpt-4.1"))
        && !(family.contains("mini") || family.contains("nano"))
        && llm.prompt_cache_retention.as_deref() == Some("24h");
    // Without some cache setting, genai switches off the automatic caching of newer OpenAI models.
    let cache = if retains { CacheControl::Ephemeral24h } else { CacheControl::Ephemeral5m };
    // Without some effort, genai takes one from the model's name, and would send `qwen3-max` as `qwen3`.
    let no_effort = if openai { ReasoningEffort::Budget(0) } else { ReasoningEffort::Zero };
    ChatOptions {
        temperature: llm.temperature.filter(|_| samples),
        top_p: llm.top_p.filter(|_| samples),
        seed: llm.seed.filter(|_| route.wire != Wire::Responses),
        max_tokens: llm.max_output_tokens,
        reasoning_effort: Some(effort.unwrap_or(no_effort)),
        cache_control: (openai && llm.caching_prompt).then_some(cache),
        extra_body: (!extra.is_empty()).then_some(Value::Object(extra)),
        capture_raw_body: Some(true),
        capture_usage: Some(true),
        capture_content: Some(!openai),
        capture_tool_calls: Some(!openai),
        capture_reasoning_content: Some(route.wire == Wire::Anthropic || (route.wire == Wire::Gemini && thinks)),
        ..ChatOptions::default()
    }
}

/// OpenHands asks every model for high effort by default, and those that do not reason would refuse it.
fn effort(llm: &Llm, route: &Route, family: &str) -> Option<ReasoningEffort> {
    let family = family.replace('.', "-");
    let has = |names: &[&str]| names.iter().any(|name| family.contains(name));
    let claude = has(&["claude"]) && (!has(&["claude-3"]) || has(&["claude-3-7"]));
    let reasons = is_openai_reasoner(&family)
        || has(&["gpt-oss", "gemini-2-5", "gemini-3"])
        // Other gateways want Claude's thinking back in a field that genai cannot send.
        || (claude && (route.wire == Wire::Anthropic || route.provider == "openrouter"));
    if !llm.capability_overrides.get("supports_reasoning_effort").and_then(Value::as_bool).unwrap_or(reasons) {
        return None;
    }
    let (effort, tokens) = match llm.reasoning_effort.as_deref()? {
        "none" => return Some(ReasoningEffort::Zero),
        "minimal" => (ReasoningEffort::Minimal, MIN_THINKING_TOKENS),
        "low" => (ReasoningEffort::Low, MIN_THINKING_TOKENS),
        "medium" => (ReasoningEffort::Medium, 8_000),
        "xhigh" => (ReasoningEffort::XHigh, 24_000),
        "max" => (ReasoningEffort::Max, 24_000),
        _ => (ReasoningEffort::High, 24_000),
    };
    let takes_a_budget = has(&["-3-7", "-4-0", "-4-1", "-4-20", "-4-5"]) || family.ends_with("-4");
    if route.wire != Wire::Anthropic || !takes_a_budget {
        return Some(effort);
    }
    // Thinking counts against the limit on output, and the answer needs its share.
    let limits = [llm.extended_thinking_budget, llm.max_output_tokens.map(|tokens| tokens / 2)];
    let tokens = limits.into_iter().flatten().fold(tokens, u32::min);
    (tokens >= MIN_THINKING_TOKENS).then_some(ReasoningEffort::Budget(tokens))
}
