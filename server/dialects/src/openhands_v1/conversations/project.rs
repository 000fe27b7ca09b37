//! OpenHands' events, as a pure function of ours. Its client refuses any kind or field that it does not know, so
//! what it has no word for becomes a state update under a key of our own.
//!
//! An id is the event's place in the log, written as a UUID. So it never changes, and finding it takes no search.

use jiff::Timestamp;
use lifeboat_agent::tools::{self, TerminalDetails};
use lifeboat_protocol::{
    Code,
    agent::{Answer, HookPoint, HookRun, ModelReply, OfferedTool, Place, ToolKind, ToolOutcome, ToolResult},
    event::{Event, EventBody, Fatal},
    observation::Live,
    provider::{Assistant, Content, FailureClass},
};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use uuid::Uuid;

use super::stats::Stats;

/// One of OpenHands' events. Its `kind` says which fields it has.
#[derive(Serialize, ToSchema)]
#[schema(as = v1::Event)]
pub struct Projected {
    pub id: String,
    /// In UTC, with no zone.
    pub timestamp: String,
    #[serde(flatten)]
    #[schema(value_type = std::collections::HashMap<String, Value>)]
    pub fields: Value,
}

pub fn event_id(Place { seq, timestamp, part }: Place) -> String {
    Uuid::from_u64_pair(timestamp.as_microsecond().cast_unsigned(), seq << 16 | u64::from(part)).to_string()
}

pub fn place_of(id: &str) -> Option<Place> {
    let (micros, rest) = Uuid::try_parse(id).ok()?.as_u64_pair();
    Some(Place {
        seq: rest >> 16,
        timestamp: Timestamp::from_microsecond(micros.cast_signed()).ok()?,
        part: rest as u16,
    })
}

/// The client compares these as text, so their width is fixed.
pub fn time_text(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%S%.6f").to_string()
}

/// One of our events is any number of theirs.
pub fn project(event: Event) -> Vec<Projected> {
    let place = Place { seq: event.seq, timestamp: event.timestamp, part: 0 };
    let stamp = |(part, fields)| {
        let time = place.timestamp + std::time::Duration::from_micros(u64::from(part));
        Projected { id: event_id(Place { part, ..place }), timestamp: time_text(time), fields }
    };
    (0..).zip(bodies(place, event.body)).map(stamp).collect()
}

pub fn unlogged(fields: Value) -> Projected {
    Projected { id: Uuid::new_v4().to_string(), timestamp: time_text(Timestamp::now()), fields }
}

fn with(mut object: Value, more: Value) -> Value {
    if let (Some(object), Value::Object(more)) = (object.as_object_mut(), more) {
        object.extend(more);
    }
    object
}

pub fn update(key: &str, value: impl Serialize) -> Value {
    json!({"kind": "ConversationStateUpdateEvent", "source": "environment", "key": key, "value": value})
}

pub fn live(live: &Live) -> Option<Projected> {
    let unless_empty = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    Some(unlogged(match live {
        Live::Output { .. } => return None,
        Live::Progress { .. } => update("progress", live),
        Live::ReplyDelta { text, reasoning, .. } if text.is_empty() && reasoning.is_empty() => return None,
        Live::ReplyDelta { text, reasoning, .. } => json!({
            "kind": "StreamingDeltaEvent",
            "source": "agent",
            "content": unless_empty(text),
            "reasoning_content": unless_empty(reasoning),
        }),
    }))
}

fn bodies(place: Place, body: EventBody) -> Vec<Value> {
    vec![match body {
        EventBody::Action { .. }
        | EventBody::Observation { .. }
        | EventBody::Checkpoint { .. }
        | EventBody::EgressDenied(_) => return Vec::new(),
        EventBody::SystemPrompt(briefing) => {
            let prompt = json!({
                "kind": "SystemPromptEvent",
                "source": "agent",
                "system_prompt": text(&briefing.text),
                "tools": Value::from_iter(briefing.tools.iter().map(tool)),
            });
            let left_out = (!briefing.left_out.is_empty()).then(|| update("left_out", &briefing.left_out));
            return [prompt].into_iter().chain(left_out).collect();
        }
        EventBody::Hook(run) => hook(run),
        EventBody::Message(message) => {
            let said = json!({
                "kind": "MessageEvent",
                "source": "user",
                "llm_message": {"role": "user", "content": parts(&message.content), "thinking_blocks": []},
                "sender": message.sender,
                "activated_skills": message.skills,
                "extended_content": Value::from_iter(message.additions.iter().map(|addition| text(addition))),
            });
            return vec![said, update("last_user_message_id", event_id(place))];
        }
        EventBody::ModelReply(reply) => return replied(&reply),
        EventBody::ToolResult(result) => answered(result),
        EventBody::Condensation(condensation) => json!({
            "kind": "Condensation",
            "source": "environment",
            "forgotten_event_ids": Value::from_iter(condensation.forgotten.into_iter().map(event_id)),
            "summary": condensation.summary,
            "summary_offset": condensation.kept_before,
            "llm_response_id": condensation.response_id,
        }),
        EventBody::Usage(spend) => update("stats", Stats { totals: spend.totals, bills: None }),
        EventBody::Status { execution_status } => update("execution_status", execution_status),
        EventBody::Setting { name, value } => update(&name, value),
        EventBody::Pause => json!({"kind": "PauseEvent", "source": "user"}),
        EventBody::Interrupt => json!({"kind": "InterruptEvent", "source": "user"}),
        EventBody::Error(fatal) => failed(&fatal),
        EventBody::Recovery(_)
        | EventBody::Rewind { .. }
        | EventBody::SubAgent(_)
        | EventBody::RuntimeRecoveryScheduled(_)
        | EventBody::RuntimeRecoveryInjected(_)
        | EventBody::RuntimeRecoveryExhausted(_) => {
            let value = json!(body);
            update(value["kind"].as_str().unwrap_or_default(), &value)
        }
    }]
}

