//! Gathers a reply. OpenAI's protocols are read from their JSON, because genai refuses a whole reply for one
//! malformed call and loses the arguments' own text; the others are taken from genai.

use genai::chat::{self, ContentPart, MessageContent};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    catalog::Wire,
    llm::Llm,
    message::{Assistant, Delta, Finish, Message, Reply, Thoughts, Tool, ToolCall, Usage},
    stop::{self, Stop},
    table, text_tools,
};

#[derive(Default)]
pub(super) struct PartialReply {
    id: Option<String>,
    message: Assistant,
    /// Each call's `index` in the stream.
    indexes: Vec<Option<u64>>,
    blocks: Vec<Value>,
    usage: Usage,
    /// As a gateway reports it.
    pub cost: Option<f64>,
    stop: Option<String>,
    /// Whether any document was a reply at all.
    pub answered: bool,
}

impl PartialReply {
    /// Whether the provider has said why the reply ends.
    pub fn stopped(&self) -> bool {
        self.stop.is_some()
    }

    /// Takes in a whole reply, or one event of a stream.
    pub fn read(&mut self, wire: Wire, document: &Value, on_delta: &mut impl FnMut(Delta)) {
        let whole = document.get("response").unwrap_or(document);
        let ids = [&whole["id"], &document["message"]["id"], &document["responseId"]];
        self.id = self.id.take().or_else(|| ids.into_iter().find_map(text).map(str::to_owned));
        match wire {
            Wire::Chat => self.read_chat(document, on_delta),
            Wire::Responses => self.read_response(document, on_delta),
            Wire::Bedrock => self.stop_at(document.get("stopReason")),
            Wire::Anthropic => self.stop_at(document.get("delta").unwrap_or(document).get("stop_reason")),
            Wire::Gemini => {
                let candidate = &document["candidates"][0];
                self.stop_at(candidate.get("finishReason"));
                if candidate["finishReason"] == "MALFORMED_FUNCTION_CALL" {
                    let arguments = text(&candidate["finishMessage"]).unwrap_or("Malformed function call").to_owned();
                    self.message.tool_calls.push(ToolCall { arguments, ..ToolCall::default() });
                }
            }
        }
    }

    fn stop_at(&mut self, reason: Option<&Value>) {
        self.stop = reason.and_then(text).map(str::to_owned).or(self.stop.take());
    }

    fn read_chat(&mut self, document: &Value, on_delta: &mut impl FnMut(Delta)) {
        self.read_usage(&document["x_groq"]["usage"], "prompt", "completion");
        self.read_usage(&document["usage"], "prompt", "completion");
        let choice = &document["choices"][0];
        self.stop_at(choice.get("finish_reason"));
        let piece = [&choice["delta"], &choice["message"]].into_iter().find(|piece| piece.is_object());
        let Some(piece) = piece else { return };
        self.answered = true;
        // Mistral sends its content as a list of parts.
        let parts = items(&piece["content"]);
        let thinking = parts.iter().flat_map(|part| items(&part["thinking"])).filter_map(|part| text(&part["text"]));
        for more in text(&piece["reasoning_content"]).or(text(&piece["reasoning"])).into_iter().chain(thinking) {
            self.message.reasoning.push_str(more);
            on_delta(Delta::Reasoning(more));
        }
        let texts = [&piece["content"], &piece["refusal"]].into_iter().chain(parts.iter().map(|part| &part["text"]));
        for more in texts.filter_map(text) {
            self.message.text.push_str(more);
            on_delta(Delta::Text(more));
        }
        for field in ["reasoning_details", "thinking_blocks", "reasoning_items"] {
            items(&piece[field]).iter().for_each(|detail| self.read_detail(detail));
        }
        items(&piece["tool_calls"]).iter().for_each(|call| self.read_call(call));
    }

