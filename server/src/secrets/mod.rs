//! Each scope's secrets. A conversation also has its runtime's, and its own win.
//!
//! A value is in the clear only in memory, here and in the guest, which exports and masks it. A change is stored
//! before either learns of it. Actions read from memory, never from the store.

mod lookup;
mod mask;
mod request;

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use lifeboat_protocol::{Code, Result, RuntimeId, Scope, limits::MAP_ENTRIES, message};
use lifeboat_runtime::Runtime;
use lifeboat_store::{Store, Write};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::{lookup::prepare, mask::Masker, request::Changes};
use crate::{
    actions::Target,
    app::App,
    conversation::{Change, Conversation},
    idempotency::Turns,
    remote::Remote,
    vault::{Sealed, Vault},
};

const DOCUMENT: &str = "secrets";
/// A scope's values together. With its runtime's, that is half of what Linux lets a program's environment take.
const SCOPE_BYTES: usize = 512 * 1024;
/// Replaced values that a runtime goes on masking here. Files and scrollback outlive a token.
const FORMER_VALUES: usize = 64;

#[derive(Default)]
pub struct Secrets {
    runtimes: Mutex<HashMap<RuntimeId, OfRuntime>>,
    /// So that the store, the memory and the guest see a scope's changes in the same order.
    writers: Turns,
}

#[derive(Default)]
struct OfRuntime {
    scopes: HashMap<Scope, Entries>,
    former: VecDeque<String>,
    /// Built when it is first needed after a change.
    masker: Option<Masker>,
}

type Entries = BTreeMap<String, Entry>;

#[derive(Clone)]
struct Entry {
    sealed: Sealed,
    /// An error if another key sealed it. It is kept all the same, in case that key comes back.
    secret: Result<Secret>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Secret {
    /// A lookup has none until it first succeeds.
    value: Option<String>,
    lookup: Option<Remote>,
}

#[derive(Serialize, Deserialize)]
struct Document {
    runtime: RuntimeId,
    scope: Scope,
    secrets: BTreeMap<String, Sealed>,
}

impl Entry {
    fn seal(vault: &Vault, secret: Secret) -> Result<Self> {
        Ok(Self { sealed: vault.seal_json(&secret)?, secret: Ok(secret) })
    }

