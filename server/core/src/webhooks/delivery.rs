//! One task for each webhook, which works through the logs that have grown. A log whose delivery fails waits by itself.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream::FuturesUnordered};
use lifeboat_protocol::{ConversationId, Result};
use serde_json::{Value, json};
use tokio::{
    sync::broadcast::error::RecvError,
    time::{Instant, sleep_until},
};

use super::{Failure, PLACES, Place, Registered, Webhook};
use crate::{
    Core,
    conversation::{Conversation, ConversationQuery},
};

const EVENTS_AT_ONCE: u32 = 100;
/// But one event is sent whatever its size.
const BYTES_AT_ONCE: usize = 512 * 1024;
const LOGS_AT_ONCE: usize = 8;
/// For the events of one step to go together.
const GATHERING: Duration = Duration::from_millis(50);
const RETRY: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(60));
/// Between looks at whether all that a webhook is about has been deleted.
const IDLE: Duration = Duration::from_secs(60);

/// Events that follow each other in one log, as JSON.
pub struct Batch {
    pub conversation: Arc<Conversation>,
    pub events: Vec<Vec<u8>>,
    /// The same for a repeat of the same events.
    pub id: String,
    /// The receiver has had nothing of this conversation yet.
    pub is_first: bool,
}

/// Delivers to the webhooks that are translated.
#[async_trait]
pub trait Courier: Send + Sync {
    async fn deliver(&self, webhook: &Webhook, batch: Batch) -> Result<(), Failure>;
}

/// Keeps a task going for each webhook, until the server stops.
pub async fn run(core: Arc<Core>, courier: Arc<dyn Courier>) {
    let mut all = core.webhooks.all.subscribe();
    let mut started: HashMap<_, Arc<Registered>> = HashMap::new();
    loop {
        let current = all.borrow_and_update().clone();
        started.retain(|_, registered| !registered.removed.is_cancelled());
        for (id, registered) in current {
            if started.insert(id, registered.clone()).is_none() {
                let ended = registered.removed.clone();
                let task = Deliverer { core: core.clone(), courier: courier.clone(), registered }.work();
                tokio::spawn(
                    core.shutdown.draining.clone().run_until_cancelled_owned(ended.run_until_cancelled_owned(task)),
                );
            }
        }
        if core.shutdown.draining.run_until_cancelled(all.changed()).await.is_none() {
            return;
        }
    }
}

struct Deliverer {
    core: Arc<Core>,
    courier: Arc<dyn Courier>,
    registered: Arc<Registered>,
}

/// A log that may have events to deliver.
struct Owed {
    due: Instant,
    failures: u32,
}

impl Deliverer {
    async fn work(self) {
        let webhook = &self.registered.webhook;
        let mut growth = self.core.conversations.growth();
        let mut owed: HashMap<ConversationId, Owed> = HashMap::new();
        let mut under_way = FuturesUnordered::new();
        let mut busy = HashSet::new();
        let mut has_missed_news = true;
        let soon = || Owed { due: Instant::now() + GATHERING, failures: 0 };
        loop {
            if has_missed_news && let Ok(all) = self.conversations().await {
                all.into_iter().for_each(|id| _ = owed.entry(id).or_insert_with(soon));
                has_missed_news = false;
            }
            let waiting = owed.iter().filter(|(id, _)| !busy.contains(*id) && busy.len() < LOGS_AT_ONCE);
            let next = waiting.min_by_key(|(_, it)| it.due).map(|(id, it)| (*id, it.due));
            let pause = if has_missed_news { RETRY.0 } else { IDLE };
            tokio::select! {
                grown = growth.recv() => match grown {
                    Ok((runtime, id)) => {
                        if webhook.runtime_id.is_none_or(|own| own == runtime)
                            && webhook.conversation_id.is_none_or(|own| own == id)
                        {
                            owed.entry(id).or_insert_with(soon);
                        }
                    }
                    Err(RecvError::Lagged(_)) => has_missed_news = true,
                    Err(RecvError::Closed) => return,
                },
                Some((id, failures, outcome)) = under_way.next() => {
                    busy.remove(&id);
                    owed.extend(self.after(outcome, failures).map(|again| (id, again)));
                    if owed.values().all(|it| it.failures == 0) {
                        *self.registered.failure.lock() = None;
                    }
                }
                () = sleep_until(next.map_or_else(|| Instant::now() + pause, |(_, due)| due)) => match next {
                    Some((id, _)) => {
                        let failures = owed.remove(&id).map_or(0, |it| it.failures);
                        busy.insert(id);
                        let this = &self;
                        under_way.push(async move { (id, failures, this.deliver_next(id).await) });
                    }
                    None if busy.is_empty() && !has_missed_news => self.retire_if_needless().await,
                    None => {}
                },
            }
        }
    }

