//! Taking a runtime's files back, by themselves or for a conversation.

use std::sync::Arc;

use lifeboat_history::Mark;
use lifeboat_protocol::{
    Code, Result,
    api::{Rewind, Rewound},
};
use lifeboat_runtime::{Moment, RequestKey, Runtime};
use lifeboat_store::{ConversationQuery, Write};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use uuid::Uuid;

use crate::{
    Core,
    conversation::{Change, Conversation},
    documents::Kind,
    idempotency,
    moments::{self, Sequel},
};

/// The answer to a rewind that had a request key. A repeat would take back what has been done since.
#[derive(Serialize, Deserialize)]
struct Answered<T> {
    fingerprint: Uuid,
    answer: T,
}

const ANSWER_KIND: &str = "rewind";

/// Has the answer stored with the change, so that no death of the server comes between them.
pub fn answer_with(
    change: &mut Change,
    owner: Uuid,
    request_key: Option<RequestKey>,
    answer: &impl Serialize,
) -> Result<()> {
    if let Some(RequestKey { key, fingerprint }) = request_key {
        change.also(Write::document(ANSWER_KIND, key, Some(owner), &Answered { fingerprint, answer })?);
    }
    Ok(())
}

/// Does `work` unless its request has been answered before. The answer is kept for as long as `owner`.
pub async fn once<T: Serialize + DeserializeOwned>(
    core: &Core,
    owner: Uuid,
    request_key: Option<RequestKey>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let Some(RequestKey { key, fingerprint }) = request_key else { return work.await };
    let kind = Kind::<Answered<T>>::named(ANSWER_KIND);
    let _turn = core.turns.take(key).await;
    if let Some(first) = core.documents.get(&kind, &key.to_string()).await? {
        return idempotency::check_same(Some(first.fingerprint), request_key).map(|()| first.answer);
    }
    let answered = Answered { fingerprint, answer: work.await? };
    core.documents.put(&kind, &key.to_string(), Some(owner), &answered).await?;
    Ok(answered.answer)
}

pub async fn runtime(
    core: &Arc<Core>,
    runtime: Runtime,
    to: Rewind,
    request_key: Option<RequestKey>,
) -> Result<Rewound> {
    let moment = moments::named(core, &runtime, to.action_id, to.step).await?;
    let moment = moment.ok_or_else(|| Code::InvalidRequest.because("give `action_id` or `step`"))?;
    let shared = core.clone();
    let key = request_key.map(|it| it.key);
    core.shutdown
        .detached(async move { once(&shared, runtime.id().0, request_key, runtime.rewind(moment, key)).await })
        .await
}

/// Whether a conversation's files go back with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Files {
    Rewind,
    Leave,
    /// Refused if others use the runtime.
    Unstated,
    /// Left if others use the runtime, or it has no history. For a protocol that cannot say.
    IfAlone,
}

/// `None` if they were left.
pub async fn files_of(
    core: &Core,
    conversation: &Arc<Conversation>,
    seq: u64,
    files: Files,
    request_key: Option<RequestKey>,
) -> Result<Option<Rewound>> {
    if files == Files::Leave {
        return Ok(None);
    }
    let runtime = core.runtimes.target_of(conversation.clone())?.runtime;
    if files == Files::IfAlone && !runtime.has_history() {
        return Ok(None);
    }
    let shared = || match files {
        Files::IfAlone => Ok(None),
        _ => {
            Err(Code::InvalidRequest.because("files: others use this runtime, so say whether their files go back too"))
        }
    };
    let on_it = ConversationQuery { runtime: Some(runtime.id()), ..ConversationQuery::default() };
    let sub_agents = core.conversations.descendants(conversation).await?;
    if files != Files::Rewind && core.conversations.count(&on_it).await? > 1 + sub_agents.len() as u64 {
        return shared();
    }
    let sequel = Sequel::after(conversation, seq).await?;
    let steps = runtime.steps().await?;
    let number = moments::step_at(&steps, conversation, seq, &sequel).await?.number;
    let later = steps.iter().filter(|step| step.number > number).flat_map(|step| &step.marks);
    let mut own_actions = sequel.actions;
    for sub_agent in &sub_agents {
        own_actions.extend(Sequel::after(sub_agent, 0).await?.actions);
    }
    let is_foreign = later.filter_map(Mark::action_id).any(|action| !own_actions.contains(&action));
    if files != Files::Rewind && is_foreign && runtime.record().owner.is_none() {
        return shared();
    }
    runtime.rewind(Moment::Step(number), request_key.map(|it| it.key)).await.map(Some)
}
