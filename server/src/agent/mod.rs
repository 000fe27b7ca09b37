//! The agent: a model, its tools, and the loop between them.
//!
//!   a person's command -> the stored state -> `decide` -> a model call or a tool -> the log -> `decide` ...
//!
//! One task for each running conversation carries the decisions out. It keeps nothing that the log and the state do
//! not hold, so a later server goes on where it stopped. Commands only change the state, and never wait for the task.

mod asides;
mod briefing;
mod commands;
mod consult;
mod control;
mod decide;
mod fork;
mod gate;
mod history;
mod progress;
mod run;
mod settings;
mod setup;
pub mod tools;

use std::sync::Arc;

use lifeboat_protocol::{Code, Result, state::ExecutionStatus};
use lifeboat_provider::{Client, Policy};
use lifeboat_store::ConversationQuery;

pub use self::{
    commands::{Agent, Letter},
    control::Control,
    fork::{Fork, Parentage},
    progress::{Confirmation, Progress, Risk, SecurityAnalyzer},
    settings::read,
    setup::{Launch, Setup},
};
use crate::app::App;

/// What all agents share.
pub struct Agents {
    client: Client,
    policy: Policy,
    gates: gate::Gates,
}

impl Agents {
    pub fn new(settings: &lifeboat_provider::Settings) -> Result<Self> {
        let policy = settings.resolve().map_err(|fault| Code::InvalidRequest.because(fault))?;
        Ok(Self { client: Client::new(policy.zone().clone()), policy, gates: gate::Gates::default() })
    }
}

/// Takes up the runs that an earlier server left.
pub async fn resume_runs(app: &Arc<App>) -> Result<()> {
    let running = ConversationQuery { status: Some(ExecutionStatus::Running), ..ConversationQuery::default() };
    for id in app.store.conversations(&running).await? {
        Agent::of(app, app.conversations.get(id).await?)?.rouse();
    }
    // There may be many, and few have anything left to do, so the start does not wait for them.
    let app = app.clone();
    tokio::spawn(async move {
        if let Err(error) = settle_paused_runs(&app).await {
            tracing::warn!(%error, "a paused run's open call will get its result only when the run goes on");
        }
    });
    Ok(())
}

async fn settle_paused_runs(app: &Arc<App>) -> Result<()> {
    let paused = ConversationQuery { status: Some(ExecutionStatus::Paused), ..ConversationQuery::default() };
    for id in app.store.conversations(&paused).await? {
        let Some(conversation) = app.conversations.find(id).await? else { continue };
        if conversation.snapshot().state.agent.as_ref().is_some_and(Progress::is_stopping) {
            Agent::of(app, conversation)?.rouse();
        }
    }
    Ok(())
}

/// Keeps both ends of a long text: a build prints its plan first and its failure last.
fn clipped(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let (head, tail) = (text.floor_char_boundary(max_bytes / 2), text.ceil_char_boundary(text.len() - max_bytes / 2));
    format!("{}\n[{} bytes truncated]\n{}", &text[..head], tail - head, &text[tail..])
}
