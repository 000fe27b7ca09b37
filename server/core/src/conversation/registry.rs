//! The conversations in memory. They are loaded at first use, and there is never more than one copy of each.

use std::{collections::HashMap, sync::Arc};

use lifeboat_protocol::{Code, ConversationId, Result, RuntimeId};
use lifeboat_store::{ConversationQuery, Store, Write, decode};
use parking_lot::RwLock;
use tokio::sync::broadcast;

use super::{BILL, Change, Conversation, SETUP, Snapshot, State, follow::News, not_found};

pub struct Conversations {
    store: Arc<Store>,
    loaded: RwLock<HashMap<ConversationId, Arc<Conversation>>>,
    /// Held while one is loaded, stored for the first time or dropped, so that no stale copy gets in.
    gate: tokio::sync::RwLock<()>,
    grown: broadcast::Sender<(RuntimeId, ConversationId)>,
}

impl Conversations {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, loaded: RwLock::default(), gate: Default::default(), grown: broadcast::Sender::new(4096) }
    }

    /// Names a conversation, with its runtime, after each of its commits.
    pub fn growth(&self) -> broadcast::Receiver<(RuntimeId, ConversationId)> {
        self.grown.subscribe()
    }

    pub fn loaded(&self, id: ConversationId) -> Option<Arc<Conversation>> {
        self.loaded.read().get(&id).cloned()
    }

    pub async fn get(&self, id: ConversationId) -> Result<Arc<Conversation>> {
        self.find(id).await?.ok_or_else(|| not_found(id))
    }

    pub async fn find(&self, id: ConversationId) -> Result<Option<Arc<Conversation>>> {
        if let Some(conversation) = self.loaded(id) {
            return Ok(Some(conversation));
        }
        let _gate = self.gate.read().await;
        let Some(stored) = self.store.conversation(id).await? else { return Ok(None) };
        let mut snapshot = Snapshot::new(decode(&stored.state)?, stored.last_event);
        if snapshot.state.agent.is_some() {
            let lost = || Code::StoreFailed.because(format!("the agent of the conversation {id} is not in the store"));
            snapshot.setup = Some(self.store.document(SETUP, &id.to_string()).await?.ok_or_else(lost)?);
            snapshot.bills = Arc::new(self.store.documents(BILL, &format!("{id}/")).await?.into());
        }
        Ok(Some(self.keep(Conversation::new(self.store.clone(), self.grown.clone(), snapshot))))
    }

    /// Its sub-agents, and theirs.
    pub async fn descendants(&self, conversation: &Conversation) -> Result<Vec<Arc<Conversation>>> {
        let mut found = Vec::new();
        let mut unvisited = conversation.children();
        while let Some(id) = unvisited.pop() {
            let Some(child) = self.find(id).await? else { continue };
            unvisited.extend(child.children());
            found.push(child);
        }
        Ok(found)
    }

    /// The ids of the stored ones that match. None is loaded.
    pub async fn select(&self, query: &ConversationQuery) -> Result<Vec<ConversationId>> {
        self.store.conversations(query).await
    }

    pub async fn count(&self, query: &ConversationQuery) -> Result<u64> {
        self.store.count_conversations(query).await
    }

    /// The first change of a conversation that does not exist yet. `insert` commits it.
    pub fn draft(&self, state: State) -> Result<Change> {
        let row = state.put()?;
        let conversation = Conversation::new(self.store.clone(), self.grown.clone(), Snapshot::new(state, None));
        let turn = conversation.turn.clone().try_lock_owned().map_err(|error| Code::Internal.because(error))?;
        let mut change = Change::new(conversation, turn);
        change.also(row);
        Ok(change)
    }

    pub(crate) async fn insert(&self, draft: Change) -> Result<Arc<Conversation>> {
        let _gate = self.gate.read().await;
        let conversation = draft.conversation.clone();
        draft.commit().await?;
        Ok(self.keep(conversation))
    }

    pub(crate) async fn remove(&self, conversation: &Arc<Conversation>) -> Result<()> {
        let _turn = conversation.begin().await?;
        let _gate = self.gate.write().await;
        self.store.commit(vec![Write::DeleteConversation(conversation.id)]).await?;
        conversation.deleted.cancel();
        self.loaded.write().remove(&conversation.id);
        let _ = conversation.news.send(News::Look);
        Ok(())
    }

    /// Drops those that nobody holds, so that memory follows the work under way and not the size of the store.
    pub async fn evict_unused(&self) {
        let _gate = self.gate.write().await;
        self.loaded.write().retain(|_, conversation| Arc::strong_count(conversation) > 1);
    }

    /// Of two copies that were loaded at once, the first wins.
    fn keep(&self, conversation: Arc<Conversation>) -> Arc<Conversation> {
        self.loaded.write().entry(conversation.id).or_insert(conversation).clone()
    }
}
