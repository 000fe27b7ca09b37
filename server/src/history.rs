//! Where the file history's packs are kept, and the history as the commands beside a server read it.

use std::sync::Arc;

use anyhow::ensure;
use lifeboat_core::history_store::{StoredCatalog, StoredPacks};
use lifeboat_history::{Catalog, Folder, Objects};
use lifeboat_store::Store;

use crate::{bucket::Bucket, config::Config, config::keys};

/// `None` stands for the database, which is all that replicas with no `url` share.
pub fn packs(config: &Config) -> anyhow::Result<Option<Arc<dyn Objects>>> {
    Ok(match &config.history.url {
        Some(url) if url.starts_with("s3://") => Some(Arc::new(Bucket::new(url)?)),
        Some(path) => {
            let path = path.strip_prefix("file://").unwrap_or(path);
            ensure!(path.starts_with('/'), "[history] url must be s3://bucket/prefix, or a folder's absolute path");
            Some(Arc::new(Folder(path.into())))
        }
        None if config.database_url.is_some() => None,
        None => Some(Arc::new(Folder(config.data_dir.join("history")))),
    })
}

pub async fn parts(config: &Config, store: Arc<Store>) -> anyhow::Result<(Arc<dyn Objects>, Arc<dyn Catalog>)> {
    let packs = packs(config)?.unwrap_or_else(|| Arc::new(StoredPacks(store.clone())));
    let vault = Arc::new(keys::existing_vault(config, &store).await?);
    Ok((packs, Arc::new(StoredCatalog { store, vault })))
}
