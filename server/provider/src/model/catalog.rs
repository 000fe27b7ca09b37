//! The providers that we know by name, and how a call reaches each.

use reqwest::{
    Url,
    header::{HeaderName, HeaderValue},
};
use secrecy::ExposeSecret;

use super::llm::{ApiMode, Llm};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Wire {
    /// OpenAI's Chat Completions, which most others copy.
    Chat,
    /// OpenAI's Responses.
    Responses,
    Anthropic,
    Gemini,
    /// Bedrock's Converse.
    Bedrock,
}

impl Wire {
    pub fn is_openai(self) -> bool {
        matches!(self, Self::Chat | Self::Responses)
    }
}

/// A prefix, its protocol, and its base URL if it has one of its own.
const PROVIDERS: &[(&str, Wire, Option<&str>)] = &[
    ("anthropic", Wire::Anthropic, Some("https://api.anthropic.com")),
    ("azure", Wire::Chat, None),
    ("bedrock", Wire::Bedrock, None),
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
    ("vertex_ai", Wire::Gemini, None),
    ("xai", Wire::Chat, Some("https://api.x.ai/v1")),
    ("zai", Wire::Chat, Some("https://api.z.ai/api/paas/v4")),
];

/// The prefixes that a model's name may have.
pub fn providers() -> impl Iterator<Item = &'static str> {
    PROVIDERS.iter().map(|(name, ..)| *name)
}

pub(super) fn is_openai_reasoner(family: &str) -> bool {
    ["o1", "o3", "o4", "gpt-5", "gpt-6"].iter().any(|prefix| family.starts_with(prefix)) && !family.contains("-chat")
}

/// Where a call goes. The server's own environment is never consulted: a caller could send its keys anywhere.
#[derive(Clone)]
pub(super) struct Route<'a> {
    pub provider: &'static str,
    /// The model's name at the provider.
    pub name: &'a str,
    pub wire: Wire,
    /// Whether this is the provider's own address, which understands all its options.
    pub official: bool,
    /// `wire` is Responses by our own choice, at a server that may have only Chat Completions.
    pub may_lack_wire: bool,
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
        let regional = (provider == "bedrock").then(|| bedrock_url(llm)).transpose()?.flatten();
        let base = base_url
            .or(regional.as_deref())
            .or(given(&llm.ollama_base_url).filter(|_| provider.starts_with("ollama")))
            .or(own_url)
            .ok_or_else(|| format!("llm.base_url: the provider `{provider}` needs one"))?;
        let base = Url::parse(base).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.ok_or("llm.base_url: must be an http or https URL")?;
        let own_url = own_url.or(regional.as_deref());
        let official = own_url.zip(base.host_str()).is_some_and(|(own, host)| own.split('/').nth(2) == Some(host));
        // OpenAI's reasoning models keep their reasoning only on Responses, and the newer take tools nowhere else.
        let has_responses = matches!(provider, "openai" | "litellm_proxy" | "openhands")
            || (provider == "azure" && !base.path().contains("/deployments/"));
        let prefers_responses = has_responses && is_openai_reasoner(&llm.family());
        let wire = match (wire, llm.api_mode) {
            (Wire::Chat, ApiMode::Responses) => Wire::Responses,
            (Wire::Chat, ApiMode::Auto) if prefers_responses => Wire::Responses,
            _ if provider == "vertex_ai" && name.starts_with("claude") => Wire::Anthropic,
            (wire, _) => wire,
        };
        let may_lack_wire =
            wire == Wire::Responses && llm.api_mode == ApiMode::Auto && !(provider == "openai" && official);
        let name = if wire == Wire::Bedrock { name.trim_start_matches("converse/") } else { name };
        let headers = headers(llm, provider, wire)?;
        let api_version = llm.api_version.as_deref();
        Ok(Self { provider, name, wire, official, may_lack_wire, headers, base, api_version })
    }

    /// A gateway may say what each call has cost.
    pub fn may_report_cost(&self) -> bool {
        matches!(self.provider, "litellm_proxy" | "openhands" | "openrouter")
            || (self.provider == "openai" && !self.official)
    }

    /// genai takes no extra fields for these, and so declares their tools itself.
    pub fn has_closed_body(&self) -> bool {
        self.wire == Wire::Bedrock || (self.provider, self.wire) == ("vertex_ai", Wire::Anthropic)
    }

    /// The scheme, host and port, unless they are some provider's own.
    pub fn custom_origin(&self) -> Option<String> {
        let mut own_urls = PROVIDERS.iter().filter_map(|(.., url)| Url::parse((*url)?).ok());
        let is_known =
            self.official && self.wire == Wire::Bedrock || own_urls.any(|own| own.origin() == self.base.origin());
        (!is_known).then(|| self.base.origin().ascii_serialization())
    }

    pub fn takes_top_k(&self) -> bool {
        let is_openai = self.provider == "azure" || (self.provider == "openai" && self.official);
        matches!(self.wire, Wire::Chat | Wire::Anthropic) && !is_openai && !self.has_closed_body()
    }

    pub fn url(&self, stream: bool) -> String {
        let mut url = self.base.clone();
        let root = self.base.path().trim_end_matches('/');
        let under = |version: &str| format!("{}/{version}", root.trim_end_matches(&format!("/{version}")));
        let root = match (self.wire, self.provider) {
            (Wire::Anthropic, "vertex_ai") => format!("{root}/publishers/anthropic"),
            (_, "vertex_ai") => format!("{root}/publishers/google"),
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
            Wire::Anthropic if self.provider == "vertex_ai" => {
                format!("{root}/models/{}:{}", self.name, if stream { "streamRawPredict" } else { "rawPredict" })
            }
            Wire::Anthropic => format!("{root}/messages"),
            // The name may be an ARN, which has slashes.
            Wire::Bedrock => format!("{root}/model/{}/converse", self.name.replace('/', "%2F")),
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

fn bedrock_url(llm: &Llm) -> Result<Option<String>, String> {
    if llm.api_key.is_none() {
        return Err(
            "llm.api_key: Bedrock is reached with a Bedrock API key; access keys and roles are not supported".into()
        );
    }
    let is_region = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    match llm.aws_region_name.as_deref().map(str::trim) {
        Some(region) if is_region(region) => Ok(Some(format!("https://bedrock-runtime.{region}.amazonaws.com"))),
        None if llm.base_url.is_some() => Ok(None),
        _ => Err("llm.aws_region_name: `bedrock` needs one, such as `us-east-1`".into()),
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
            // Google's API keys start so. All else is an access token.
            (_, "vertex_ai") if !key.starts_with("AIza") && !key.starts_with("AQ.") => ("authorization", "Bearer "),
            (Wire::Anthropic, _) => ("x-api-key", ""),
            (Wire::Gemini, _) => ("x-goog-api-key", ""),
            (_, "azure") => ("api-key", ""),
            _ => ("authorization", "Bearer "),
        };
        headers.push((name.to_owned(), format!("{scheme}{key}")));
    }
    if provider == "anthropic" {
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
