//! The conversations in memory. They are loaded at first use, and there is never more than one copy of each.

use std::{collections::HashMap, sync::Arc};

use lifeboat_protocol::{Code, ConversationId, Result};
use lifeboat_store::{Store, Write, decode};
use parking_lot::RwLock;

use super::{BILL, Change, Conversation, SETUP, Snapshot, State, follow::News, not_found};

pub struct Conversations {
    store: Arc<Store>,
    loaded: RwLock<HashMap<ConversationId, Arc<Conversation>>>,
    /// Held while one is loaded, stored for the first time or dropped, so that no stale copy gets in.
    gate: tokio::sync::RwLock<()>,
}

impl Conversations {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, loaded: RwLock::default(), gate: Default::default() }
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
        Ok(Some(self.keep(Conversation::new(self.store.clone(), snapshot))))
    }

    /// The first change of a conversation that does not exist yet. [`Self::insert`] commits it.
    pub fn draft(&self, state: State) -> Result<Change> {
        let (row, conversation) = (state.put()?, Conversation::new(self.store.clone(), Snapshot::new(state, None)));
        let turn = conversation.turn.clone().try_lock_owned().map_err(|error| Code::Internal.because(error))?;
        let mut change = Change::new(conversation, turn);
        change.also(row);
        Ok(change)
    }

    pub async fn insert(&self, draft: Change) -> Result<Arc<Conversation>> {
        let (_gate, conversation) = (self.gate.read().await, draft.conversation.clone());
        draft.commit().await?;
        Ok(self.keep(conversation))
    }

    pub(super) async fn remove(&self, conversation: &Arc<Conversation>) -> Result<()> {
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
