//! Which fields of OpenHands' objects are public. Conversations, settings and profiles all show by these.

use lifeboat_core::{
    secrets::Secrecy::{self, Argument, CapabilityUrl, List, Program, Public, Secret, Url},
    upgrade::Hiders,
};
use lifeboat_http::openhands::MASK;
use serde_json::Value;

#[rustfmt::skip]
pub const LLM: Secrecy = Secrecy::fields(&[
    (&[
        "api_mode", "api_version", "auth_type", "aws_profile_name", "aws_region_name", "aws_role_name",
        "aws_session_name", "caching_prompt", "custom_tokenizer", "disable_stop_word", "disable_vision", "drop_params",
        "enable_encrypted_reasoning", "extended_thinking_budget", "force_string_serializer", "inline_image_urls",
        "input_cost_per_token", "is_subscription", "kind", "log_completions", "log_completions_folder",
        "max_input_tokens", "max_message_chars", "max_output_tokens", "model", "model_canonical_name", "modify_params",
        "native_tool_calling", "num_retries", "openrouter_app_name", "output_cost_per_token", "prompt_cache_retention",
        "provider_connection_id", "reasoning_effort", "reasoning_summary", "retry_max_wait", "retry_min_wait",
        "retry_multiplier", "seed", "stream", "stream_idle_timeout", "subscription_vendor", "temperature", "timeout",
        "top_k", "top_p", "usage_id",
    ], Public),
    (&["capability_overrides"], Secrecy::by_name(&Public)),
    (&["base_url", "ollama_base_url", "openrouter_site_url", "aws_bedrock_runtime_endpoint"], Url),
    (&["api_key", "extra_headers", "litellm_extra_body"], Secret),
]);

const MCP_AUTH: Secrecy =
    Secrecy::Object { fields: &[(&["strategy", "type", "header_name"], Public)], others: &Secret };

const MCP_SERVER: Secrecy = Secrecy::fields(&[
    (&["cwd", "description", "enabled", "keep_alive", "sse_read_timeout", "timeout", "transport", "type"], Public),
    (&["command"], Program),
    (&["args"], List(&Argument)),
    (&["url"], CapabilityUrl),
    (&["icon"], Url),
    (&["env", "headers"], Secret),
    (&["auth"], MCP_AUTH),
]);

const MCP_CONFIG: Secrecy =
    Secrecy::Object { fields: &[(&["mcpServers", "mcp_servers"], Secrecy::by_name(&MCP_SERVER))], others: &MCP_SERVER };

#[rustfmt::skip]
const SKILLS: Secrecy = List(&Secrecy::fields(&[
    (&[
        "allowed_tools", "compatibility", "content", "description", "disable_model_invocation",
        "is_agentskills_format", "license", "name", "source", "version",
    ], Public),
    (&["trigger", "metadata", "resources"], Secrecy::by_name(&Public)),
    (&["inputs"], List(&Secrecy::by_name(&Public))),
    (&["mcp_tools"], MCP_CONFIG),
]));

const SECRET_SOURCE: Secrecy = Secrecy::Object { fields: &[(&["kind", "description"], Public)], others: &Secret };

#[rustfmt::skip]
const CONTEXT: Secrecy = Secrecy::fields(&[
    (&[
        "current_datetime", "disabled_skills", "load_memory", "load_project_skills", "load_public_skills",
        "load_user_skills", "marketplace_path", "system_message_suffix", "user_message_suffix",
    ], Public),
    (&["skills"], SKILLS),
    (&["secrets"], Secrecy::by_name(&SECRET_SOURCE)),
]);

#[rustfmt::skip]
const CONDENSER: Secrecy = Secrecy::fields(&[
    (&[
        "condenser_kind", "enabled", "hard_context_reset_context_scaling", "hard_context_reset_max_retries",
        "keep_first", "kind", "max_size", "max_tokens", "minimum_progress",
    ], Public),
    (&["llm"], LLM),
]);

const VERIFICATION: Secrecy = Secrecy::fields(&[
    (&["critic_mode", "critic_model_name", "security_analyzer"], Public),
    (&["critic_server_url"], Url),
]);

/// An `agent`, or the `agent_settings` that a front-end saves.
#[rustfmt::skip]
pub const AGENT: Secrecy = Secrecy::fields(&[
    (&[
        "active_meta_profile", "agent", "agent_kind", "filter_tools_regex", "include_default_tools", "kind", "persona",
        "security_policy_filename", "system_prompt", "system_prompt_filename", "tool_concurrency_limit",
    ], Public),
    (&["llm"], LLM),
    (&["meta_profile_llms"], Secrecy::by_name(&LLM)),
    (&["tools"], List(&Secrecy::fields(&[(&["name"], Public), (&["params"], Secret)]))),
    (&["system_prompt_kwargs"], Secret),
    (&["mcp_config"], MCP_CONFIG),
    (&["agent_context"], CONTEXT),
    (&["condenser"], CONDENSER),
    (&["verification"], VERIFICATION),
]);

pub const CONVERSATION_SETTINGS: Secrecy = Secrecy::fields(&[(&["security_analyzer"], Public)]);

pub const HIDERS: Hiders = Hiders { agent: hide_agent, skills: hide_skills, workspace: hide_workspace };

/// Leaves what OpenHands' own models still accept.
pub fn hide_agent(agent: &mut Value) {
    AGENT.hide(agent, MASK);
    for pointer in ["/llm/api_key", "/condenser/llm/api_key", "/agent_context/secrets"] {
        agent.pointer_mut(pointer).map(Value::take);
    }
}

pub fn hide_skills(skills: &mut Value) {
    SKILLS.hide(skills, MASK);
}

/// A remote workspace's own description has the key to its server.
fn hide_workspace(workspace: &mut Value) {
    workspace.get_mut("api_key").map(Value::take);
}
