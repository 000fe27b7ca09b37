//! Takes a conversation back to one of its events: first the files, then the model's context.
//!
//! A server that dies between the two leaves the context as it was, and the next action's notice tells of the files.

use std::{future::ready, sync::Arc};

use futures::TryStreamExt;
use lifeboat_core::{
    conversation::{Change, Conversation, Progress, decode_event},
    rewind::{self, Files},
};
use lifeboat_protocol::{
    Code, Result,
    agent::Place,
    api::ConversationRewound,
    event::{Event, EventBody},
    state::ExecutionStatus,
};
use lifeboat_runtime::RequestKey;

use super::{Agents, history::History, reader::HistoryReader};

impl Agents {
    /// The conversation need not have an agent.
    pub async fn rewind(
        self: &Arc<Self>,
        conversation: Arc<Conversation>,
        seq: u64,
        files: Files,
        request_key: Option<RequestKey>,
    ) -> Result<ConversationRewound> {
        let agents = self.clone();
        let work = async move {
            rewind::once(
                &agents.core,
                conversation.id.0,
                request_key,
                agents.take_back(&conversation, seq, files, request_key),
            )
            .await
        };
        self.core.shutdown.detached(work).await
    }

    async fn take_back(
        &self,
        conversation: &Arc<Conversation>,
        seq: u64,
        files: Files,
        request_key: Option<RequestKey>,
    ) -> Result<ConversationRewound> {
        let _alone = conversation.control.rewinding.write().await;
        let snapshot = conversation.snapshot();
        if seq > snapshot.last_seq {
            return Err(Code::InvalidRequest.because(format!("seq: the log ends at event {}", snapshot.last_seq)));
        }
        let is_at_work = |conversation: &Arc<Conversation>| {
            let state = conversation.snapshot().state;
            state.execution_status == ExecutionStatus::Running
                || state.agent.as_ref().is_some_and(Progress::is_stopping)
                || self.core.in_flight.any_in(Some(conversation.id))
        };
        let sub_agents = self.core.conversations.descendants(conversation).await?;
        if is_at_work(conversation) || sub_agents.iter().any(is_at_work) {
            return Err(Code::Conflict.because("the conversation is at work; interrupt it, or wait, and then rewind"));
        }
        let event = conversation.events(seq.saturating_sub(1), (seq > 0).into()).await?.pop();
        let event = event.map(|json| decode_event(&json)).transpose()?;
        let files = rewind::files_of(&self.core, conversation, seq, files, request_key).await?;
        for sub_agent in &sub_agents {
            follow(sub_agent, event.as_ref(), files.is_some()).await?;
        }
        let (mut change, logged) = take_context_back(conversation, event.as_ref(), files.is_some()).await?;
        let answer = ConversationRewound { seq: logged, files };
        rewind::answer_with(&mut change, conversation.id.0, request_key, &answer)?;
        change.commit().await.map(|()| answer)
    }
}

/// To `event`, or to the start. Gives the change that is still to be committed, and the rewind's own `seq`.
async fn take_context_back(
    conversation: &Arc<Conversation>,
    event: Option<&Event>,
    with_files: bool,
) -> Result<(Change, u64)> {
    let to_seq = event.map_or(0, |event| event.seq);
    let mut reader = HistoryReader::new(conversation);
    reader.catch_up(to_seq).await?;
    let mut change = conversation.begin().await?;
    let logged = change.log(EventBody::Rewind { to_seq, files: with_files })?;
    if let Some(progress) = &mut change.state.agent {
        take_up(progress, &reader.history);
        progress.rewound_to = event.map(|event| Place { seq: event.seq, timestamp: event.timestamp, part: 0 });
        change.set_status(ExecutionStatus::Idle)?;
    }
    Ok((change, logged))
}

/// Takes a sub-agent back to the time of its ancestor's event, so that it neither recalls nor goes on with later work.
async fn follow(sub_agent: &Arc<Conversation>, of_ancestor: Option<&Event>, with_files: bool) -> Result<()> {
    let is_later = |event: &Event| of_ancestor.is_none_or(|limit| event.timestamp > limit.timestamp);
    let earlier = sub_agent.clone().read_back(u64::MAX).try_skip_while(|event| ready(Ok(is_later(event))));
    let event = std::pin::pin!(earlier).try_next().await?;
    if event.as_ref().map_or(0, |event| event.seq) == sub_agent.snapshot().last_seq {
        return Ok(());
    }
    take_context_back(sub_agent, event.as_ref(), with_files).await?.0.commit().await
}

/// Makes the part of `progress` that follows from the model's context agree with `history`.
pub(super) fn take_up(progress: &mut Progress, history: &History) {
    progress.last_message = history.last_message;
    progress.triggered_skills.clone_from(&history.triggered_skills);
    progress.invoked_skills.clone_from(&history.invoked_skills);
    // The system prompt is worked out again, from the files as they are now.
    progress.briefed = false;
    progress.wait = None;
    progress.held_child = None;
}
