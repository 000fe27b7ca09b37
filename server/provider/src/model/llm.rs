//! OpenHands' `llm` object. It holds keys, so it cannot be serialised, and its `Debug` shows only the model.

use std::{
    collections::BTreeMap,
    fmt,
    hash::{BuildHasher, RandomState},
    sync::{LazyLock, OnceLock},
    time::Duration,
};

use lifeboat_protocol::secret::{is_masked, is_plain_word};
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::{
    catalog::{Route, Wire},
    table::{self, KnownModel},
};

/// An hour. A longer pause belongs to the policy, whose waits are visible and outlive the server.
const MAX_QUICK_WAIT_SECONDS: f64 = 3600.0;
/// Shorter values are placeholders such as `none`, and masking them would garble ordinary words.
const MIN_SECRET_BYTES: usize = 6;

const USUAL_TIMEOUT_SECONDS: f64 = 300.0;

/// Fields that have no bearing on a call that we make, or whose every value is in effect honoured.
const IGNORED_FIELDS: [&str; 11] = [
    "kind",
    "drop_params",
    "modify_params",
    "disable_stop_word",
    "force_string_serializer",
    "log_completions_folder",
    "openrouter_site_url",
    "openrouter_app_name",
    "subscription_vendor",
    "provider_connection_id",
    "retry_listener",
];

#[derive(Clone, Deserialize)]
#[serde(default)]
pub struct Llm {
    /// `provider/name`, as LiteLLM writes it.
    pub model: String,
    #[serde(deserialize_with = "secret")]
    pub api_key: Option<SecretString>,
    pub base_url: Option<String>,
    /// Names this model in a conversation's statistics.
    pub usage_id: String,
    pub stream: bool,
    /// The caller clips what it puts in a message to this.
    pub max_message_chars: usize,
    pub(super) ollama_base_url: Option<String>,
    pub(super) api_version: Option<String>,
    pub(super) aws_region_name: Option<String>,
    pub(super) api_mode: ApiMode,
    pub(super) model_canonical_name: Option<String>,
    pub(super) capability_overrides: Map<String, Value>,
    pub(super) extra_headers: Option<BTreeMap<String, String>>,
    pub(super) litellm_extra_body: Map<String, Value>,
    pub(super) num_retries: Option<u32>,
    retry_multiplier: Option<f64>,
    retry_min_wait: f64,
    retry_max_wait: f64,
    timeout: Option<f64>,
    pub(super) stream_idle_timeout: Option<f64>,
    pub(super) temperature: Option<f64>,
    pub(super) top_p: Option<f64>,
    pub(super) top_k: Option<f64>,
    pub(super) seed: Option<u64>,
    max_input_tokens: Option<u64>,
    pub(super) max_output_tokens: Option<u32>,
    pub(super) input_cost_per_token: Option<f64>,
    pub(super) output_cost_per_token: Option<f64>,
    pub(super) disable_vision: Option<bool>,
    pub(super) caching_prompt: bool,
    pub(super) prompt_cache_retention: Option<String>,
    pub(super) native_tool_calling: bool,
    pub(super) reasoning_effort: Option<String>,
    pub(super) reasoning_summary: Option<String>,
    pub(super) enable_encrypted_reasoning: bool,
    pub(super) extended_thinking_budget: Option<u32>,
    #[serde(skip)]
    known: OnceLock<Option<KnownModel>>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ApiMode {
    Auto,
    Chat,
    Responses,
}

impl Default for Llm {
    fn default() -> Self {
        Self {
            model: String::new(),
            api_key: None,
            base_url: None,
            usage_id: "default".into(),
            stream: false,
            max_message_chars: 30_000,
            ollama_base_url: None,
            api_version: None,
            aws_region_name: None,
            api_mode: ApiMode::Auto,
            model_canonical_name: None,
            capability_overrides: Map::new(),
            extra_headers: None,
            litellm_extra_body: Map::new(),
            num_retries: None,
            retry_multiplier: None,
            retry_min_wait: 8.0,
            retry_max_wait: 64.0,
            timeout: Some(USUAL_TIMEOUT_SECONDS),
            stream_idle_timeout: Some(300.0),
            temperature: None,
            top_p: None,
            top_k: None,
            seed: None,
            max_input_tokens: None,
            max_output_tokens: None,
            input_cost_per_token: None,
            output_cost_per_token: None,
            disable_vision: None,
            caching_prompt: true,
            prompt_cache_retention: Some("24h".into()),
            native_tool_calling: true,
            reasoning_effort: Some("high".into()),
            reasoning_summary: None,
            enable_encrypted_reasoning: true,
            extended_thinking_budget: None,
            known: OnceLock::new(),
            other: Map::new(),
        }
    }
}

impl fmt::Debug for Llm {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Llm").field("model", &self.model).finish_non_exhaustive()
    }
}

/// A key that was read from a file often ends in a newline.
fn secret<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SecretString>, D::Error> {
    let key = Option::<String>::deserialize(deserializer)?;
    Ok(key.as_deref().map(str::trim).filter(|key| !key.is_empty()).map(SecretString::from))
}

impl Llm {
    /// Why no call can be made, naming the field at fault: an unknown provider, a bad URL, and the like.
    pub fn check(&self) -> Result<(), String> {
        Route::of(self).map(drop)
    }

