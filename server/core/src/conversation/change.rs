//! The one way in which a conversation changes: events and a new state, on disk together before anybody sees either.

use std::{sync::Arc, time::Duration};

use lifeboat_protocol::{
    Code, Result,
    agent::{ModelCall, Place, Spend},
    event::{Event, EventBody},
    state::ExecutionStatus,
};
use lifeboat_store::{Write, encode};
use serde::Serialize;
use tokio::sync::OwnedMutexGuard;

use super::{BILL, BILLS_KEPT, Bill, Conversation, Progress, SETUP, Setup, Snapshot, State, follow::News, now};

/// Dropping it changes nothing. Other writers wait while it lives, so do nothing slow before `commit`.
pub struct Change {
    pub state: State,
    pub(super) conversation: Arc<Conversation>,
    /// What the snapshot will be, except that its `state` is still the one from before.
    next: Snapshot,
    writes: Vec<Write>,
    news: Vec<News>,
    /// The latest event counts as this many, a microsecond apart, for a dialect that shows each call by itself.
    width: u64,
    _turn: OwnedMutexGuard<()>,
}

impl Change {
    pub(super) fn new(conversation: Arc<Conversation>, turn: OwnedMutexGuard<()>) -> Self {
        let next = conversation.snapshot();
        Self { state: (*next.state).clone(), conversation, next, writes: vec![], news: vec![], width: 2, _turn: turn }
    }

    /// Returns the event's number.
    pub fn log(&mut self, body: EventBody) -> Result<u64> {
        // Strictly later, even if the clock steps back: some clients order events by their times.
        let timestamp = now().max(self.next.updated_at + Duration::from_micros(self.width));
        crate::metrics::event_logged(&body);
        self.copy(&Event { seq: self.next.last_seq + 1, timestamp, body })?;
        Ok(self.next.last_seq)
    }

    /// Appends another log's next event, as it is.
    pub fn copy(&mut self, event: &Event) -> Result<()> {
        let payload = encode(event)?;
        let seq = event.seq;
        let at = event.timestamp;
        (self.next.last_seq, self.next.updated_at) = (seq, at);
        self.width = match &event.body {
            EventBody::ModelReply(reply) => reply.tools.len().max(1) as u64,
            _ => 2,
        };
        self.news.push(News::of_event(seq, &payload));
        self.also(Write::Append { conversation: self.conversation.id, seq, at, payload });
        Ok(())
    }

    /// Adds another write to the same transaction.
    pub(crate) fn also(&mut self, write: Write) {
        self.writes.push(write);
    }

    pub fn last_seq(&self) -> u64 {
        self.next.last_seq
    }

    /// Of the latest event.
    pub fn place(&self) -> Place {
        Place { seq: self.next.last_seq, timestamp: self.next.updated_at, part: 0 }
    }

    /// Only for a conversation that has an agent, as are the methods below.
    pub fn progress(&mut self) -> &mut Progress {
        self.state.agent.get_or_insert_default()
    }

    pub fn set_status(&mut self, execution_status: ExecutionStatus) -> Result<()> {
        if std::mem::replace(&mut self.state.execution_status, execution_status) != execution_status {
            self.log(EventBody::Status { execution_status })?;
        }
        Ok(())
    }

    pub fn log_setting(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        let value = serde_json::to_value(value).map_err(|error| Code::Internal.because(error))?;
        self.log(EventBody::Setting { name: name.to_owned(), value }).map(drop)
    }

    pub fn set_setup(&mut self, setup: Setup) -> Result<()> {
        let id = self.conversation.id;
        self.also(Write::document(SETUP, id, Some(id.0), &setup)?);
        self.next.setup = Some(Arc::new(setup));
        Ok(())
    }

    pub fn bill(&mut self, call: ModelCall) -> Result<()> {
        self.progress().add(&call);
        let id = self.conversation.id;
        let totals = self.progress().totals.clone();
        self.log(EventBody::Usage(Spend { call: call.clone(), totals }))?;
        let bill = Bill { place: self.place(), call };
        let key = |bill: &Bill| format!("{id}/{:020}", bill.place.seq);
        self.also(Write::document(BILL, key(&bill), Some(id.0), &bill)?);
        let bills = Arc::make_mut(&mut self.next.bills);
        bills.push_back(Arc::new(bill));
        if bills.len() > BILLS_KEPT {
            self.writes.extend(bills.pop_front().map(|oldest| Write::DeleteDocument { kind: BILL, key: key(&oldest) }));
        }
        Ok(())
    }

    /// Runs in a task of its own: were it dropped between the disk and the lock, the two would disagree.
    pub async fn commit(self) -> Result<()> {
        tokio::spawn(self.apply()).await.map_err(|panic| Code::Internal.because(panic))?
    }

    async fn apply(mut self) -> Result<()> {
        if self.state != *self.next.state {
            self.writes.push(self.state.put()?);
            self.next.state = Arc::new(self.state);
        }
        self.conversation.store.commit(self.writes).await?;
        *self.conversation.snapshot.lock() = self.next;
        for news in self.news {
            let _ = self.conversation.news.send(news);
        }
        let _ = self.conversation.grown.send((self.conversation.runtime_id, self.conversation.id));
        Ok(())
    }
}
