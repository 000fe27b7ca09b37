//! Conversations and their events. Creating, getting and deleting one are native routes, which answer in this shape.

mod catalog;
mod commands;
mod events;
mod info;
mod project;
mod socket;
mod stats;

use lifeboat_protocol::{ConversationId, Result};
use serde_json::{Map, Value};

pub use self::{
    catalog::batch_of_conversations,
    events::SendMessage,
    info::{ConversationInfo, Detail},
};
use super::{TAG, settings};
use crate::{agent::Agent, dialect::Routes, http::Caller};

/// The most that a page or a batch may hold.
const PAGE: usize = 100;

pub fn routes() -> Routes {
    let at = |rest: &str| format!("/api/conversations/{{id}}{rest}");
    Routes::tagged(TAG)
        .get("/api/conversations/search", "Search conversations", catalog::search)
        .get("/api/conversations/count", "Count conversations", catalog::count)
        .patch(&at(""), "Change a conversation's title or tags", catalog::update)
        .post(&at("/fork"), "Fork a conversation", catalog::fork)
        .post(&at("/run"), "Run the agent, allow its held calls, or end its wait for the provider", commands::run)
        .post(&at("/pause"), "Pause the agent", commands::pause)
        .post(&at("/interrupt"), "Pause the agent, and stop what it is doing", commands::interrupt)
        .post(&at("/confirmation_policy"), "Set which calls wait for a person", commands::confirmation_policy)
        .post(&at("/security_analyzer"), "Set who rates a call's risk", commands::security_analyzer)
        .post(&at("/switch_llm"), "Replace the agent's model or its key", commands::switch_llm)
        .post(&at("/switch_profile"), "Give the agent a stored profile's model", commands::switch_profile)
        .post(&at("/ask_agent"), "Ask the agent a question aside", commands::ask_agent)
        .post(&at("/condense"), "Condense the agent's history", commands::condense)
        .get(&at("/agent_final_response"), "Get the agent's last words", commands::final_response)
        .post(&at("/events/respond_to_confirmation"), "Allow or refuse the held calls", commands::respond)
        .post(&at("/events"), "Send the agent a message", events::send)
        .get(&at("/events"), "Get several events", events::batch)
        .get(&at("/events/search"), "Search events", events::search)
        .get(&at("/events/count"), "Count events", events::count)
        .get(&at("/events/{event_id}"), "Get an event", events::get)
        .get("/sockets/events/{id}", "Follow events on a WebSocket", socket::follow)
}

async fn agent_of(caller: &Caller, id: ConversationId) -> Result<Agent> {
    Agent::of(&caller.app, caller.conversation(id).await?)
}

/// Opens the keys that a front-end got sealed with its settings. Only the server's key is given any.
pub fn unsealed(caller: &Caller, fields: Map<String, Value>) -> Result<Map<String, Value>> {
    let mut value = Value::Object(fields);
    if caller.confined_to.is_none() {
        settings::unseal(&caller.app, &mut value)?;
    }
    Ok(if let Value::Object(fields) = value { fields } else { Map::new() })
}

fn page_size(limit: Option<usize>) -> Result<usize> {
    match limit.unwrap_or(PAGE) {
        limit @ 1..=PAGE => Ok(limit),
        _ => Err(lifeboat_protocol::Code::InvalidRequest.because(format!("limit: must be from 1 to {PAGE}"))),
    }
}

/// The values of a parameter that may be given many times.
fn repeated(query: Option<&str>, name: &str) -> Vec<String> {
    let url = reqwest::Url::parse(&format!("http://host/?{}", query.unwrap_or_default()));
    let pairs = url.iter().flat_map(|url| url.query_pairs());
    pairs.filter(|(key, _)| key == name).map(|(_, value)| value.into_owned()).collect()
}
