//! Each scope's secrets. A conversation also has its runtime's, and its own win.
//!
//! A value is in the clear only in memory, here and in the guest, which exports and masks it. A change is stored
//! before either learns of it. Actions read from memory, never from the store.
//!
//! Whatever else may hold a credential is stored [`Sealed`], and is shown only as its [`Secrecy`] allows.

mod changes;
mod environment;
mod known;
mod lookup;
mod secrecy;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use lifeboat_protocol::{Result, RuntimeId, Scope, message};
use lifeboat_runtime::Runtime;
use lifeboat_store::{Store, Write};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::known::{Entries, Entry, Known, Secret, Selection, values};
pub use self::{
    changes::{Changes, Initial, note_if_unmasked},
    secrecy::Secrecy,
};
pub use crate::mask::Masker;
use crate::{
    conversation::{Change, Conversation, Conversations},
    idempotency::Turns,
    shutdown::Shutdown,
    target::{Target, owner},
    vault::{Sealed, Vault},
};

const DOCUMENT: &str = "secrets";

pub struct Secrets {
    store: Arc<Store>,
    vault: Arc<Vault>,
    shutdown: Shutdown,
    runtimes: Mutex<HashMap<RuntimeId, Known>>,
    /// So that the store, the memory and the guest see a scope's changes in the same order.
    writers: Turns,
}

#[derive(Serialize, Deserialize)]
struct Document {
    runtime: RuntimeId,
    scope: Scope,
    secrets: BTreeMap<String, Sealed<Secret>>,
}

impl Secrets {
    pub(crate) async fn load(store: Arc<Store>, vault: Arc<Vault>, shutdown: Shutdown) -> Result<Self> {
        let secrets = Self { store, vault, shutdown, runtimes: Mutex::default(), writers: Turns::default() };
        let mut unreadable = None;
        for Document { runtime, scope, secrets: sealed } in secrets.store.documents(DOCUMENT, "").await? {
            let open = |(name, sealed)| (name, Entry { secret: secrets.vault.open_json(&sealed), sealed });
            let entries: Entries = sealed.into_iter().map(open).collect();
            unreadable = unreadable.or_else(|| entries.values().find_map(|entry| entry.secret.clone().err()));
            secrets.replace(runtime, scope, entries);
        }
        if let Some(error) = unreadable {
            tracing::error!(%error, "a stored secret cannot be read; commands that would get it are refused");
        }
        Ok(secrets)
    }

    /// What a guest is given when it is greeted.
    pub(crate) fn of_runtime(&self, runtime: RuntimeId) -> Vec<(Scope, message::Secrets)> {
        self.with(runtime, |known| known.scopes.iter().map(|(scope, entries)| (*scope, values(entries))).collect())
    }

    /// The names that the scope's commands get, in order.
    pub fn names(&self, runtime: RuntimeId, scope: Scope) -> Vec<String> {
        self.with(runtime, |known| known.exported(scope).into_keys().map(str::to_owned).collect())
    }

    /// The same, each with what it is for.
    pub fn descriptions(&self, runtime: RuntimeId, scope: Scope) -> Vec<(String, Option<String>)> {
        let describe = |(name, (_, entry)): (&str, (Scope, &Entry))| {
            (name.to_owned(), entry.secret.as_ref().ok().and_then(|secret| secret.description.clone()))
        };
        self.with(runtime, |known| known.exported(scope).into_iter().map(describe).collect())
    }

    /// What the scope's commands get.
    pub fn values(&self, runtime: RuntimeId, scope: Scope) -> message::Secrets {
        [None, scope].into_iter().flat_map(|scope| values(&self.own(runtime, scope))).collect()
    }

    /// For what a caller wrote. A conversation's words are never changed for the sake of another's secret.
    pub fn input_masker(&self, runtime: RuntimeId, scope: Scope) -> Masker {
        match scope {
            Some(_) => self.masker(runtime, &[Selection::Of(None), Selection::Of(scope)]),
            None => self.output_masker(runtime, None),
        }
    }

    /// For what comes from the sandbox, where other conversations' secrets may lie too. The guest has the same rule.
    pub fn output_masker(&self, runtime: RuntimeId, scope: Scope) -> Masker {
        self.masker(runtime, &[Selection::Of(None), Selection::Of(scope), Selection::AllButWords])
    }