fn hook(run: HookRun) -> Value {
    let about = run.about.map(event_id);
    json!({
        "kind": "HookExecutionEvent",
        "source": "hook",
        "hook_event_type": run.point,
        "hook_command": run.command,
        "action_id": about.as_ref().filter(|_| run.tool_name.is_some()),
        "message_id": about.as_ref().filter(|_| run.point == HookPoint::UserPromptSubmit),
        "tool_name": run.tool_name,
        "success": run.error.is_none() && run.exit_code.unwrap_or(0) == 0,
        "blocked": run.blocks,
        "exit_code": run.exit_code.unwrap_or(if run.error.is_some() { -1 } else { 0 }),
        "stdout": run.stdout,
        "stderr": run.stderr,
        "reason": run.reason,
        "additional_context": run.context,
        "error": run.error,
    })
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text, "cache_prompt": false})
}

fn texts(words: &str) -> Value {
    Value::from_iter(Some(words).filter(|words| !words.is_empty()).map(text))
}

fn parts(content: &[Content]) -> Value {
    let part = |part: &Content| match part {
        Content::Text(words) => text(words),
        Content::Image(url) => json!({"type": "image", "image_urls": [url], "cache_prompt": false}),
    };
    content.iter().map(part).collect()
}

/// The client's classes for a tool are named after this.
fn stem(kind: &ToolKind) -> String {
    match kind {
        ToolKind::Mcp { .. } => "MCPTool".into(),
        ToolKind::Client { .. } => "ClientTool".into(),
        ToolKind::Browser(tool) => format!("Browser{tool:?}"),
        // Our variants have the client's names.
        _ => format!("{kind:?}"),
    }
}

fn observation_class(kind: &ToolKind) -> String {
    match kind {
        ToolKind::Browser(_) => "BrowserObservation".into(),
        _ => format!("{}Observation", stem(kind)),
    }
}

fn action_class(kind: &ToolKind, name: &str) -> String {
    match kind {
        ToolKind::Client { .. } => format!("ClientAction_{name}"),
        _ => format!("{}Action", stem(kind)),
    }
}

fn tool(OfferedTool { kind, definition }: &OfferedTool) -> Value {
    let name = &definition.name;
    let schema = &definition.parameters;
    let own = match kind {
        ToolKind::Mcp { .. } => json!({
            "kind": "MCPToolDefinition",
            "mcp_tool": {"name": name, "description": definition.description, "inputSchema": schema},
        }),
        ToolKind::Client { .. } => json!({"kind": "ClientTool", "client_tool_name": name, "input_schema": schema}),
        _ => json!({"kind": format!("{}Tool", stem(kind))}),
    };
    let common = json!({
        "title": name,
        "description": definition.description,
        "action_type": action_class(kind, name),
        "observation_type": observation_class(kind),
    });
    with(own, common)
}

fn reasoning(message: &Assistant) -> Value {
    let blocks = message.thoughts.iter().flat_map(|thoughts| &thoughts.blocks);
    let blocks = blocks.filter(|block| matches!(block["type"].as_str(), Some("thinking" | "redacted_thinking")));
    let words = Some(&message.reasoning).filter(|words| !words.is_empty());
    json!({"reasoning_content": words, "thinking_blocks": Value::from_iter(blocks.cloned())})
}

