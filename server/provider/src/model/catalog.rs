//! The providers and models that we know by name.

use reqwest::{
    Url,
    header::{HeaderName, HeaderValue},
};
use secrecy::ExposeSecret;

use super::{
    llm::{ApiMode, Llm},
    message::Usage,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Wire {
    /// OpenAI's Chat Completions, which most others copy.
    Chat,
    /// OpenAI's Responses.
    Responses,
    Anthropic,
    Gemini,
}

/// A prefix, its protocol, and its base URL if it has one of its own.
const PROVIDERS: &[(&str, Wire, Option<&str>)] = &[
    ("anthropic", Wire::Anthropic, Some("https://api.anthropic.com")),
    ("azure", Wire::Chat, None),
    ("cerebras", Wire::Chat, Some("https://api.cerebras.ai/v1")),
    ("dashscope", Wire::Chat, Some("https://dashscope.aliyuncs.com/compatible-mode/v1")),
    ("deepinfra", Wire::Chat, Some("https://api.deepinfra.com/v1/openai")),
    ("deepseek", Wire::Chat, Some("https://api.deepseek.com/v1")),
    ("fireworks_ai", Wire::Chat, Some("https://api.fireworks.ai/inference/v1")),
    ("gemini", Wire::Gemini, Some("https://generativelanguage.googleapis.com/v1beta")),
    ("groq", Wire::Chat, Some("https://api.groq.com/openai/v1")),
    ("hosted_vllm", Wire::Chat, None),
    ("litellm_proxy", Wire::Chat, None),
    ("lm_studio", Wire::Chat, None),
    ("mistral", Wire::Chat, Some("https://api.mistral.ai/v1")),
    ("moonshot", Wire::Chat, Some("https://api.moonshot.ai/v1")),
    ("ollama", Wire::Chat, None),
    ("ollama_chat", Wire::Chat, None),
    ("openai", Wire::Chat, Some("https://api.openai.com/v1")),
    ("openhands", Wire::Chat, Some("https://llm-proxy.app.all-hands.dev")),
    ("openrouter", Wire::Chat, Some("https://openrouter.ai/api/v1")),
    ("together_ai", Wire::Chat, Some("https://api.together.xyz/v1")),
    ("xai", Wire::Chat, Some("https://api.x.ai/v1")),
    ("zai", Wire::Chat, Some("https://api.z.ai/api/paas/v4")),
];

pub(super) struct Known {
    provider: &'static str,
    name: &'static str,
    /// US dollars for a million tokens: input, output, read from the cache, written to it.
    prices: [f64; 4],
    pub context_window: u64,
}

const fn model(provider: &'static str, name: &'static str, prices: [f64; 4], context_window: u64) -> Known {
    Known { provider, name, prices, context_window }
}

/// List prices for ordinary prompts, as LiteLLM 1.105 records them.
const MODELS: &[Known] = &[
    model("anthropic", "claude-haiku-4-5", [1.0, 5.0, 0.1, 1.25], 200_000),
    model("anthropic", "claude-sonnet-4-5", [3.0, 15.0, 0.3, 3.75], 200_000),
    model("anthropic", "claude-sonnet-4-6", [3.0, 15.0, 0.3, 3.75], 1_000_000),
    model("anthropic", "claude-sonnet-5", [2.0, 10.0, 0.2, 2.5], 1_000_000),
    model("anthropic", "claude-sonnet-5-5", [2.0, 10.0, 0.1, 2.5], 1_000_000),
    model("anthropic", "claude-opus-4-5", [5.0, 25.0, 0.5, 6.25], 200_000),
    model("anthropic", "claude-opus-4-6", [5.0, 25.0, 0.5, 6.25], 1_000_000),
    model("anthropic", "claude-opus-4-7", [5.0, 25.0, 0.5, 6.25], 1_000_000),
    model("anthropic", "claude-opus-4-8", [5.0, 25.0, 0.5, 6.25], 1_000_000),
    model("anthropic", "claude-opus-5", [5.0, 25.0, 0.5, 6.25], 1_000_000),
    model("anthropic", "claude-opus-5-5", [4.0, 20.0, 0.2, 5.0], 1_000_000),
    model("gemini", "gemini-2.5-flash", [0.3, 2.5, 0.03, 0.3], 1_048_576),
    model("gemini", "gemini-2.5-pro", [1.25, 10.0, 0.125, 1.25], 1_048_576),
    model("gemini", "gemini-3.1-pro-preview", [2.0, 12.0, 0.2, 2.0], 1_048_576),
    model("gemini", "gemini-3.5-flash", [1.5, 9.0, 0.15, 1.5], 1_048_576),
    model("openai", "gpt-4o", [2.5, 10.0, 1.25, 2.5], 128_000),
    model("openai", "gpt-4o-mini", [0.15, 0.6, 0.075, 0.15], 128_000),
    model("openai", "gpt-4.1", [2.0, 8.0, 0.5, 2.0], 1_047_576),
    model("openai", "gpt-4.1-mini", [0.4, 1.6, 0.1, 0.4], 1_047_576),
    model("openai", "gpt-5", [1.25, 10.0, 0.125, 1.25], 272_000),
    model("openai", "gpt-5-mini", [0.25, 2.0, 0.025, 0.25], 272_000),
    model("openai", "gpt-5.1", [1.25, 10.0, 0.125, 1.25], 272_000),
    model("openai", "gpt-5.2", [1.75, 14.0, 0.175, 1.75], 272_000),
    model("openai", "gpt-5.3-codex", [1.75, 14.0, 0.175, 1.75], 272_000),
    model("openai", "gpt-5.4", [2.5, 15.0, 0.25, 2.5], 1_050_000),
    model("openai", "gpt-5.5", [5.0, 30.0, 0.5, 5.0], 1_050_000),
    model("openai", "gpt-5.6", [4.0, 20.0, 0.4, 5.0], 922_000),
    model("openai", "o3", [2.0, 8.0, 0.5, 2.0], 200_000),
    model("openai", "o4-mini", [1.1, 4.4, 0.275, 1.1], 200_000),
];

/// The prefixes that a model's name may have.
pub fn providers() -> impl Iterator<Item = &'static str> {
    PROVIDERS.iter().map(|(name, ..)| *name)
}