    /// When to look at that log again, if it need not grow first.
    fn after(&self, outcome: Result<bool, Failure>, failures: u32) -> Option<Owed> {
        let Failure { reason, .. } = match outcome {
            Ok(has_more) => return has_more.then(|| Owed { due: Instant::now(), failures: 0 }),
            Err(failure) => failure,
        };
        if self.registered.failure.lock().replace(reason.clone()).is_none() {
            tracing::warn!(
                webhook = self.registered.webhook.origin(),
                reason,
                "a delivery failed, and will be repeated"
            );
        }
        let pause = RETRY.0.saturating_mul(2u32.saturating_pow(failures)).min(RETRY.1);
        Some(Owed { due: Instant::now() + pause, failures: failures.saturating_add(1) })
    }

    /// Those that may have logged anything since the webhook was made.
    async fn conversations(&self) -> Result<Vec<ConversationId>> {
        let Webhook { runtime_id: runtime, conversation_id, created_at, .. } = self.registered.webhook;
        if let Some(id) = conversation_id {
            return Ok(vec![id]);
        }
        let query = ConversationQuery { runtime, ..ConversationQuery::default() };
        let mut all = self.core.conversations.select(&query).await?;
        let quiet =
            self.core.conversations.select(&ConversationQuery { quiet_since: Some(created_at), ..query }).await?;
        let quiet = HashSet::<_>::from_iter(quiet);
        all.retain(|id| !quiet.contains(id));
        Ok(all)
    }

    async fn retire_if_needless(&self) {
        let Webhook { id, runtime_id, conversation_id, .. } = self.registered.webhook;
        let is_gone = match conversation_id {
            Some(id) => matches!(self.core.conversations.find(id).await, Ok(None)),
            None => runtime_id.is_some_and(|id| self.core.runtimes.get(id).is_err()),
        };
        if is_gone {
            let webhooks = self.core.webhooks.clone();
            let _ = self.core.shutdown.detached(async move { webhooks.remove(id).await }).await;
        }
    }

    /// True if the log has more.
    async fn deliver_next(&self, id: ConversationId) -> Result<bool, Failure> {
        let webhook = &self.registered.webhook;
        let Some(conversation) = self.core.conversations.find(id).await? else { return Ok(false) };
        let key = format!("{}/{id}", webhook.id);
        let place = self.core.documents.get(&PLACES, &key).await?;
        let after = match &place {
            Some(place) => place.seq,
            None => self.last_event_before_it(&conversation).await?,
        };
        let mut events = conversation.events(after, EVENTS_AT_ONCE).await?;
        let mut bytes = 0;
        events.retain(|event| {
            let has_room = bytes < BYTES_AT_ONCE;
            bytes += event.len();
            has_room
        });
        if events.is_empty() {
            return Ok(false);
        }
        let seq = after + events.len() as u64;
        let delivery = format!("{id}_{}_{seq}", after + 1);
        let batch = Batch { conversation: conversation.clone(), events, id: delivery, is_first: place.is_none() };
        match webhook.is_translated {
            true => self.courier.deliver(webhook, batch).await?,
            false => deliver_as_logged(webhook, batch).await?,
        }
        self.core.documents.put(&PLACES, &key, Some(id.0), &Place { conversation_id: id, seq }).await?;
        Ok(seq < conversation.snapshot().last_seq)
    }

    async fn last_event_before_it(&self, conversation: &Arc<Conversation>) -> Result<u64> {
        let since = self.registered.webhook.created_at;
        if conversation.snapshot().state.created_at >= since {
            return Ok(0);
        }
        let older = conversation.clone().read_back(u64::MAX).try_filter(|it| std::future::ready(it.timestamp < since));
        Ok(pin!(older).try_next().await?.map_or(0, |event| event.seq))
    }
}

async fn deliver_as_logged(webhook: &Webhook, Batch { conversation, events, id, .. }: Batch) -> Result<(), Failure> {
    let mut events = events.iter().map(|json| lifeboat_store::decode(json)).collect::<Result<Vec<Value>>>()?;
    events.retain(|event| webhook.kinds.is_empty() || webhook.kinds.iter().any(|kind| event["kind"] == *kind));
    if events.is_empty() {
        return Ok(());
    }
    let body = json!({"conversation_id": conversation.id, "runtime_id": conversation.runtime_id, "events": events});
    webhook.post("", &id, &body).await
}
