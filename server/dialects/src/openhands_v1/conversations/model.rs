//! The native route that changes an agent's model or its key. It is here since the description is in OpenHands' words.

use lifeboat_http::{Caller, Json, Path, Reply, Routes};
use lifeboat_protocol::{
    Code, ConversationId,
    api::{AgentState, ModelChange},
};
use serde_json::{Map, Value};

use crate::openhands_v1::{
    agent::{read, with_llm},
    settings,
};

/// They describe one model, and would be wrong for another.
const OF_A_MODEL: [&str; 6] = [
    "capability_overrides",
    "input_cost_per_token",
    "max_input_tokens",
    "max_output_tokens",
    "model_canonical_name",
    "output_cost_per_token",
];

pub fn routes() -> Routes {
    Routes::tagged("agent")
        .patch("/api/conversations/{id}/agent/model", "Change the agent's model or its key", change_model)
        .about("From its next call.")
}

fn provider(model: &Value) -> Option<&str> {
    Some(model.as_str()?.split_once('/')?.0)
}

async fn change_model(
    caller: Caller,
    Path(id): Path<ConversationId>,
    Json(change): Json<ModelChange>,
) -> Reply<Json<AgentState>> {
    let agent = caller.agent(id).await?;
    let setup = agent.setup()?;
    let before = match &change.profile {
        Some(name) => settings::profile(&caller, name).await?,
        None => caller.core().vault.open_json(&setup.sealed)?["llm"].take(),
    };
    let mut llm = before.clone();
    let given = [("model", change.model), ("base_url", change.base_url), ("api_key", change.api_key.clone())];
    for (field, value) in given {
        if let Some(value) = value.as_deref().map(str::trim) {
            llm[field] = (!value.is_empty()).then_some(value).into();
        }
    }
    let has_moved = llm["base_url"] != before["base_url"]
        || llm["base_url"].is_null() && llm["model"] != before["model"] && {
            provider(&llm["model"]).is_none_or(|new| provider(&before["model"]) != Some(new))
        };
    let mut llm: Map<String, Value> = read("llm", &llm)?;
    if has_moved {
        if change.api_key.is_none() && !before["api_key"].is_null() {
            return Err(Code::InvalidRequest.because("api_key: is needed for another provider or address").into());
        }
        // Its other credentials were not meant for there either.
        llm.retain(|field, _| ["model", "base_url", "api_key", "usage_id"].contains(&field.as_str()));
    } else if llm.get("model") != before.get("model") {
        llm.retain(|field, _| !OF_A_MODEL.contains(&field.as_str()));
    }
    caller.may_call_model(&read("llm", &llm.clone().into())?)?;
    agent.replace_setup(with_llm(&setup, &caller.core().vault, llm)?).await?;
    Ok(Json(agent.report().await?))
}