/// The models whose prices and sizes are built in, as `provider/name`. Any other model works too.
pub fn known_models() -> impl Iterator<Item = String> {
    MODELS.iter().map(|model| format!("{}/{}", model.provider, model.name))
}

pub(super) fn known(llm: &Llm) -> Option<&'static Known> {
    // Gateways write `4.5` for `4-5`, and a snapshot adds its date.
    let family = llm.family();
    let family = if family.starts_with("claude") { family.replace('.', "-") } else { family };
    let name = family.split_once("-20").map_or(family.as_str(), |(name, _)| name);
    MODELS.iter().find(|model| model.name == name)
}

/// By the request's own prices, else as the provider reports, else by the list price.
pub(super) fn cost(llm: &Llm, usage: Usage, reported: Option<f64>) -> Option<f64> {
    if llm.input_cost_per_token.or(llm.output_cost_per_token).is_some() {
        let of = |tokens: u64, price: Option<f64>| tokens as f64 * price.unwrap_or(0.0);
        return Some(of(usage.prompt, llm.input_cost_per_token) + of(usage.completion, llm.output_cost_per_token));
    }
    reported.or_else(|| {
        let fresh = usage.prompt.saturating_sub(usage.cache_read).saturating_sub(usage.cache_write);
        let counts = [fresh, usage.completion, usage.cache_read, usage.cache_write];
        Some(counts.iter().zip(known(llm)?.prices).map(|(count, price)| *count as f64 * price).sum::<f64>() / 1e6)
    })
}

pub(super) fn is_openai_reasoner(family: &str) -> bool {
    ["o1", "o3", "o4", "gpt-5", "gpt-6"].iter().any(|prefix| family.starts_with(prefix)) && !family.contains("-chat")
}

/// Where a call goes. The server's own environment is never consulted: a caller could send its keys anywhere.
pub(super) struct Route<'a> {
    pub provider: &'static str,
    /// The model's name at the provider.
    pub name: &'a str,
    pub wire: Wire,
    /// Whether this is the provider's own address, which understands all its options.
    pub official: bool,
    pub headers: Vec<(String, String)>,
    base: Url,
    api_version: Option<&'a str>,
}

