//! What a request holds besides its messages: sampling, thinking, caching and tools, as far as the model takes them.

use genai::chat::{ChatOptions, ReasoningEffort};
use serde_json::{Map, Value, json};

use super::{
    catalog::{Route, Wire, is_openai_reasoner},
    llm::Llm,
    message::Tool,
    tools,
};

/// Anthropic refuses a smaller budget for thinking.
const MIN_THINKING_TOKENS: u32 = 1024;
/// Every Claude from 4 can write this much. Bedrock's usual limit would cut off a long file.
const CLAUDE_OUTPUT_TOKENS: u32 = 32_000;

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

/// For OpenAI's protocols, all of it is in `extra_body`.
pub(super) fn build(llm: &Llm, route: &Route, tools: &[Tool], takes_effort: bool) -> ChatOptions {
    let family = llm.family();
    let effort = effort(llm, route, &family).filter(|_| takes_effort && !route.has_closed_body());
    let thinks =
        effort.as_ref().is_some_and(|effort| !matches!(effort, ReasoningEffort::Zero | ReasoningEffort::Budget(0)));
    let claude = version(&family, "claude");
    // These refuse a request that sets the temperature.
    let samples = !(is_openai_reasoner(&family)
        || claude.is_some_and(|claude| thinks || claude > (4, 6))
        || llm.known().is_some_and(|model| model.has_fixed_sampling));
    let takes_both = claude.is_none_or(|claude| claude < (4, 1));
    let temperature = llm.temperature.filter(|_| samples);
    let top_p = llm.top_p.filter(|_| samples && (takes_both || llm.temperature.is_none()));
    let mut extra = Map::new();
    let mut set = |key: &str, value: Value| _ = extra.insert(key.to_owned(), value);

    if let Some(top_k) = llm.top_k.filter(|_| samples && route.takes_top_k()) {
        set("top_k", json!(top_k as u64));
    }
    if llm.native_tool_calling && !tools.is_empty() {
        set("tools", tools::declare(route.wire, tools));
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
    if route.wire.is_openai() {
        let limit = match route.wire {
            Wire::Responses => "max_output_tokens",
            _ if is_openai_reasoner(&family) => "max_completion_tokens",
            _ => "max_tokens",
        };
        let seed = if route.provider == "mistral" { "random_seed" } else { "seed" };
        let level = effort.as_ref().and(llm.reasoning_effort.as_deref());
        let is_chat = route.wire == Wire::Chat;
        let mut reasoning = level.filter(|_| !is_chat).map(|level| json!({"effort": level}));
        if let (Some(reasoning), Some(summary), true) = (&mut reasoning, &llm.reasoning_summary, thinks) {
            reasoning["summary"] = json!(summary);
        }
        let encrypts = !is_chat && thinks && llm.enable_encrypted_reasoning;
        let fields = [
            ("temperature", json!(temperature)),
            ("top_p", json!(top_p)),
            (limit, json!(llm.max_output_tokens)),
            (seed, json!(llm.seed.filter(|_| is_chat))),
            ("reasoning_effort", json!(level.filter(|_| is_chat))),
            ("reasoning", json!(reasoning)),
            ("include", json!(encrypts.then_some(["reasoning.encrypted_content"]))),
            ("prompt_cache_retention", json!(retains_cache(llm, route, &family).then_some("24h"))),
        ];
        fields.into_iter().filter(|(_, value)| !value.is_null()).for_each(|(name, value)| set(name, value));
    }
    extra.extend(llm.litellm_extra_body.clone());

    // Without some effort, genai takes one from the model's name. `Zero` would tell a Claude to stop thinking, which
    // some refuse.
    let no_effort = (claude.is_none() && route.wire != Wire::Bedrock).then_some(ReasoningEffort::Zero);
    let needs_limit = route.wire == Wire::Bedrock && claude.is_some_and(|claude| claude >= (4, 0));
    ChatOptions {
        temperature,
        top_p,
        seed: llm.seed,
        max_tokens: llm.max_output_tokens.or(needs_limit.then_some(CLAUDE_OUTPUT_TOKENS)),
        reasoning_effort: effort.or(no_effort),
        extra_body: (!extra.is_empty()).then_some(Value::Object(extra)),
        capture_raw_body: Some(true),
        capture_usage: Some(true),
        capture_content: Some(true),
        capture_tool_calls: Some(true),
        capture_reasoning_content: Some(route.wire != Wire::Gemini || thinks),
        ..ChatOptions::default()
    }
}

/// From 5.6 OpenAI's models keep their cache in another way, and refuse the option.
fn retains_cache(llm: &Llm, route: &Route, family: &str) -> bool {
    llm.caching_prompt
        && route.provider == "openai"
        && route.official
        && version(family, "gpt").is_some_and(|gpt| ((4, 1)..(5, 6)).contains(&gpt))
        && !(family.contains("mini") || family.contains("nano"))
        && llm.prompt_cache_retention.as_deref() == Some("24h")
}

/// OpenHands asks every model for high effort by default, and those that do not reason would refuse it.
fn effort(llm: &Llm, route: &Route, family: &str) -> Option<ReasoningEffort> {
    let family = family.replace('.', "-");
    let has = |names: &[&str]| names.iter().any(|name| family.contains(name));
    let claude = version(&family, "claude").filter(|claude| *claude >= (3, 7));
    let reasons = is_openai_reasoner(&family)
        || has(&["gpt-oss", "gemini-2-5", "gemini-3"])
        // Other gateways would not hand Claude's thinking on.
        || (claude.is_some() && (route.wire == Wire::Anthropic || (route.may_report_cost() && route.provider != "openai")))
        || (claude.is_none() && !family.contains("-chat") && llm.known().is_some_and(|model| model.reasons));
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
        Wire::Anthropic | Wire::Bedrock | Wire::Chat | Wire::Responses => ReasoningEffort::Zero,
    }
}

fn gemini_takes_minimal(family: &str) -> bool {
    family.contains("flash") && version(family, "gemini").is_some_and(|gemini| gemini <= (3, 6))
}
