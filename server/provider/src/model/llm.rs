//! OpenHands' `llm` object. It holds keys, so it cannot be serialised, and its `Debug` shows only the model.

use std::{collections::BTreeMap, fmt, time::Duration};

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::catalog::{self, Route, Wire};

/// An hour. A longer pause belongs to the policy, whose waits are visible and outlive the server.
const MAX_QUICK_WAIT_SECONDS: f64 = 3600.0;
/// Shorter values are placeholders such as `none`, and masking them would garble ordinary words.
const MIN_SECRET_BYTES: usize = 6;

/// Fields that have no bearing on a call that we make, or whose every value is in effect honoured.
const HARMLESS: [&str; 11] = [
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
    pub(super) api_mode: ApiMode,
    pub(super) model_canonical_name: Option<String>,
    pub(super) capability_overrides: Map<String, Value>,
    pub(super) extra_headers: Option<BTreeMap<String, String>>,
    pub(super) litellm_extra_body: Map<String, Value>,
    pub(super) num_retries: Option<u32>,
    retry_multiplier: Option<f64>,
    retry_min_wait: f64,
    retry_max_wait: f64,
    pub(super) timeout: Option<f64>,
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
            api_mode: ApiMode::Auto,
            model_canonical_name: None,
            capability_overrides: Map::new(),
            extra_headers: None,
            litellm_extra_body: Map::new(),
            num_retries: None,
            retry_multiplier: None,
            retry_min_wait: 8.0,
            retry_max_wait: 64.0,
            timeout: Some(300.0),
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
            value => !HARMLESS.contains(&name) && (name, value.as_str()) != ("auth_type", Some("api_key")),
        };
        let fields = self.other.iter().filter(|(name, value)| is_set(name, value)).map(|(name, _)| name.clone());
        let overrides = self.capability_overrides.keys().filter(|name| *name != "supports_reasoning_effort");
        let route = Route::of(self).ok();
        let wire = route.as_ref().map(|route| route.wire);
        let by_wire = [
            ("top_k", self.top_k.is_some() && route.is_some_and(|route| !route.takes_top_k())),
            ("seed", self.seed.is_some() && matches!(wire, Some(Wire::Anthropic | Wire::Responses))),
        ];
        fields
            .chain(overrides.map(|name| format!("capability_overrides.{name}")))
            .chain(by_wire.into_iter().filter(|(_, dropped)| *dropped).map(|(name, _)| name.to_owned()))
            .collect()
    }

    /// How many tokens a prompt may hold: `max_input_tokens`, else the size of a well-known model.
    pub fn context_window(&self) -> Option<u64> {
        self.max_input_tokens.or_else(|| catalog::known(self).map(|model| model.context_window))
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
        let key = self.api_key.iter().map(ExposeSecret::expose_secret);
        let headers = self.extra_headers.iter().flatten().map(|(_, value)| value.trim_start_matches("Bearer "));
        let secrets = key.chain(headers).filter(|secret| secret.len() >= MIN_SECRET_BYTES);
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }
}