impl<'a> Route<'a> {
    pub fn of(llm: &'a Llm) -> Result<Self, String> {
        let given = |url: &'a Option<String>| url.as_deref().map(str::trim).filter(|url| !url.is_empty());
        let base_url = given(&llm.base_url);
        let (prefix, name) = split_model(llm.model.trim(), base_url.is_some())?;
        let &(provider, wire, own_url) =
            PROVIDERS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(prefix)).ok_or_else(|| {
                let known = providers().collect::<Vec<_>>().join(", ");
                format!(
                    "llm.model: the provider `{prefix}` is not supported. Use one of {known}; \
                     for any OpenAI-compatible server, `openai/<model>` with a `base_url`"
                )
            })?;
        let base = base_url
            .or(given(&llm.ollama_base_url).filter(|_| provider.starts_with("ollama")))
            .or(own_url)
            .ok_or_else(|| format!("llm.base_url: the provider `{provider}` needs one"))?;
        let base = Url::parse(base).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.ok_or("llm.base_url: must be an http or https URL")?;
        let official = own_url.zip(base.host_str()).is_some_and(|(own, host)| own.split('/').nth(2) == Some(host));
        // OpenAI's reasoning models keep their reasoning only on Responses, and the newer take tools nowhere else.
        let has_responses =
            (provider == "openai" && official) || (provider == "azure" && !base.path().contains("/deployments/"));
        let prefers_responses = has_responses && is_openai_reasoner(&llm.family());
        let wire = match (wire, llm.api_mode) {
            (Wire::Chat, ApiMode::Responses) => Wire::Responses,
            (Wire::Chat, ApiMode::Auto) if prefers_responses => Wire::Responses,
            (wire, _) => wire,
        };
        let headers = headers(llm, provider, wire)?;
        Ok(Self { provider, name, wire, official, headers, base, api_version: llm.api_version.as_deref() })
    }

    /// The scheme, host and port, unless they are some provider's own.
    pub fn custom_origin(&self) -> Option<String> {
        let mut own_urls = PROVIDERS.iter().filter_map(|(.., url)| Url::parse((*url)?).ok());
        (!own_urls.any(|own| own.origin() == self.base.origin())).then(|| self.base.origin().ascii_serialization())
    }

    pub fn takes_top_k(&self) -> bool {
        let is_openai = self.provider == "azure" || (self.provider == "openai" && self.official);
        matches!(self.wire, Wire::Chat | Wire::Anthropic) && !is_openai
    }

    pub fn url(&self, stream: bool) -> String {
        let mut url = self.base.clone();
        let root = self.base.path().trim_end_matches('/');
        let under = |version: &str| format!("{}/{version}", root.trim_end_matches(&format!("/{version}")));
        let root = match (self.wire, self.provider) {
            (Wire::Gemini, _) if root.is_empty() => under("v1beta"),
            (Wire::Anthropic, _) | (_, "ollama" | "ollama_chat") => under("v1"),
            (_, "azure") if root.contains("/openai/") => root.to_owned(),
            (Wire::Chat, "azure") if self.api_version.is_some() => {
                format!("{}/deployments/{}", under("openai"), self.name)
            }
            (_, "azure") => format!("{}/v1", under("openai")),
            _ => root.to_owned(),
        };
        url.set_path(&match self.wire {
            Wire::Chat => format!("{root}/chat/completions"),
            Wire::Responses => format!("{root}/responses"),
            Wire::Anthropic => format!("{root}/messages"),
            Wire::Gemini if stream => format!("{root}/models/{}:streamGenerateContent", self.name),
            Wire::Gemini => format!("{root}/models/{}:generateContent", self.name),
        });
        if self.wire == Wire::Gemini && stream {
            url.query_pairs_mut().append_pair("alt", "sse");
        }
        if let Some(version) = self.api_version.filter(|_| root.contains("/deployments/")) {
            url.query_pairs_mut().append_pair("api-version", version);
        }
        url.into()
    }
}

fn split_model(model: &str, has_base_url: bool) -> Result<(&str, &str), String> {
    let (prefix, name) = match model.split_once('/') {
        Some(parts) => parts,
        None if model.starts_with("claude-") => ("anthropic", model),
        None if model.starts_with("gemini-") => ("gemini", model),
        None if has_base_url || model.is_empty() || model.starts_with("gpt-") || is_openai_reasoner(model) => {
            ("openai", model)
        }
        None => return Err(format!("llm.model: `{model}` names no provider; write it as `<provider>/{model}`")),
    };
    if name.is_empty() { Err("llm.model: a model's name is required".into()) } else { Ok((prefix, name)) }
}

fn headers(llm: &Llm, provider: &str, wire: Wire) -> Result<Vec<(String, String)>, String> {
    let mut headers = Vec::new();
    if let Some(key) = llm.api_key.as_ref().map(ExposeSecret::expose_secret) {
        if !key.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') {
            return Err("llm.api_key: holds a character that cannot be sent in a header".into());
        }
        let (name, scheme) = match (wire, provider) {
            (Wire::Anthropic, _) => ("x-api-key", ""),
            (Wire::Gemini, _) => ("x-goog-api-key", ""),
            (_, "azure") => ("api-key", ""),
            _ => ("authorization", "Bearer "),
        };
        headers.push((name.to_owned(), format!("{scheme}{key}")));
    }
    if wire == Wire::Anthropic {
        headers.push(("anthropic-version".into(), "2023-06-01".into()));
    }
    for (name, value) in llm.extra_headers.iter().flatten() {
        if HeaderName::try_from(name).is_err() || HeaderValue::try_from(value).is_err() {
            return Err(format!("llm.extra_headers: `{name}` is not a valid header"));
        }
        headers.retain(|(ours, _)| !ours.eq_ignore_ascii_case(name));
        headers.push((name.to_ascii_lowercase(), value.clone()));
    }
    Ok(headers)
}