    fn value(&self) -> Option<&String> {
        self.secret.as_ref().ok()?.value.as_ref()
    }
}

fn values(entries: &Entries) -> message::Secrets {
    entries.iter().filter_map(|(name, entry)| Some((name.clone(), entry.value()?.clone()))).collect()
}

impl Secrets {
    pub async fn load(store: &Store, vault: &Vault) -> Result<Self> {
        let (secrets, mut unreadable) = (Self::default(), None);
        for Document { runtime, scope, secrets: sealed } in store.documents(DOCUMENT, "").await? {
            let open = |(name, sealed)| (name, Entry { secret: vault.open_json(&sealed), sealed });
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
    pub fn of_runtime(&self, runtime: RuntimeId) -> Vec<(Scope, message::Secrets)> {
        let runtimes = self.runtimes.lock();
        let scopes = runtimes.get(&runtime).into_iter().flat_map(|known| &known.scopes);
        scopes.map(|(scope, entries)| (*scope, values(entries))).collect()
    }

    /// The names that the scope's commands get, in order.
    pub fn names(&self, runtime: RuntimeId, scope: Scope) -> Vec<String> {
        let mut names = Vec::new();
        let _ = self.visit(runtime, scope, |_, name, _| {
            names.push(name.clone());
            Ok(())
        });
        names.sort();
        names
    }

    /// What the scope's commands get.
    pub fn values(&self, runtime: RuntimeId, scope: Scope) -> message::Secrets {
        [None, scope].into_iter().flat_map(|scope| values(&self.own(runtime, scope))).collect()
    }

    /// Hides the values of all the runtime's scopes, as its guest does.
    pub fn masker(&self, runtime: RuntimeId) -> Masker {
        let mut runtimes = self.runtimes.lock();
        let Some(OfRuntime { scopes, former, masker }) = runtimes.get_mut(&runtime) else { return Masker::default() };
        let current = scopes.values().flat_map(Entries::values).filter_map(Entry::value);
        masker.get_or_insert_with(|| Masker::new(current.chain(&*former))).clone()
    }

    /// For a deleted conversation, or with no scope for a deleted runtime. The store drops its document by itself.
    pub fn forget(&self, runtime: RuntimeId, scope: Scope) {
        match scope {
            None => drop(self.runtimes.lock().remove(&runtime)),
            Some(_) if self.own(runtime, scope).is_empty() => {}
            Some(_) => self.replace(runtime, scope, Entries::new()),
        }
    }

    /// Shows each secret that the scope's commands get, with the scope that owns it.
    fn visit(
        &self,
        runtime: RuntimeId,
        scope: Scope,
        mut see: impl FnMut(Scope, &String, &Entry) -> Result<()>,
    ) -> Result<()> {
        let runtimes = self.runtimes.lock();
        let of = |scope| runtimes.get(&runtime)?.scopes.get(&scope);
        of(scope).into_iter().flatten().try_for_each(|(name, entry)| see(scope, name, entry))?;
        let mut inherited = of(None).into_iter().flatten();
        inherited.try_for_each(|(name, entry)| match of(scope).is_some_and(|own| own.contains_key(name)) {
            true => Ok(()),
            false => see(None, name, entry),
        })
    }

    fn own(&self, runtime: RuntimeId, scope: Scope) -> Entries {
        self.runtimes.lock().get(&runtime).and_then(|known| known.scopes.get(&scope).cloned()).unwrap_or_default()
    }

    fn replace(&self, runtime: RuntimeId, scope: Scope, entries: Entries) {
        let mut runtimes = self.runtimes.lock();
        let known = runtimes.entry(runtime).or_default();
        for (name, value) in values(&known.scopes.remove(&scope).unwrap_or_default()) {
            if entries.get(&name).and_then(Entry::value) != Some(&value) {
                known.former.push_front(value);
            }
        }
        known.former.truncate(FORMER_VALUES);
        known.scopes.extend((!entries.is_empty()).then_some((scope, entries)));
        known.masker = None;
    }
}

/// Sets, replaces and removes secrets of the target's scope: all of them, or on an error none.
pub async fn set(app: &Arc<App>, target: &Target, changes: Changes) -> Result<()> {
    if changes.0.is_empty() {
        return Ok(());
    }
    let (shared, target) = (app.clone(), target.clone());
    app.detached(async move { change(&shared, &target, |entries| changes.apply(&shared.vault, entries)).await }).await
}

impl Changes {
    fn apply(self, vault: &Vault, entries: &mut Entries) -> Result<()> {
        for (name, secret) in self.0 {
            match secret {
                Some(secret) => entries.insert(name, Entry::seal(vault, secret)?),
                None => entries.remove(&name),
            };
        }
        let bytes: usize = entries.values().filter_map(Entry::value).map(String::len).sum();
        if entries.len() > MAP_ENTRIES || bytes > SCOPE_BYTES {
            let rule = format!("secrets: there may be {MAP_ENTRIES} at most, of {SCOPE_BYTES} bytes together");
            return Err(Code::InvalidRequest.because(rule));
        }
        Ok(())
    }
}

/// The secrets that a conversation starts with. They are stored in its first commit, so it never exists without them.
pub struct Initial(Entries);

impl Initial {
    pub fn new(vault: &Vault, changes: Changes) -> Result<Self> {
        let mut entries = Entries::new();
        changes.apply(vault, &mut entries).map(|()| Self(entries))
    }

    /// For a fork: its source's own.
    pub fn copy_of(app: &App, source: &Target) -> Self {
        Self(app.secrets.own(source.runtime.id(), source.scope()))
    }

    /// Commits the conversation's `draft` with them. Must not be cancelled.
    pub async fn insert(self, app: &App, runtime: &Runtime, mut draft: Change) -> Result<Arc<Conversation>> {
        let (Self(entries), id) = (self, draft.state.id);
        if entries.is_empty() {
            return app.conversations.insert(draft).await;
        }
        let _turn = app.secrets.writers.take(id.0).await;
        draft.also(document(runtime.id(), Some(id), &entries)?);
        let conversation = app.conversations.insert(draft).await?;
        publish(app, runtime, Some(id), entries);
        Ok(conversation)
    }
}

/// Must not be cancelled.
async fn change(app: &App, target: &Target, apply: impl FnOnce(&mut Entries) -> Result<()>) -> Result<()> {
    let (runtime, scope, owner) = (target.runtime.id(), target.scope(), target.owner());
    let _turn = app.secrets.writers.take(owner).await;
    let mut entries = app.secrets.own(runtime, scope);
    apply(&mut entries)?;
    target.commit(app, document(runtime, scope, &entries)?).await?;
    publish(app, &target.runtime, scope, entries);
    Ok(())
}

fn document(runtime: RuntimeId, scope: Scope, entries: &Entries) -> Result<Write> {
    let owner = scope.map_or(runtime.0, |conversation| conversation.0);
    let secrets = entries.iter().map(|(name, entry)| (name.clone(), entry.sealed.clone())).collect();
    Write::document(DOCUMENT, owner, Some(owner), &Document { runtime, scope, secrets })
}

fn publish(app: &App, runtime: &Runtime, scope: Scope, entries: Entries) {
    let exported = values(&entries);
    app.secrets.replace(runtime.id(), scope, entries);
    runtime.set_secrets(scope, exported);
}
