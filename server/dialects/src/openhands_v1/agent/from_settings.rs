//! Front-ends send their saved settings in place of an agent.

use serde_json::{Value, json};

use super::{Object, description::condenser_defaults, unused::Unused};

pub fn agent_from_settings(mut settings: Object, unused: &mut Unused) -> Value {
    let kind = if settings.shift_remove("agent_kind").is_some_and(|kind| kind == "acp") { "ACPAgent" } else { "Agent" };
    let usual_tools = json!([{"name": "terminal"}, {"name": "file_editor"}, {"name": "task_tracker"}]);
    let mut agent = json!({"kind": kind, "tools": usual_tools});
    for field in ["llm", "tools", "mcp_config", "agent_context", "persona", "tool_concurrency_limit"] {
        if let Some(value) = settings.shift_remove(field).filter(|value| !value.is_null()) {
            agent[field] = value;
        }
    }
    agent["condenser"] = condenser(take_object(&mut settings, "condenser"), &agent["llm"], unused);

    // The critic's other settings ask for nothing while it is off.
    let mut verification = take_object(&mut settings, "verification");
    verification.retain(|name, _| name == "critic_enabled" || !name.starts_with("critic_"));
    let defaults = json!({
        "confirmation_mode": false,
        "critic_enabled": false,
        "enable_iterative_refinement": false,
        "max_refinement_iterations": 3,
    });
    unused.examine("agent_settings.verification", &verification, &defaults);

    settings.shift_remove("schema_version");
    let defaults = json!({"agent": "CodeActAgent", "enable_classify_and_switch_llm_tool": false});
    unused.examine("agent_settings", &settings, &defaults);
    agent
}

fn take_object(settings: &mut Object, name: &str) -> Object {
    match settings.shift_remove(name) {
        Some(Value::Object(fields)) => fields,
        _ => Object::new(),
    }
}

fn condenser(mut given: Object, llm: &Value, unused: &mut Unused) -> Value {
    let is_disabled = given.shift_remove("enabled").is_some_and(|enabled| enabled == false);
    let does_nothing = given.shift_remove("condenser_kind").is_some_and(|kind| kind == "no_op");
    if is_disabled || does_nothing || !llm.is_object() {
        return json!({"kind": "NoOpCondenser"});
    }
    let mut condenser = json!({"kind": "LLMSummarizingCondenser", "llm": llm});
    condenser["llm"]["usage_id"] = "condenser".into();
    for field in ["max_size", "max_tokens", "keep_first"] {
        if let Some(limit) = given.shift_remove(field).filter(|limit| !limit.is_null()) {
            condenser[field] = limit;
        }
    }
    unused.examine("agent_settings.condenser", &given, &condenser_defaults());
    condenser
}
