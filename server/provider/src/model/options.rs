//! What a request holds besides its messages: sampling, thinking, caching and tools, as far as the model takes them.

use genai::chat::{CacheControl, ChatOptions, ReasoningEffort};
use serde_json::{Map, Value, json};

use super::{
    catalog::{Route, Wire, is_openai_reasoner},
    llm::Llm,
    message::Tool,
    tools,
};

/// Anthropic refuses a smaller budget for thinking.
const MIN_THINKING_TOKENS: u32 = 1024;

/// Major and minor.
type Version = (u32, u32);

/// The version of a model of this `series`. A name without one is an alias of the newest.
fn version(family: &str, series: &str) -> Option<Version> {
    let parts = family.split_once(series)?.1.split(['-', '.', '@', ':']);
    // A longer number is a date.
    let number = |part: &str| part.parse::<u32>().ok().filter(|_| part.len() <= 2);
    let mut numbers = parts.map(number).skip_while(Option::is_none);
    Some((numbers.next().flatten().unwrap_or(u32::MAX), numbers.next().flatten().unwrap_or(0)))
}

pub(super) fn build(llm: &Llm, route: &Route, tools: &[Tool]) -> ChatOptions {
    let family = llm.family();
    let effort = effort(llm, route, &family);
    let thinks =
        effort.as_ref().is_some_and(|effort| !matches!(effort, ReasoningEffort::Zero | ReasoningEffort::Budget(0)));
    let claude = version(&family, "claude");
    // These refuse a request that sets the temperature.
    let samples = !(is_openai_reasoner(&family) || claude.is_some_and(|claude| thinks || claude > (4, 6)));
    let takes_both = claude.is_none_or(|claude| claude < (4, 1));
    let mut extra = Map::new();
    let mut set = |key: &str, value: Value| _ = extra.insert(key.to_owned(), value);

    if let Some(top_k) = llm.top_k.filter(|_| samples && route.takes_top_k()) {
        set("top_k", json!(top_k as u64));
    }
    if llm.native_tool_calling && !tools.is_empty() {
        set("tools", tools::declare(route.wire, tools));
    }
    // genai judges this by the name alone, which a deployment's does not tell.
    let renames_limit = route.wire == Wire::Chat && is_openai_reasoner(&family);
    if let Some(tokens) = llm.max_output_tokens.filter(|_| renames_limit) {
        set("max_completion_tokens", json!(tokens));
    }
    if llm.caching_prompt && claude.is_some() {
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
    let no_effort = match route.wire {
        Wire::Chat | Wire::Responses => Some(ReasoningEffort::Budget(0)),
        // `Zero` would tell a Claude to stop thinking, which some refuse.
        Wire::Anthropic if claude.is_some() => None,
        Wire::Anthropic | Wire::Gemini => Some(ReasoningEffort::Zero),
    };
    ChatOptions {
        temperature: llm.temperature.filter(|_| samples),
        top_p: llm.top_p.filter(|_| samples && (takes_both || llm.temperature.is_none())),
        seed: llm.seed.filter(|_| route.wire != Wire::Responses),
        max_tokens: llm.max_output_tokens.filter(|_| !renames_limit),
        reasoning_effort: effort.or(no_effort),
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
    let claude = version(&family, "claude").filter(|claude| *claude >= (3, 7));
    let reasons = is_openai_reasoner(&family)
        || has(&["gpt-oss", "gemini-2-5", "gemini-3"])
        // Other gateways want Claude's thinking back in a field that genai cannot send.
        || (claude.is_some() && (route.wire == Wire::Anthropic || route.provider == "openrouter"));
    if !llm.capability_overrides.get("supports_reasoning_effort").and_then(Value::as_bool).unwrap_or(reasons) {
        return None;
    }
    let (effort, tokens) = match llm.reasoning_effort.as_deref()? {
        "none" => return Some(least_effort(route.wire, &family)),
        "minimal" if route.wire == Wire::Gemini && !gemini_takes_minimal(&family) => return Some(ReasoningEffort::Low),
        "minimal" => (ReasoningEffort::Minimal, MIN_THINKING_TOKENS),
        "low" => (ReasoningEffort::Low, MIN_THINKING_TOKENS),
        "medium" => (ReasoningEffort::Medium, 8_000),
        "xhigh" => (ReasoningEffort::XHigh, 24_000),
        "max" => (ReasoningEffort::Max, 24_000),
        _ => (ReasoningEffort::High, 24_000),
    };
    let takes_a_budget = claude.is_some_and(|claude| claude <= (4, 5));
    if route.wire != Wire::Anthropic || !takes_a_budget {
        return Some(effort);
    }
    // Thinking counts against the limit on output, and the answer needs its share.
    let limits = [llm.extended_thinking_budget, llm.max_output_tokens.map(|tokens| tokens / 2)];
    let tokens = limits.into_iter().flatten().fold(tokens, u32::min);
    (tokens >= MIN_THINKING_TOKENS).then_some(ReasoningEffort::Budget(tokens))
}

/// Not every model can stop thinking, and Gemini goes on unless it is told how little.
fn least_effort(wire: Wire, family: &str) -> ReasoningEffort {
    let always_thinks = version(family, "claude").is_some_and(|claude| claude >= (5, 5) && !family.contains("haiku"))
        || ["fable", "mythos"].iter().any(|name| family.contains(name));
    match wire {
        Wire::Anthropic if always_thinks => ReasoningEffort::Low,
        Wire::Gemini if family.contains("gemini-2-5-flash") => ReasoningEffort::Budget(0),
        Wire::Gemini if gemini_takes_minimal(family) => ReasoningEffort::Minimal,
        Wire::Gemini => ReasoningEffort::Low,
        Wire::Anthropic | Wire::Chat | Wire::Responses => ReasoningEffort::Zero,
    }
}

fn gemini_takes_minimal(family: &str) -> bool {
    family.contains("flash") && version(family, "gemini").is_some_and(|gemini| gemini <= (3, 6))
}
