//! One runtime's secrets in memory, and whose are hidden from whom.

use std::collections::{BTreeMap, HashMap, VecDeque};

use lifeboat_protocol::{Error, Result, Scope, message, secret::is_plain_word};
use serde::{Deserialize, Serialize};

use super::Masker;
use crate::{
    outbound::Endpoint,
    vault::{Sealed, Vault},
};

/// Replaced values that a runtime goes on masking here. Files and scrollback outlive a token.
const FORMER_VALUES: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
pub struct Secret {
    /// A lookup has none until it first succeeds.
    pub value: Option<String>,
    pub lookup: Option<Endpoint>,
    /// What it is for, which an agent's model is told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
}

#[derive(Clone)]
pub struct Entry {
    pub sealed: Sealed<Secret>,
    /// An error if another key sealed it. It is kept all the same, in case that key comes back.
    pub secret: Result<Secret>,
}

/// By name.
pub type Entries = BTreeMap<String, Entry>;

impl Entry {
    pub fn seal(vault: &Vault, secret: Secret) -> Result<Self> {
        Ok(Self { sealed: vault.seal_json(&secret)?, secret: Ok(secret) })
    }

    pub fn value(&self) -> Option<&str> {
        self.secret.as_ref().ok()?.value.as_deref()
    }
}

pub fn values(entries: &Entries) -> message::Secrets {
    entries.iter().filter_map(|(name, entry)| Some((name.clone(), entry.value()?.to_owned()))).collect()
}

/// Some of a runtime's values, former ones included.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Selection {
    /// The scope's own.
    Of(Scope),
    /// Those of any scope that no text would hold by chance.
    AllButWords,
    All,
}

#[derive(Default)]
pub struct Known {
    pub scopes: HashMap<Scope, Entries>,
    /// Why the runtime's `env` could not be opened.
    pub environment_fault: Option<Error>,
    former: VecDeque<(Scope, String)>,
    /// Each is built when it is first needed after a change.
    maskers: HashMap<Selection, Masker>,
}

impl Known {
    pub fn replace(&mut self, scope: Scope, entries: Entries) {
        for (name, value) in values(&self.scopes.remove(&scope).unwrap_or_default()) {
            if entries.get(&name).and_then(Entry::value) != Some(value.as_str()) {
                self.former.push_front((scope, value));
            }
        }
        self.former.truncate(FORMER_VALUES);
        if !entries.is_empty() {
            self.scopes.insert(scope, entries);
        }
        self.maskers.clear();
    }

    /// The secrets that the scope's commands get, each with the scope that owns it.
    pub fn exported(&self, scope: Scope) -> BTreeMap<&str, (Scope, &Entry)> {
        let of = |owner| {
            let entries = self.scopes.get(&owner).into_iter().flatten();
            entries.map(move |(name, entry)| (name.as_str(), (owner, entry)))
        };
        of(None).chain(of(scope)).collect()
    }

    pub fn masker(&mut self, selection: Selection) -> Masker {
        if let Some(masker) = self.maskers.get(&selection) {
            return masker.clone();
        }
        let current = self
            .scopes
            .iter()
            .flat_map(|(scope, entries)| entries.values().filter_map(Entry::value).map(move |value| (*scope, value)));
        let former = self.former.iter().map(|(scope, value)| (*scope, value.as_str()));
        let selected = current.chain(former).filter(|(owner, value)| match selection {
            Selection::Of(scope) => *owner == scope,
            Selection::AllButWords => !is_plain_word(value),
            Selection::All => true,
        });
        let selected: Vec<_> = selected.map(|(_, value)| value).collect();
        // Most conversations have none, and must leave nothing here.
        if selected.is_empty() {
            return Masker::default();
        }
        let masker = Masker::new(selected);
        self.maskers.insert(selection, masker.clone());
        masker
    }
}
