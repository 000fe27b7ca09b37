//! The file history's records, and for replicas with no bucket its packs too, as documents of the store.

use std::{fmt, ops::Range, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use lifeboat_history::{Catalog, Document, Edit, Objects, PackId, SpaceId};
use lifeboat_protocol::{Code, Error, Result};
use lifeboat_store::{Store, Write};
use serde_json::value::RawValue;

use crate::vault::{Sealed, Vault};

/// The kind and the key of a document. The key is random, so the secret key alone opens no pack.
const KEY: (&str, &str) = ("history key", "first");
const PACK_BYTES: &str = "history pack bytes";
/// Above the length of any pack.
const WHOLE: Range<u32> = 0..1 << 30;

pub(crate) fn put(Document { kind, key, owner, body }: Document) -> Write {
    Write::PutDocument { kind, key, owner, body }
}

pub struct StoredCatalog {
    pub store: Arc<Store>,
    pub vault: Arc<Vault>,
}

#[async_trait]
impl Catalog for StoredCatalog {
    async fn list(&self, kind: &'static str, prefix: &str) -> Result<Vec<Box<RawValue>>> {
        self.store.documents(kind, prefix).await
    }

    async fn commit(&self, edits: Vec<Edit>) -> Result<()> {
        let write = |edit| match edit {
            Edit::Put(document) => put(document),
            Edit::Delete { kind, key } => Write::DeleteDocument { kind, key },
        };
        self.store.commit(edits.into_iter().map(write).collect()).await
    }

    async fn key(&self, is_unused: bool) -> Result<[u8; 32]> {
        let sealed: Option<Sealed<[u8; 32]>> = self.store.document(KEY.0, KEY.1).await?;
        match sealed.map(|sealed| self.vault.open_json(&sealed)) {
            Some(Ok(key)) => return Ok(key),
            Some(Err(error)) if !is_unused => {
                return Err(Code::HistoryUnavailable.because(format!("the history's key cannot be read: {error}")));
            }
            Some(Err(_)) | None => {}
        }
        let key = rand::random();
        self.store.commit(vec![Write::document(KEY.0, KEY.1, None, &self.vault.seal_json(&key)?)?]).await?;
        Ok(key)
    }
}

pub struct StoredPacks(pub Arc<Store>);

impl StoredPacks {
    pub fn write(pack: PackId, bytes: Bytes) -> Write {
        Write::PutDocument { kind: PACK_BYTES, key: pack.to_string(), owner: None, body: bytes.into() }
    }
}

impl fmt::Display for StoredPacks {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the database")
    }
}

fn unavailable(error: Error) -> Error {
    Code::HistoryUnavailable.because(format!("the history in the database: {error}"))
}

#[async_trait]
impl Objects for StoredPacks {
    async fn put(&self, pack: PackId, bytes: Bytes) -> Result<()> {
        self.0.commit(vec![Self::write(pack, bytes)]).await.map_err(unavailable)
    }

    async fn get(&self, pack: PackId, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let range = range.map_or(WHOLE, |range| range.start as u32..range.end as u32);
        Ok(self.0.document_bytes(PACK_BYTES, &pack.to_string(), range).await.map_err(unavailable)?.map(Bytes::from))
    }

    async fn list(&self, space: SpaceId) -> Result<Vec<PackId>> {
        let prefix = format!("{space}/");
        let keys = self.0.document_keys(PACK_BYTES, &prefix).await.map_err(unavailable)?;
        Ok(keys.iter().filter_map(|key| PackId::named(space, key.strip_prefix(&prefix)?)).collect())
    }

    async fn delete(&self, pack: PackId) -> Result<()> {
        self.0
            .commit(vec![Write::DeleteDocument { kind: PACK_BYTES, key: pack.to_string() }])
            .await
            .map_err(unavailable)
    }
}