    /// Where calls go, as `scheme://host:port`, if that is not a known provider's public address.
    pub fn custom_origin(&self) -> Option<String> {
        Route::of(self).ok()?.custom_origin()
    }

    /// The fields that are set, and that a call would not honour.
    pub fn unsupported(&self) -> Vec<String> {
        let is_set = |name: &str, value: &Value| match value {
            Value::Null | Value::Bool(false) => false,
            value => !IGNORED_FIELDS.contains(&name) && (name, value.as_str()) != ("auth_type", Some("api_key")),
        };
        let fields = self.other.iter().filter(|(name, value)| is_set(name, value)).map(|(name, _)| name.clone());
        let overrides = self.capability_overrides.keys().filter(|name| *name != "supports_reasoning_effort");
        let route = Route::of(self).ok();
        let wire = route.as_ref().map(|route| route.wire);
        let is_closed = route.as_ref().is_some_and(Route::has_closed_body);
        let by_wire = [
            ("aws_region_name", self.aws_region_name.is_some() && wire != Some(Wire::Bedrock)),
            ("litellm_extra_body", !self.litellm_extra_body.is_empty() && is_closed),
            (
                "reasoning_effort",
                self.reasoning_effort.is_some() && is_closed && self.known().is_some_and(|it| it.reasons),
            ),
            ("top_k", self.top_k.is_some() && route.is_some_and(|route| !route.takes_top_k())),
            ("seed", self.seed.is_some() && matches!(wire, Some(Wire::Anthropic | Wire::Responses | Wire::Bedrock))),
        ];
        fields
            .chain(overrides.map(|name| format!("capability_overrides.{name}")))
            .chain(by_wire.into_iter().filter(|(_, dropped)| *dropped).map(|(name, _)| name.to_owned()))
            .collect()
    }

    /// How many tokens a prompt may hold: `max_input_tokens`, else the size of a well-known model.
    pub fn context_window(&self) -> Option<u64> {
        self.max_input_tokens.or_else(|| self.known()?.context_window)
    }

    /// False where no call's cost could be known: there is no price, and no gateway that might report one.
    pub fn may_have_cost(&self) -> bool {
        self.input_cost_per_token.or(self.output_cost_per_token).is_some()
            || self.known().is_some()
            || Route::of(self).is_ok_and(|route| route.may_report_cost())
    }

    /// Equal for calls to the same model at the same address with the same key. It means nothing to another process.
    pub fn server_digest(&self) -> u64 {
        static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        SEED.hash_one((&self.model, &self.base_url, self.api_key.as_ref().map(ExposeSecret::expose_secret)))
    }

    pub(super) fn known(&self) -> Option<KnownModel> {
        *self.known.get_or_init(|| table::find(self))
    }

    /// For one whole attempt. A long reply outlasts the usual limit, so that does not cut a stream that still delivers.
    pub(super) fn attempt_seconds(&self, is_streamed: bool) -> Option<f64> {
        self.timeout
            .filter(|seconds| !is_streamed || *seconds != USUAL_TIMEOUT_SECONDS || self.stream_idle_timeout.is_none())
    }

    /// The model's own name, without providers or vendors, from which its abilities are judged.
    pub(super) fn family(&self) -> String {
        let name = self.model_canonical_name.as_deref().unwrap_or(&self.model);
        name.rsplit('/').next().unwrap_or(name).trim().to_ascii_lowercase()
    }

    /// The pause before the request's own retry, counted from 0.
    pub(super) fn quick_wait(&self, retry: u32) -> Duration {
        let doubled = self.retry_multiplier.unwrap_or(self.retry_min_wait) * 2f64.powf(retry.into());
        let seconds = doubled.max(self.retry_min_wait).min(self.retry_max_wait).min(MAX_QUICK_WAIT_SECONDS);
        Duration::try_from_secs_f64(seconds).unwrap_or_default()
    }

    /// Providers and proxies echo credentials in their errors.
    pub(super) fn mask(&self, text: &str) -> String {
        let mut secrets = Vec::from_iter(self.api_key.iter().map(|key| key.expose_secret().to_owned()));
        let headers = self.extra_headers.iter().flatten();
        secrets.extend(headers.map(|(_, value)| value.trim_start_matches("Bearer ").to_owned()));
        let urls = self.base_url.iter().chain(&self.ollama_base_url);
        for url in urls.filter_map(|url| Url::parse(url.trim()).ok()) {
            let as_sent =
                url.query().unwrap_or_default().split(['&', '=']).chain(url.password()).chain([url.username()]);
            secrets.extend(as_sent.filter(|part| could_be_a_token(part)).map(str::to_owned));
            secrets.extend(url.query_pairs().map(|(_, value)| value.into_owned()));
        }
        self.litellm_extra_body.values().for_each(|value| add_tokens(value, &mut secrets));
        secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
        // One may be a part of another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }
}

/// A word such as `throughput` is left, since the error that holds it may be classified by it.
fn could_be_a_token(text: &str) -> bool {
    is_masked(text) && !is_plain_word(text)
}

fn add_tokens(value: &Value, tokens: &mut Vec<String>) {
    match value {
        Value::String(text) if could_be_a_token(text) => tokens.push(text.clone()),
        Value::Array(items) => items.iter().for_each(|item| add_tokens(item, tokens)),
        Value::Object(fields) => fields.values().for_each(|field| add_tokens(field, tokens)),
        _ => {}
    }
}
