//! A copy of a conversation, up to some event, that goes its own way: with the files as they were then, in a runtime
//! of its own, or else on the runtime of its source.

use std::sync::Arc;

use futures::TryStreamExt;
use lifeboat_core::{
    conversation::{Conversation, Parentage, Progress, State, now},
    lifecycle::{self, check_id},
    moments::{self, Sequel},
};
use lifeboat_protocol::{
    Code, ConversationId, Result,
    agent::{Place, ToolOutcome},
    event::EventBody,
    state::{ExecutionStatus, ForkPoint},
};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::{Agent, reader::HistoryReader, rewind::take_up};

/// The copy is one transaction, which other writers wait for.
const FORK_EVENTS: u64 = 20_000;

pub struct Fork {
    pub id: Option<ConversationId>,
    pub title: Option<String>,
    pub tags: Option<Map<String, Value>>,
    /// The last event to copy; all if absent.
    pub through: Option<Place>,
    pub reset_metrics: bool,
    pub has_own_files: bool,
}

impl Agent {
    pub async fn fork(&self, fork: Fork) -> Result<Arc<Conversation>> {
        let agent = self.clone();
        self.core.shutdown.detached(async move { agent.copy(fork).await }).await
    }

    async fn copy(&self, fork: Fork) -> Result<Arc<Conversation>> {
        let core = &self.core;
        let source = self.conversation.snapshot();
        let target = core.runtimes.target_of(self.conversation.clone())?;
        let id = fork.id.unwrap_or_else(|| Uuid::now_v7().into());
        let last_seq = fork.through.map_or(source.last_seq, |place| place.seq);
        check_id(core, id)?;
        let _turn = core.turns.take(id.0).await;
        if core.conversations.find(id).await?.is_some() {
            return Err(Code::Conflict.because(format!("the conversation {id} already exists")));
        }
        if last_seq > FORK_EVENTS {
            return Err(Code::TooLarge.because(format!("a fork may copy {FORK_EVENTS} events of the log at most")));
        }
        let Progress { confirmation, analyzer, briefed, skills_at, totals, .. } =
            source.state.agent.clone().unwrap_or_default();
        let totals = if fork.reset_metrics { self.spec()?.empty_totals() } else { totals };
        let mut reader = HistoryReader::new(&self.conversation);
        reader.catch_up(last_seq).await?;
        let mut progress = Progress { confirmation, analyzer, totals, ..Progress::default() };
        take_up(&mut progress, &reader.history);
        progress.briefed = briefed;
        progress.skills_at = skills_at.filter(|seq| *seq <= last_seq);

        let sequel = Sequel::after(&self.conversation, last_seq).await?;
        let mut runtime = target.runtime.clone();
        let mut workspace = source.state.workspace.clone();
        if fork.has_own_files {
            let mut point = ForkPoint { runtime_id: runtime.id(), action_id: None, step: None };
            if fork.through.is_some() {
                point.step = Some(
                    moments::step_at(&runtime.steps().await?, &self.conversation, last_seq, &sequel).await?.number,
                );
            }
            runtime = lifecycle::fork_runtime(core, point, id).await?;
            if source.state.working_dir.is_none() {
                Arc::make_mut(&mut workspace)
                    .insert("working_dir".into(), runtime.record().layout.working_dir.clone().into());
            }
        }
        let mut change = core.conversations.draft(State {
            id,
            runtime_id: runtime.id(),
            workspace,
            created_at: now(),
            fingerprint: None,
            execution_status: ExecutionStatus::Idle,
            title: fork.title,
            tags: fork.tags.map_or_else(|| source.state.tags.clone(), Arc::new),
            forked_from: Some(Parentage { conversation: self.conversation.id, through: fork.through }),
            parent: None,
            notices_before: Some(if fork.has_own_files { 0 } else { runtime.notice_count() }),
            agent: Some(progress),
            ..(*source.state).clone()
        })?;
        source.setup.iter().try_for_each(|setup| change.set_setup((**setup).clone()))?;
        let mut events = Box::pin(self.conversation.clone().read(0));
        while let Some(event) = events.try_next().await?.filter(|event| event.seq <= last_seq) {
            change.copy(&event)?;
        }
        // They are the source's to make. Whatever they do outside the sandbox would be done twice.
        for call in &reader.history.pending {
            let error = "This call belongs to the conversation that this one was forked from.".to_owned();
            change.log(call.result(ToolOutcome::Failed { error }))?;
        }
        if !fork.has_own_files && !sequel.is_empty() {
            change.log(EventBody::Rewind { to_seq: change.last_seq(), files: false })?;
        }
        change.log(EventBody::Status { execution_status: ExecutionStatus::Idle })?;
        lifecycle::insert_fork(core, &target, change).await
    }
}
