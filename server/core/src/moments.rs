//! Finds the step of the file history that an action, or an event of a conversation, stands for.

use std::{collections::HashSet, pin::pin, sync::Arc};

use futures::TryStreamExt;
use jiff::Timestamp;
use lifeboat_history::{Mark, PinnedStep, Step};
use lifeboat_protocol::{
    ActionId, Code, Result,
    event::{Event, EventBody},
};
use lifeboat_runtime::{Moment, Runtime, no_such_step};
use lifeboat_store::{ConversationQuery, Store};

use crate::{Core, conversation::Conversation};

/// `None` if a request names neither an action nor a step.
pub async fn named(
    core: &Core,
    runtime: &Runtime,
    action: Option<ActionId>,
    step: Option<u64>,
) -> Result<Option<Moment>> {
    if action.is_some_and(|action| core.in_flight.is_under_way(action)) {
        return Err(Code::Conflict.because("that action is still under way"));
    }
    named_in(&core.store, runtime, action, step).await
}

pub(crate) async fn named_in(
    store: &Store,
    runtime: &Runtime,
    action: Option<ActionId>,
    step: Option<u64>,
) -> Result<Option<Moment>> {
    let Some(action) = action else { return Ok(step.map(Moment::Step)) };
    if step.is_some() {
        return Err(Code::InvalidRequest.because("name an action or a step, not both"));
    }
    if let Some((owner, accepted)) = store.acceptance(action).await? {
        let on_it = ConversationQuery { runtime: Some(runtime.id()), ..ConversationQuery::default() };
        if owner == runtime.id().0 || store.conversations(&on_it).await?.contains(&owner.into()) {
            return Ok(Some(Moment::After(action, accepted)));
        }
    }
    // A step outlasts the record of its action.
    let step = runtime.steps().await?.into_iter().find(|step| step.follows(action));
    let unknown = || Code::NotFound.because(format!("runtime {} has had no action {action}", runtime.id()));
    step.map(|step| Some(Moment::After(action, step.at))).ok_or_else(unknown)
}

/// The files as a conversation found them: at its first message, or with none at its creation. A fork's are those of
/// its source, and so is the runtime that is given with them.
pub async fn start_of(core: &Core, conversation: &Arc<Conversation>) -> Result<(Runtime, PinnedStep)> {
    let mut conversation = conversation.clone();
    let first = {
        let is_message = |event: &Event| std::future::ready(matches!(event.body, EventBody::Message(_)));
        let has_agent = conversation.snapshot().state.agent.is_some();
        let mut messages = pin!(conversation.clone().read(0).try_filter(is_message));
        if has_agent { messages.try_next().await? } else { None }
    };
    while let Some(source) = conversation.snapshot().state.forked_from
        && first.as_ref().is_some_and(|message| message.timestamp < conversation.snapshot().state.created_at)
    {
        let gone =
            || Code::NoSuchStep.because("it began in the conversation that it was forked from, which is deleted");
        conversation = core.conversations.find(source.conversation).await?.ok_or_else(gone)?;
    }
    let runtime = core.runtimes.get(conversation.runtime_id)?;
    let steps = runtime.steps().await?;
    let seq = first.as_ref().map_or(0, |message| message.seq - 1);
    let next_message = first.map(|message| Mark::Message { seq: message.seq, at: message.timestamp });
    let sequel = Sequel { actions: HashSet::new(), has_rewound_files: false, next_message, is_partly_copied: false };
    let number = step_at(&steps, &conversation, seq, &sequel).await?.number;
    let step = runtime.pin_step(Moment::Step(number)).await?;
    Ok((runtime, step))
}

/// What a conversation has done to files after one of its events.
pub struct Sequel {
    /// Its actions that may have changed any.
    pub actions: HashSet<ActionId>,
    pub has_rewound_files: bool,
    /// The message that came first, if it came before all of that.
    next_message: Option<Mark>,
    /// Some of it was done by the conversation that this is a fork of.
    is_partly_copied: bool,
}

impl Sequel {
    pub async fn after(conversation: &Arc<Conversation>, seq: u64) -> Result<Self> {
        let created_at = conversation.snapshot().state.created_at;
        let mut sequel =
            Self { actions: HashSet::new(), has_rewound_files: false, next_message: None, is_partly_copied: false };
        let mut begun_after = HashSet::new();
        let mut events = pin!(conversation.clone().read(seq));
        while let Some(Event { seq, timestamp, body }) = events.try_next().await? {
            match body {
                EventBody::Message(_) if sequel.is_empty() => {
                    _ = sequel.next_message.get_or_insert(Mark::Message { seq, at: timestamp })
                }
                EventBody::Action { action_id, action } => {
                    begun_after.insert(action_id);
                    sequel.actions.extend(action.may_change_files().then_some(action_id));
                }
                // It was under way at the event.
                EventBody::Observation { action_id, .. } if !begun_after.contains(&action_id) => {
                    _ = sequel.actions.insert(action_id)
                }
                EventBody::Rewind { files, .. } => sequel.has_rewound_files |= files,
                _ => {}
            }
            sequel.is_partly_copied |= timestamp < created_at && !sequel.is_empty();
        }
        Ok(sequel)
    }

    pub fn is_empty(&self) -> bool {
        self.actions.is_empty() && !self.has_rewound_files
    }
}

/// The step that has the files as they were at the event `seq`. What a user did to them before the next message counts
/// as done by then.
pub async fn step_at<'a>(
    steps: &'a [Step],
    conversation: &Arc<Conversation>,
    seq: u64,
    sequel: &Sequel,
) -> Result<&'a Step> {
    let marked = |wanted: &Mark| steps.iter().find(|step| step.all_marks().any(|mark| mark == wanted));
    if let Some(step) = sequel.next_message.as_ref().and_then(marked) {
        return Ok(step);
    }
    let created_at = conversation.snapshot().state.created_at;
    let missing = |time: Timestamp| {
        no_such_step(steps, time, &format!("the files at event {seq} were merged into a later step, or thinned out"))
    };
    let mut through = seq;
    let mut without_step = HashSet::new();
    let mut events = pin!(conversation.clone().read_back(seq));
    while let Some(Event { seq, timestamp, body }) = events.try_next().await? {
        let step = match body {
            _ if timestamp < created_at && !sequel.is_partly_copied && through >= seq && without_step.is_empty() => {
                break;
            }
            _ if seq > through => None,
            EventBody::Message(_) => marked(&Mark::Message { seq, at: timestamp }),
            EventBody::Observation { action_id, observation } => {
                without_step.extend((observation.attempts > 0).then_some(action_id));
                steps.iter().find(|step| step.follows(action_id))
            }
            EventBody::Action { action_id, action } => {
                match without_step.remove(&action_id) && action.may_change_files() {
                    true => return Err(missing(timestamp)),
                    false => None,
                }
            }
            EventBody::Rewind { to_seq, files: true } => {
                match steps.iter().rfind(|step| step.rewound_to.is_some() && step.at <= timestamp) {
                    None => {
                        through = to_seq;
                        None
                    }
                    found => found,
                }
            }
            _ => None,
        };
        if let Some(step) = step {
            return Ok(step);
        }
    }
    let first = steps.first().filter(|step| step.number == 1 && step.marks.is_empty());
    steps.iter().rfind(|step| step.at <= created_at && !step.is_spared).or(first).ok_or_else(|| missing(created_at))
}
