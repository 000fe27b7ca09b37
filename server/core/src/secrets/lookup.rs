//! Secrets that are fetched afresh from a URL before each command. One that cannot be fetched keeps its last value.

use std::time::Duration;

use futures::future::join_all;
use lifeboat_protocol::{Action, Code, Remark, Result, Scope};

use super::{
    Secrets,
    changes::{VALUE_BYTES, check_value, note_if_unmasked},
    known::{Entries, Entry, Known, Secret},
};
use crate::{
    outbound::{self, Endpoint, describe},
    target::Target,
};

/// The command waits for this.
const TIMEOUT: Duration = Duration::from_secs(10);

struct Lookup {
    owner: Scope,
    name: String,
    endpoint: Endpoint,
    last_value: Option<String>,
}

impl Secrets {
    /// Readies the secrets that `action` is to get, and returns what its outcome must say of them.
    pub(crate) async fn prepare(&self, target: &Target, action: &Action) -> Result<Vec<Remark>> {
        if !action.nature().gets_secrets {
            return Ok(Vec::new());
        }
        self.check_environment(target.runtime.id())?;
        let lookups = self.with(target.runtime.id(), |known| Some(lookups(known, target.scope())));
        let lookups = lookups.transpose()?.unwrap_or_default();
        let fetched = join_all(lookups.iter().map(|lookup| fetch(&lookup.endpoint))).await;
        let mut remarks = Vec::new();
        for (lookup, fetched) in lookups.into_iter().zip(fetched) {
            match fetched {
                Ok(value) if lookup.last_value.as_ref() == Some(&value) => {}
                Ok(value) => {
                    remarks.extend(note_if_unmasked(&lookup.name, &value).map(|text| Remark::Note { text }));
                    self.keep(target, lookup, value).await?;
                }
                Err(reason) => {
                    let last_value_used = lookup.last_value.is_some();
                    remarks.push(Remark::SecretNotLookedUp { name: lookup.name, reason, last_value_used });
                }
            }
        }
        Ok(remarks)
    }

    async fn keep(&self, target: &Target, lookup: Lookup, value: String) -> Result<()> {
        let owner = Target { conversation: lookup.owner.and(target.conversation.clone()), ..target.clone() };
        let update = |entries: &mut Entries| {
            // It may have been replaced or removed meanwhile.
            if let Some(entry) = entries.get_mut(&lookup.name)
                && let Ok(secret) = entry.secret.clone()
                && secret.lookup == Some(lookup.endpoint)
            {
                *entry = Entry::seal(&self.vault, Secret { value: Some(value), ..secret })?;
            }
            Ok(())
        };
        self.change(&owner, update).await
    }
}

/// Fails if any secret that the scope's commands get cannot be read.
fn lookups(known: &Known, scope: Scope) -> Result<Vec<Lookup>> {
    let mut lookups = Vec::new();
    for (name, (owner, entry)) in known.exported(scope) {
        let unreadable = |error| Code::WrongSecretKey.because(format!("the secret {name} cannot be read: {error}"));
        let secret = entry.secret.as_ref().map_err(unreadable)?;
        if let Some(endpoint) = secret.lookup.clone() {
            lookups.push(Lookup { owner, name: name.to_owned(), endpoint, last_value: secret.value.clone() });
        }
    }
    Ok(lookups)
}

async fn fetch(endpoint: &Endpoint) -> Result<String, String> {
    let request = outbound::client()?.get(&endpoint.url).headers(endpoint.header_map()).timeout(TIMEOUT);
    let mut response = request.send().await.map_err(describe)?;
    if !response.status().is_success() {
        return Err(format!("the answer was {}", response.status()));
    }
    let mut body = Vec::new();
    while body.len() <= VALUE_BYTES
        && let Some(chunk) = response.chunk().await.map_err(describe)?
    {
        body.extend_from_slice(&chunk);
    }
    let value = String::from_utf8_lossy(&body);
    check_value(&value)?;
    // As `$(curl …)` would: a token that is served from a file ends with a line break.
    Ok(value.trim_end_matches(['\r', '\n']).to_owned())
}
