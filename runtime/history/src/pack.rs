//! Writes blobs into packs, and reads them back.
//!
//! A pack is sealed blobs, one after another. Each is a random nonce, then its zstd frame under AES-256-GCM. Its key
//! follows from the history's key and its hash, so a blob that opens is the one that was asked for.

use std::{
    cell::RefCell,
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use bytes::Bytes;
use lifeboat_protocol::{Code, Result};
use lifeboat_scanner::wire::Hash;
use parking_lot::Mutex;
use uuid::Uuid;
use zstd::bulk::Compressor;

use crate::{
    History, PackId, SpaceId,
    blob::{Blob, LARGE_BYTES, compute, damaged},
    catalog::PackRecord,
    history::space::Space,
};

/// A pack of small blobs is closed at this size.
const PACK_BYTES: usize = 1 << 20;
/// Of one scan's packs, this much may wait in memory.
const HELD_BYTES: usize = 16 << 20;
/// A pack takes whole blocks of a disk, and is counted so.
const BLOCK_BYTES: usize = 4096;
const COMPRESSION_LEVEL: i32 = 1;

thread_local! {
    /// Making one takes longer than compressing a small blob does.
    static COMPRESSOR: RefCell<Option<Compressor<'static>>> = RefCell::new(Compressor::new(COMPRESSION_LEVEL).ok());
}

fn cipher(key: &[u8; 32], hash: &Hash) -> Option<LessSafeKey> {
    UnboundKey::new(&AES_256_GCM, blake3::keyed_hash(key, hash).as_bytes()).ok().map(LessSafeKey::new)
}

fn seal(key: &[u8; 32], hash: &Hash, plain: &[u8]) -> Option<Vec<u8>> {
    let nonce: [u8; NONCE_LEN] = rand::random();
    let mut sealed = match plain.len() {
        0..LARGE_BYTES => COMPRESSOR.with_borrow_mut(|compressor| compressor.as_mut()?.compress(plain).ok())?,
        _ => zstd::bulk::compress(plain, COMPRESSION_LEVEL).ok()?,
    };
    cipher(key, hash)?.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed).ok()?;
    Some([&nonce[..], &sealed].concat())
}

fn open(key: &[u8; 32], hash: &Hash, sealed: &[u8]) -> Option<Vec<u8>> {
    let (nonce, rest) = sealed.split_first_chunk::<NONCE_LEN>()?;
    let mut rest = rest.to_vec();
    let frame = cipher(key, hash)?.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut rest).ok()?;
    let length = zstd::zstd_safe::get_frame_content_size(frame).ok()??;
    zstd::bulk::decompress(frame, length.try_into().ok()?).ok()
}

impl History {
    /// `history_damaged` if it is missing or has been altered.
    pub(crate) async fn read_blob(&self, blob: Blob) -> Result<Vec<u8>> {
        self.fetch_and_open(blob).await.inspect_err(|error| {
            self.damaged.lock().extend((error.code == Code::HistoryDamaged).then_some(blob.pack));
        })
    }

    pub(crate) fn is_sound(&self, blob: &Blob) -> bool {
        !self.damaged.lock().contains(&blob.pack)
    }

    async fn fetch_and_open(&self, blob: Blob) -> Result<Vec<u8>> {
        let key = self.key().await?;
        let range = u64::from(blob.offset)..u64::from(blob.offset) + u64::from(blob.length);
        let held = self.held.lock().get(&blob.pack).and_then(Weak::upgrade);
        let sealed = match held {
            Some(pack) => pack.slice(range.start as usize..range.end as usize),
            None => self.objects.get(blob.pack, Some(range)).await?.ok_or_else(|| damaged(blob.pack, "missing"))?,
        };
        compute(sealed.len(), move || open(&key, &blob.hash, &sealed))
            .await?
            .ok_or_else(|| damaged(blob.pack, "damaged"))
    }
}

/// A pack that the catalog has no record of yet.
pub struct NewPack {
    pub record: PackRecord,
    /// Its bytes, until they are among the objects.
    held: Option<Arc<Bytes>>,
}

impl NewPack {
    pub async fn write(&mut self, history: &History) -> Result<()> {
        if let Some(bytes) = &self.held {
            history.objects.put(self.record.id, Bytes::clone(bytes)).await?;
            self.held = None;
            history.held.lock().remove(&self.record.id);
        }
        Ok(())
    }