fn replied(ModelReply { response_id, message, tools: kinds, .. }: &ModelReply) -> Vec<Value> {
    if message.tool_calls.is_empty() {
        return vec![json!({
            "kind": "MessageEvent",
            "source": "agent",
            "llm_message": with(json!({"role": "assistant", "content": texts(&message.text)}), reasoning(message)),
            "llm_response_id": response_id,
            "activated_skills": [],
            "extended_content": [],
        })];
    }
    let calls = message.tool_calls.iter().zip(kinds).enumerate();
    let silent = Assistant::default();
    let events = calls.map(|(index, (call, kind))| {
        let action = kind.as_ref().and_then(|kind| {
            let arguments = json!(tools::parse(kind, &call.arguments).ok()?);
            Some(with(arguments, json!({"kind": action_class(kind, &call.name)})))
        });
        let said = if index == 0 { message } else { &silent };
        let event = json!({
            "kind": "ActionEvent",
            "source": "agent",
            "thought": texts(&said.text),
            "action": action,
            "tool_name": call.name,
            "tool_call_id": call.id,
            "tool_call": {"id": call.id, "name": call.name, "arguments": call.arguments, "origin": "completion"},
            "llm_response_id": response_id,
            "security_risk": tools::rating(&call.arguments).map_or(json!("UNKNOWN"), |risk| json!(risk)),
            "summary": tools::summary(&call.arguments),
        });
        with(event, reasoning(said))
    });
    events.collect()
}

fn answered(ToolResult { call, call_id, name, outcome }: ToolResult) -> Value {
    let own = match outcome {
        ToolOutcome::Answered { tool, answer } => json!({
            "kind": "ObservationEvent",
            "source": "environment",
            "action_id": event_id(call),
            "observation": observation(&tool, answer),
            "extended_content": [],
        }),
        ToolOutcome::Failed { error } => json!({"kind": "AgentErrorEvent", "source": "agent", "error": error}),
        ToolOutcome::Rejected { reason, by_hook } => json!({
            "kind": "UserRejectObservation",
            "source": "environment",
            "action_id": event_id(call),
            "rejection_reason": reason,
            "rejection_source": if by_hook { "hook" } else { "user" },
        }),
    };
    with(own, json!({"tool_name": name, "tool_call_id": call_id}))
}

fn terminal(answer: &Answer) -> Value {
    let TerminalDetails { command, exit_code, cwd, timed_out, .. } = TerminalDetails::of(answer);
    let exit_code = exit_code.unwrap_or(-1);
    let suffix = format!("\n{}", answer.epilogue);
    json!({
        "command": command,
        "exit_code": exit_code,
        "timeout": timed_out,
        "metadata": {"exit_code": exit_code, "pid": -1, "working_dir": cwd, "prefix": answer.notice, "suffix": suffix},
    })
}

fn observation(tool: &ToolKind, mut answer: Answer) -> Value {
    if let ToolKind::Browser(_) = tool
        && let Some(Content::Image(url)) = answer.content.pop_if(|part| matches!(part, Content::Image(_)))
    {
        answer.details.insert("screenshot_data".into(), json!(url.split_once(',').map(|(_, data)| data)));
    }
    let details =
        if *tool == ToolKind::Terminal { terminal(&answer) } else { std::mem::take(&mut answer.details).into() };
    // Only the terminal has fields for these, and a front-end shows them only for a command that went well.
    let remarks = !answer.notice.is_empty() || !answer.epilogue.is_empty();
    if (remarks && *tool != ToolKind::Terminal) || (answer.is_error && tools::text_of(&answer.content).is_empty()) {
        let words = Content::Text(tools::words(&answer));
        answer.content.retain(|part| matches!(part, Content::Image(_)));
        answer.content.insert(0, words);
    }
    with(
        json!({"kind": observation_class(tool), "content": parts(&answer.content), "is_error": answer.is_error}),
        details,
    )
}

fn failed(fatal: &Fatal) -> Value {
    let (code, kind) = match (fatal.code, fatal.class) {
        (Code::ModelAuth, _) => ("LLMAuthenticationError", "auth"),
        (Code::ModelQuota, _) => ("LLMQuotaExceededError", "quota"),
        (Code::ModelRefused, Some(FailureClass::ContentPolicy)) => ("LLMContentPolicyViolationError", "agent_action"),
        (Code::ModelRefused, _) => ("LLMBadRequestError", "config"),
        (Code::ModelContextFull, _) => ("LLMContextWindowExceedError", "agent_action"),
        (Code::ModelUnavailable, Some(FailureClass::RateLimit)) => ("LLMRateLimitError", "rate_limit"),
        (Code::ModelUnavailable, _) => ("LLMServiceUnavailableError", "transient"),
        (Code::MaxIterations, _) => ("MaxIterationsReached", "agent_action"),
        (Code::MaxBudget, _) => ("MaxBudgetReached", "quota"),
        (Code::Internal, _) => ("internal", "internal"),
        (code, _) => (code.meaning().name, if fatal.retryable { "transient" } else { "config" }),
    };
    let user_action = match kind {
        "auth" | "quota" | "config" => "settings",
        _ if fatal.retryable => "retry",
        _ => "none",
    };
    json!({
        "kind": "ConversationErrorEvent",
        "source": "environment",
        "code": code,
        "detail": format!("{} ({})", fatal.message, fatal.detail),
        "classification": {"kind": kind, "retryable": fatal.retryable, "user_action": user_action},
    })
}
