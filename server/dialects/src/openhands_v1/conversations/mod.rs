//! Conversations and their events.

mod catalog;
mod commands;
mod events;
pub mod info;
pub mod lifecycle;
pub mod model;
pub mod project;
mod socket;
mod stats;
mod trajectory;

use lifeboat_http::{
    IDEMPOTENCY_KEY, Repeat, Routes,
    media::{Messages, Zip},
};

use super::answers::TAG;

pub fn routes() -> Routes {
    let at = |rest: &str| format!("/api/conversations/{{id}}{rest}");
    Routes::tagged(TAG)
        .get("/api/conversations/search", "Search conversations", catalog::search)
        .get("/api/conversations/count", "Count conversations", catalog::count)
        .patch(&at(""), "Change a conversation's title or tags", catalog::update)
        .post(&at("/fork"), "Fork a conversation", catalog::fork)
        .post(&at("/navigate"), "Take a conversation back to one of its events", commands::navigate)
        .about("The files go back too, unless others use the runtime.")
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
        .repeats(Repeat::ByHeader(IDEMPOTENCY_KEY))
        .get(&at("/events"), "Get several events", events::batch)
        .get(&at("/events/search"), "Search events", events::search)
        .get(&at("/events/count"), "Count events", events::count)
        .get(&at("/events/{event_id}"), "Get an event", events::get)
        .get("/api/file/download-trajectory/{id}", "Download a conversation's events as a zip", trajectory::download)
        .answers::<Zip>()
        .get("/sockets/events/{id}", "Follow events on a WebSocket", socket::follow)
        .answers::<Messages<project::Projected>>()
}