    pub fn is_held(&self) -> bool {
        self.held.is_some()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Writing {
    AtOnce,
    /// So that a restore works while nothing can be written.
    Later,
}

/// Puts blobs into new packs of one space.
pub struct Packer {
    pub space: Arc<Space>,
    writer: Uuid,
    writing: Writing,
    open: Mutex<Option<OpenPack>>,
    closed: Mutex<Vec<NewPack>>,
    closed_bytes: AtomicU64,
}

struct OpenPack {
    id: PackId,
    bytes: Vec<u8>,
    /// The files' chunks in it.
    chunks: HashMap<Hash, Blob>,
}

impl OpenPack {
    fn new(space: SpaceId) -> Self {
        Self { id: PackId::new(space), bytes: Vec::new(), chunks: HashMap::new() }
    }

    fn push(&mut self, hash: Hash, sealed: &[u8], is_chunk: bool) -> Blob {
        let blob = Blob { pack: self.id, offset: self.bytes.len() as u32, length: sealed.len() as u32, hash };
        self.bytes.extend(sealed);
        self.chunks.extend(is_chunk.then_some((hash, blob)));
        blob
    }
}

impl Packer {
    pub fn new(space: Arc<Space>, writer: Uuid, writing: Writing) -> Self {
        Self {
            space,
            writer,
            writing,
            open: Mutex::default(),
            closed: Mutex::default(),
            closed_bytes: AtomicU64::new(0),
        }
    }

    /// A piece of a file. If the space is known to have the same bytes, they are not stored again.
    pub async fn add_chunk(&self, plain: Vec<u8>) -> Result<Blob> {
        let (hash, plain) = compute(plain.len(), move || (blake3::hash(&plain).into(), plain)).await?;
        let in_open_pack = self.open.lock().as_ref().and_then(|pack| pack.chunks.get(&hash).copied());
        match in_open_pack.or_else(|| self.space.find_chunk(hash)) {
            Some(known) => Ok(known),
            None => self.store(hash, plain, true).await,
        }
    }

    pub async fn add(&self, plain: Vec<u8>) -> Result<Blob> {
        let (hash, plain) = compute(plain.len(), move || (blake3::hash(&plain).into(), plain)).await?;
        self.store(hash, plain, false).await
    }

    async fn store(&self, hash: Hash, plain: Vec<u8>, is_chunk: bool) -> Result<Blob> {
        let key = self.space.history.key().await?;
        let sealed = compute(plain.len(), move || seal(&key, &hash, &plain)).await?;
        let sealed = sealed.ok_or_else(|| Code::Internal.because("a blob could not be sealed"))?;
        let (blob, full) = if sealed.len() >= LARGE_BYTES {
            let mut own = OpenPack::new(self.space.id);
            (own.push(hash, &sealed, is_chunk), Some(own))
        } else {
            let mut open = self.open.lock();
            let blob = open.get_or_insert_with(|| OpenPack::new(self.space.id)).push(hash, &sealed, is_chunk);
            (blob, open.take_if(|pack| pack.bytes.len() >= PACK_BYTES))
        };
        drop(sealed);
        if let Some(pack) = full {
            self.close(pack).await?;
        }
        Ok(blob)
    }

    async fn close(&self, OpenPack { id, bytes, chunks }: OpenPack) -> Result<()> {
        let history = &self.space.history;
        let record = PackRecord { id, bytes: bytes.len().next_multiple_of(BLOCK_BYTES) as u64, writer: self.writer };
        let bytes = Bytes::from(bytes);
        let mut held = None;
        if self.writing == Writing::Later && self.bytes() < HELD_BYTES as u64 {
            let mut packs = history.held.lock();
            packs.retain(|_, pack| pack.strong_count() > 0);
            packs.insert(id, Arc::downgrade(held.insert(Arc::new(bytes))));
        } else {
            history.objects.put(id, bytes).await?;
            chunks.into_values().for_each(|chunk| self.space.note_chunk(chunk));
        }
        self.closed_bytes.fetch_add(record.bytes, Ordering::Relaxed);
        self.closed.lock().push(NewPack { record, held });
        Ok(())
    }

    /// Of the packs that are closed.
    pub fn bytes(&self) -> u64 {
        self.closed_bytes.load(Ordering::Relaxed)
    }

    /// Every blob can be read afterwards.
    pub async fn finish(&self) -> Result<()> {
        let last = self.open.lock().take();
        match last {
            Some(pack) => self.close(pack).await,
            None => Ok(()),
        }
    }

    pub fn take_packs(&self) -> Vec<NewPack> {
        std::mem::take(&mut self.closed.lock())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blob_opens_only_whole_and_with_its_own_key_and_hash() {
        let sealed = seal(&[1; 32], &[2; 32], b"a secret text").unwrap();
        assert_eq!(open(&[1; 32], &[2; 32], &sealed).unwrap(), b"a secret text");
        assert!(!sealed.windows(6).any(|window| window == b"secret"));
        assert_eq!(open(&[3; 32], &[2; 32], &sealed), None);
        assert_eq!(open(&[1; 32], &[3; 32], &sealed), None);
        assert_eq!(open(&[1; 32], &[2; 32], &sealed[..sealed.len() - 1]), None);
    }
}