    /// Gateways stream a block of reasoning in fragments, and want it back whole.
    fn read_detail(&mut self, detail: &Value) {
        let open = |last: &&mut Value| {
            matches!(text(&detail["type"]), Some("reasoning.text" | "thinking"))
                && (last["type"] == detail["type"] && last["index"] == detail["index"])
                && text(&last["signature"]).is_none()
        };
        match (self.blocks.last_mut().filter(open), detail.as_object()) {
            (Some(last), Some(fields)) => {
                for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                    match (&mut last[key], value) {
                        (Value::String(so_far), Value::String(more)) if key == "text" || key == "thinking" => {
                            so_far.push_str(more)
                        }
                        (field, value) => field.clone_from(value),
                    }
                }
            }
            (None, Some(_)) => self.blocks.push(detail.clone()),
            (_, None) => {}
        }
    }

    fn read_call(&mut self, piece: &Value) {
        let index = piece["index"].as_u64();
        let id = text(&piece["id"]);
        let name = text(&piece["function"]["name"]);
        let calls = &mut self.message.tool_calls;
        // Some servers give every call the same index, or none, so a name with a new id starts another.
        let known = self
            .indexes
            .iter()
            .rposition(|known| *known == index)
            .filter(|&known| name.is_none() || (index.is_some() && id.is_none_or(|id| id == calls[known].id)));
        let place = known.unwrap_or_else(|| {
            self.indexes.push(index);
            calls.push(ToolCall { id: id.unwrap_or_default().to_owned(), ..ToolCall::default() });
            calls.len() - 1
        });
        if let Some(name) = name {
            name.clone_into(&mut calls[place].name);
        }
        calls[place].arguments.push_str(&raw_arguments(&piece["function"]["arguments"]));
    }

    /// A stream of Responses repeats the whole reply in its last event.
    fn read_response(&mut self, document: &Value, on_delta: &mut impl FnMut(Delta)) {
        match (text(&document["type"]), text(&document["delta"])) {
            (Some("response.output_text.delta"), Some(more)) => on_delta(Delta::Text(more)),
            (Some("response.reasoning_summary_text.delta" | "response.reasoning_text.delta"), Some(more)) => {
                on_delta(Delta::Reasoning(more));
            }
            _ => {}
        }
        let response = document.get("response").unwrap_or(document);
        if !matches!(text(&response["status"]), Some("completed" | "incomplete")) {
            return;
        }
        self.answered = true;
        self.stop_at(response["incomplete_details"].get("reason").or(response.get("status")));
        self.read_usage(&response["usage"], "input", "output");
        for item in items(&response["output"]) {
            let string = |key: &str| text(&item[key]).unwrap_or_default().to_owned();
            let texts = |key: &str| items(&item[key]).iter().filter_map(|p| text(&p["text"]).or(text(&p["refusal"])));
            match text(&item["type"]) {
                Some("message") => {
                    let gap = if self.message.text.is_empty() { "" } else { "\n\n" };
                    self.message.text.extend([gap].into_iter().chain(texts("content")));
                    self.message.phase = text(&item["phase"]).map(str::to_owned);
                }
                Some("reasoning") => {
                    self.message.reasoning.extend(texts("summary").chain(texts("content")));
                    self.blocks.extend(text(&item["encrypted_content"]).map(Value::from));
                }
                Some("function_call") => {
                    let call = ToolCall { id: string("call_id"), name: string("name"), arguments: string("arguments") };
                    self.message.tool_calls.push(call);
                }
                _ => {}
            }
        }
    }

    fn read_usage(&mut self, usage: &Value, input: &str, output: &str) {
        let Some(prompt) = usage[format!("{input}_tokens")].as_u64() else { return };
        let details = &usage[format!("{input}_tokens_details")];
        let first = |values: &[&Value]| values.iter().find_map(|value| value.as_u64()).unwrap_or(0);
        self.usage = Usage {
            prompt,
            completion: first(&[&usage[format!("{output}_tokens")]]),
            cache_read: first(&[&details["cached_tokens"], &usage["prompt_cache_hit_tokens"], &usage["cached_tokens"]]),
            cache_write: first(&[&details["cache_write_tokens"], &usage["cache_creation_input_tokens"]]),
            reasoning: first(&[&usage[format!("{output}_tokens_details")]["reasoning_tokens"]]),
        };
        // With the user's own key for the provider, OpenRouter's `cost` is only its fee.
        let upstream = usage["cost_details"]["upstream_inference_cost"].as_f64().filter(|_| usage["is_byok"] == true);
        self.cost = usage["cost"].as_f64().map(|cost| cost + upstream.unwrap_or(0.0)).or(upstream).or(self.cost);
    }

    /// Takes in what genai made of a reply.
    pub fn take(&mut self, wire: Wire, content: MessageContent, reasoning: Option<String>, usage: chat::Usage) {
        self.answered = true;
        self.message.reasoning = reasoning.unwrap_or_default();
        let mut first_call = true;
        for part in content {
            match part {
                ContentPart::Text(text) => self.message.text.push_str(&text),
                ContentPart::ThoughtSignature(signature) if wire != Wire::Gemini => {
                    self.blocks.push(json!({"type": "thinking", "thinking": "", "signature": signature}));
                }
                ContentPart::ReasoningContent(thinking) => {
                    if let Some(Value::Object(block)) = self.blocks.last_mut() {
                        block.insert("thinking".into(), thinking.into());
                    }
                }
                ContentPart::Custom(block) if block.typ() == Some("redacted_thinking") => self.blocks.push(block.data),
                // Gemini checks one signature: the first call's, or else the last.
                ContentPart::ThoughtSignature(signature) if first_call => self.blocks = vec![signature.into()],
                ContentPart::ToolCall(call) => {
                    first_call = false;
                    // genai's stand-in for a missing id is the same in every reply.
                    let id = if call.call_id.starts_with("call#") { String::new() } else { call.call_id };
                    let arguments = raw_arguments(&call.fn_arguments);
                    self.message.tool_calls.push(ToolCall { id, name: call.fn_name, arguments });
                }
                _ => {}
            }
        }
        let count = |tokens: Option<i32>| tokens.and_then(|tokens| u64::try_from(tokens).ok()).unwrap_or(0);
        let cache = usage.prompt_tokens_details.unwrap_or_default();
        let reasoning = count(usage.completion_tokens_details.and_then(|details| details.reasoning_tokens));
        let cached = count(cache.cached_tokens) + count(cache.cache_creation_tokens);
        self.usage = Usage {
            // Bedrock counts the cached part apart.
            prompt: count(usage.prompt_tokens) + if wire == Wire::Bedrock { cached } else { 0 },
            completion: count(usage.completion_tokens).max(reasoning),
            cache_read: count(cache.cached_tokens),
            cache_write: count(cache.cache_creation_tokens),
            reasoning,
        };
    }

    /// The reason in the provider's word, and what it means.
    pub fn stop(&self) -> (&str, Stop) {
        let reason = self.stop.as_deref().unwrap_or_default();
        (reason, stop::meaning(reason))
    }

    pub fn priced(&self, llm: &Llm) -> Option<f64> {
        table::cost(llm, self.usage, self.cost)
    }

    pub fn into_reply(self, finish: Finish, llm: &Llm, history: &[Message], tools: &[Tool]) -> Reply {
        let cost = self.priced(llm);
        let Self { id, mut message, blocks, usage, .. } = self;
        if !llm.native_tool_calling && !tools.is_empty() {
            let (text, calls) = text_tools::parse(&message.text, tools);
            message.text = text;
            message.tool_calls.extend(calls);
        }
        let earlier = history.iter().flat_map(|message| match message {
            Message::Assistant(earlier) => earlier.tool_calls.as_slice(),
            _ => &[],
        });
        let mut calls: Vec<ToolCall> = Vec::new();
        for mut call in std::mem::take(&mut message.tool_calls) {
            let same = |other: &ToolCall| other.id == call.id;
            if call.id.is_empty() || earlier.clone().any(same) || calls.iter().any(same) {
                call.id = format!("call_{}", Uuid::new_v4().simple());
            }
            if call.arguments.trim().is_empty() {
                call.arguments = "{}".into();
            }
            calls.push(call);
        }
        message.tool_calls = calls;
        message.thoughts = (!blocks.is_empty()).then(|| Thoughts { model: llm.model.clone(), blocks });
        let is_preamble = message.tool_calls.is_empty() && message.phase.as_deref() == Some("commentary");
        message.finish = if is_preamble && finish == Finish::Complete { Finish::Unfinished } else { finish };
        let id = id.unwrap_or_else(|| format!("reply_{}", Uuid::new_v4().simple()));
        Reply { id, message, usage, cost, repairs: Vec::new() }
    }
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn raw_arguments(arguments: &Value) -> String {
    match arguments {
        Value::Null => String::new(),
        Value::String(raw) => raw.clone(),
        parsed => parsed.to_string(),
    }
}
