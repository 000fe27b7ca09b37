//! The images that this server has built, and when each was last of use. One that is long unused is removed.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use lifeboat_protocol::{Code, Result};
use lifeboat_runtime::engine::Images;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::documents::{Documents, Kind};

const BUILT: Kind<Built> = Kind::named("built image");
const KEPT: Kind<Kept> = Kind::named("kept images");
/// The stored time may be behind by this share of an image's lifetime, so that a use seldom costs a commit.
const STORED_EVERY: u32 = 100;

#[derive(Serialize, Deserialize)]
struct Built {
    name: String,
    last_used: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct Kept {
    holder: String,
    names: Vec<String>,
}

pub(crate) struct BuiltImages {
    documents: Documents,
    lifetime: Duration,
    last_used: Mutex<BTreeMap<String, Timestamp>>,
    /// By who keeps them.
    kept: Mutex<BTreeMap<String, Vec<String>>>,
}

impl BuiltImages {
    pub async fn load(documents: Documents, lifetime: Duration) -> Result<Self> {
        let stored = documents.list(&BUILT, "").await?.into_iter().map(|it| (it.name, it.last_used));
        let kept = documents.list(&KEPT, "").await?.into_iter().map(|it| (it.holder, it.names));
        Ok(Self { last_used: Mutex::new(stored.collect()), kept: Mutex::new(kept.collect()), documents, lifetime })
    }

    pub async fn keep(&self, holder: &str, names: Vec<String>) -> Result<()> {
        let kept = Kept { holder: holder.to_owned(), names };
        let change = if kept.names.is_empty() { KEPT.delete(holder) } else { KEPT.put(holder, None, &kept)? };
        self.documents.commit(vec![change]).await?;
        let mut all = self.kept.lock();
        all.insert(kept.holder, kept.names);
        all.retain(|_, names| !names.is_empty());
        Ok(())
    }

    pub fn is_kept(&self, name: &str) -> bool {
        self.kept.lock().values().flatten().any(|kept| kept == name)
    }

    pub async fn note_build(&self, name: &str) {
        self.last_used.lock().entry(name.to_owned()).or_insert(Timestamp::UNIX_EPOCH);
        self.note_use(name).await;
    }

    /// Does nothing for an image that this server did not build.
    pub async fn note_use(&self, name: &str) {
        let now = Timestamp::now();
        match self.last_used.lock().get_mut(name) {
            Some(last) if *last < now - self.lifetime / STORED_EVERY => *last = now,
            _ => return,
        }
        if let Err(error) = self.documents.put(&BUILT, name, None, &Built { name: name.into(), last_used: now }).await {
            tracing::warn!(%error, image = name, "could not record the use of an image");
        }
    }

    pub async fn remove_unused(&self, images: &dyn Images, is_in_use: impl Fn(&str) -> bool) -> Result<()> {
        let names: Vec<_> = self.last_used.lock().keys().cloned().collect();
        for name in names {
            if is_in_use(&name) {
                self.note_use(&name).await;
            }
            if self.last_used.lock().get(&name).is_none_or(|last| *last >= Timestamp::now() - self.lifetime) {
                continue;
            }
            match images.remove_built(&name).await {
                // A container of somebody else's runs on it.
                Err(error) if error.code == Code::Conflict => self.note_use(&name).await,
                removed => {
                    removed?;
                    tracing::info!(image = name, "removed a built image that was long unused");
                    self.last_used.lock().remove(&name);
                    self.documents.delete(&BUILT, vec![name]).await?;
                }
            }
        }
        Ok(())
    }
}
