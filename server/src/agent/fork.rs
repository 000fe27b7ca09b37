//! A copy of a conversation, up to some event, that goes its own way. It shares the runtime, and so the files.

use std::sync::Arc;

use futures::TryStreamExt;
use lifeboat_protocol::{
    Code, ConversationId, Result,
    agent::{Place, ToolOutcome},
    event::EventBody,
    state::ExecutionStatus,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::{Agent, Progress, history::History};
use crate::{
    actions::Target,
    conversation::{Conversation, State, check_id, now},
    mcp, secrets,
};

/// The copy is one transaction, which other writers wait for.
const FORK_EVENTS: u64 = 20_000;

pub struct Fork {
    pub id: Option<ConversationId>,
    pub title: Option<String>,
    pub tags: Option<Map<String, Value>>,
    /// The last event to copy; all if absent.
    pub through: Option<Place>,
    pub reset_metrics: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Parentage {
    pub conversation: ConversationId,
    pub through: Option<Place>,
}

impl Agent {
    pub async fn fork(&self, fork: Fork) -> Result<Arc<Conversation>> {
        let agent = self.clone();
        self.app.detached(async move { agent.copy(fork).await }).await
    }

    async fn copy(&self, fork: Fork) -> Result<Arc<Conversation>> {
        let (app, source) = (&self.app, self.conversation.snapshot());
        let target = Target::conversation(app, self.conversation.clone())?;
        let (id, last_seq) = (fork.id.unwrap_or_else(|| Uuid::now_v7().into()), fork.through.map(|place| place.seq));
        check_id(app, id)?;
        let _turn = app.creations.take(id.0).await;
        if app.conversations.find(id).await?.is_some() {
            return Err(Code::Conflict.because(format!("the conversation {id} already exists")));
        }
        if last_seq.unwrap_or(source.last_seq) > FORK_EVENTS {
            return Err(Code::TooLarge.because(format!("a fork may copy {FORK_EVENTS} events of the log at most")));
        }
        let Progress { confirmation, analyzer, briefed, totals, .. } = source.state.agent.clone().unwrap_or_default();
        let totals = if fork.reset_metrics { self.settings()?.1.empty_totals() } else { totals };
        let mut change = app.conversations.draft(State {
            id,
            created_at: now(),
            fingerprint: None,
            execution_status: ExecutionStatus::Idle,
            title: fork.title,
            tags: fork.tags.map_or_else(|| source.state.tags.clone(), Arc::new),
            forked_from: Some(Parentage { conversation: self.conversation.id, through: fork.through }),
            agent: Some(Progress { confirmation, analyzer, briefed, totals, ..Progress::default() }),
            ..(*source.state).clone()
        })?;
        source.setup.iter().try_for_each(|setup| change.set_setup((**setup).clone()))?;
        let (mut history, mut events) = (History::default(), Box::pin(self.conversation.clone().read(0)));
        while history.seq < last_seq.unwrap_or(source.last_seq)
            && let Some(event) = events.try_next().await?
        {
            change.copy(&event)?;
            if let EventBody::Message(message) = &event.body {
                change.progress().last_message = Some(change.place());
                change.progress().triggered_skills.extend(message.skills.iter().cloned());
            }
            history.apply(event);
        }
        // They are the source's to make. On the same files, making them here too would run them twice.
        for call in &history.pending {
            let error = "This call belongs to the conversation that this one was forked from.".to_owned();
            change.log(call.result(ToolOutcome::Failed { error }))?;
        }
        change.log(EventBody::Status { execution_status: ExecutionStatus::Idle })?;
        let servers = mcp::servers(app, target.runtime.id(), target.scope()).await?;
        change.also(mcp::document(app, id.0, &servers)?);
        secrets::Initial::copy_of(app, &target).insert(app, &target.runtime, change).await
    }
}
