//! Reading and changing the settings. A change is a JSON merge patch (RFC 7386): null goes back to the default.

use axum::http::StatusCode;
use lifeboat_protocol::{Code, Result};
use serde_json::{Value, json};

use super::{
    Object, Owner, Saved,
    keys::{self, Exposure},
    profiles,
    schema::{AGENT, CONVERSATION},
};
use crate::{
    app::App,
    http::{Json, Path, Reply},
};

pub fn merge(target: &mut Object, patch: Object) {
    for (name, change) in patch {
        match (target.get_mut(&name), change) {
            (_, Value::Null) => drop(target.shift_remove(&name)),
            (Some(Value::Object(inner)), Value::Object(change)) => merge(inner, change),
            (_, Value::Object(change)) => {
                let mut inner = Object::new();
                merge(&mut inner, change);
                target.insert(name, inner.into());
            }
            (_, value) => drop(target.insert(name, value)),
        }
    }
}

fn render(app: &App, saved: &Saved, exposure: Exposure) -> Result<Json<Value>> {
    let mut agent = AGENT.complete(&saved.agent);
    let llm_api_key_is_set = keys::has_key(&agent["llm"]);
    keys::expose(app, &mut agent, exposure)?;
    Ok(Json(json!({
        "agent_settings": agent, "conversation_settings": CONVERSATION.complete(&saved.conversation),
        "llm_api_key_is_set": llm_api_key_is_set, "active_profile": saved.active_profile,
        "active_agent_profile_id": null, "active_meta_profile": null, "misc_settings": saved.misc,
    })))
}

pub async fn get(owner: Owner) -> Reply<Json<Value>> {
    Ok(render(&owner.0.app, &owner.read().await?, owner.exposure()?)?)
}

pub async fn patch(owner: Owner, Json(request): Json<Object>) -> Reply<Json<Value>> {
    Ok(owner.change(|saved| apply(&owner.0.app, saved, request.into())).await?)
}

fn apply(app: &App, saved: &mut Saved, mut request: Value) -> Result<Json<Value>> {
    let refuse = |what| Err(Code::Unsupported.because(format!("Lifeboat does not support {what}")));
    if !request["active_agent_profile_id"].is_null() || !request["active_meta_profile"].is_null() {
        return refuse("agent profiles or meta profiles");
    }
    if request["agent_settings_diff"]["agent_kind"] == "acp" {
        return refuse("ACP agents");
    }
    match request.get("active_profile") {
        Some(Value::String(name)) => profiles::make_active(saved, name)?,
        Some(Value::Null) => saved.active_profile = None,
        Some(_) => return Err(Code::InvalidRequest.because("active_profile: expected a name or null")),
        None => {}
    }
    let mut asked = ["active_profile", "active_agent_profile_id", "active_meta_profile"]
        .iter()
        .any(|name| request.get(name).is_some());
    let parts = [
        ("agent_settings_diff", &mut saved.agent),
        ("conversation_settings_diff", &mut saved.conversation),
        ("misc_settings_diff", &mut saved.misc),
    ];
    for (name, part) in parts {
        let mut diff = request[name].take();
        keys::unseal(app, &mut diff)?;
        keys::unmask(&mut diff, &part.clone().into());
        match diff {
            Value::Object(diff) => merge(part, diff),
            Value::Null => continue,
            _ => return Err(Code::InvalidRequest.because(format!("{name}: expected an object"))),
        }
        asked = true;
    }
    if !asked {
        return Err(Code::InvalidArgument.because("nothing to change: give a `…_settings_diff` or `active_profile`"));
    }
    AGENT.check(&saved.agent).and(CONVERSATION.check(&saved.conversation))?;
    let agent = AGENT.complete(&saved.agent);
    profiles::parse(&agent["llm"])?;
    for (name, server) in agent["mcp_config"].as_object().into_iter().flatten() {
        if !server["url"].is_string() && !server["command"].is_string() {
            return Err(Code::InvalidRequest.because(format!("mcp_config.{name}: needs a `url` or a `command`")));
        }
    }
    render(app, saved, Exposure::Masked)
}

async fn patch_mcp_server(owner: Owner, name: String, must_exist: bool, server: Option<Object>) -> Reply<Json<Value>> {
    let change =
        |saved: &mut Saved| match (must_exist, saved.agent.get("mcp_config").and_then(|servers| servers.get(&name))) {
            (true, None) => Err(Code::NotFound.because(format!("the settings have no MCP server `{name}`"))),
            (false, Some(_)) => {
                Err(Code::Conflict.because(format!("the settings already have an MCP server `{name}`")))
            }
            _ => apply(&owner.0.app, saved, json!({"agent_settings_diff": {"mcp_config": {name: server}}})),
        };
    Ok(owner.change(change).await?)
}

pub async fn add_mcp_server(
    owner: Owner,
    Path(name): Path<String>,
    Json(server): Json<Object>,
) -> Reply<(StatusCode, Json<Value>)> {
    Ok((StatusCode::CREATED, patch_mcp_server(owner, name, false, Some(server)).await?))
}

pub async fn change_mcp_server(
    owner: Owner,
    Path(name): Path<String>,
    Json(patch): Json<Object>,
) -> Reply<Json<Value>> {
    patch_mcp_server(owner, name, true, Some(patch)).await
}

pub async fn remove_mcp_server(owner: Owner, Path(name): Path<String>) -> Reply<Json<Value>> {
    patch_mcp_server(owner, name, true, None).await
}