    /// Whether a text holds a secret of any of the runtime's scopes.
    pub(crate) fn are_in(&self, runtime: RuntimeId, text: &str) -> bool {
        self.masker(runtime, &[Selection::All]).finds(text)
    }

    /// For a deleted conversation, or with no scope for a deleted runtime. The store drops its document by itself.
    pub(crate) fn forget(&self, runtime: RuntimeId, scope: Scope) {
        match scope {
            None => drop(self.runtimes.lock().remove(&runtime)),
            Some(_) if self.own(runtime, scope).is_empty() => {}
            Some(_) => self.replace(runtime, scope, Entries::new()),
        }
    }

    /// Sets, replaces and removes secrets of the target's scope: all of them, or on an error none.
    pub async fn set(self: &Arc<Self>, target: Target, changes: Changes) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let secrets = self.clone();
        let set = async move { secrets.change(&target, |entries| changes.apply(&secrets.vault, entries)).await };
        self.shutdown.detached(set).await
    }

    /// For a fork: its source's own.
    pub(crate) fn copy_of(&self, source: &Target) -> Initial {
        Initial(self.own(source.runtime.id(), source.scope()))
    }

    /// Gives a fork's runtime the secrets of its parent. Must not be cancelled.
    pub(crate) async fn copy(&self, source: &Target, fork: &Target) -> Result<()> {
        let Initial(copied) = self.copy_of(source);
        if copied.is_empty() {
            return Ok(());
        }
        let replace = |entries: &mut Entries| {
            *entries = copied;
            Ok(())
        };
        self.change(fork, replace).await
    }

    /// Commits a conversation's `draft` with its first secrets. Must not be cancelled.
    pub(crate) async fn insert(
        &self,
        Initial(entries): Initial,
        conversations: &Conversations,
        runtime: &Runtime,
        mut draft: Change,
    ) -> Result<Arc<Conversation>> {
        if entries.is_empty() {
            return conversations.insert(draft).await;
        }
        let id = draft.state.id;
        let _turn = self.writers.take(id.0).await;
        draft.also(document(runtime.id(), Some(id), &entries)?);
        let conversation = conversations.insert(draft).await?;
        self.publish(runtime, Some(id), entries);
        Ok(conversation)
    }

    /// Must not be cancelled.
    async fn change(&self, target: &Target, apply: impl FnOnce(&mut Entries) -> Result<()>) -> Result<()> {
        let _turn = self.writers.take(target.owner()).await;
        let mut entries = self.own(target.runtime.id(), target.scope());
        apply(&mut entries)?;
        target.commit(&self.store, document(target.runtime.id(), target.scope(), &entries)?).await?;
        self.publish(&target.runtime, target.scope(), entries);
        Ok(())
    }

    fn publish(&self, runtime: &Runtime, scope: Scope, entries: Entries) {
        let exported = values(&entries);
        self.replace(runtime.id(), scope, entries);
        runtime.set_secrets(scope, exported);
    }

    fn masker(&self, runtime: RuntimeId, selections: &[Selection]) -> Masker {
        self.with(runtime, |known| {
            selections.iter().map(|selection| known.masker(*selection)).fold(Masker::default(), Masker::and)
        })
    }

    fn own(&self, runtime: RuntimeId, scope: Scope) -> Entries {
        self.with(runtime, |known| known.scopes.get(&scope).cloned().unwrap_or_default())
    }

    fn replace(&self, runtime: RuntimeId, scope: Scope, entries: Entries) {
        self.runtimes.lock().entry(runtime).or_default().replace(scope, entries);
    }

    /// The default for a runtime that has never had a secret.
    fn with<T: Default>(&self, runtime: RuntimeId, look: impl FnOnce(&mut Known) -> T) -> T {
        self.runtimes.lock().get_mut(&runtime).map(look).unwrap_or_default()
    }
}

fn document(runtime: RuntimeId, scope: Scope, entries: &Entries) -> Result<Write> {
    let owner = owner(runtime, scope);
    let secrets = entries.iter().map(|(name, entry)| (name.clone(), entry.sealed.clone())).collect();
    Write::document(DOCUMENT, owner, Some(owner), &Document { runtime, scope, secrets })
}
