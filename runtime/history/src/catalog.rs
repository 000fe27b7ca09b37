//! The history's records in the server's store. The names of their kinds, and their keys, are stored.

use async_trait::async_trait;
use jiff::Timestamp;
use lifeboat_protocol::{Code, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::blob::{Blob, PackId, SpaceId};

/// `<space>/<owner>/<number>`
pub(crate) const STEP: &str = "history step";
/// `<owner>`: a copy of the owner's latest step.
pub(crate) const HEAD: &str = "history head";
/// `<owner>/<slot>`
pub(crate) const CHANGE: &str = "history change";
/// `<space>/<number>`
pub(crate) const PACK: &str = "history pack";
/// `<space>/<owner>/<index>`
pub(crate) const MEMBER: &str = "history member";
/// `<space>`
pub(crate) const SHARED: &str = "history shared";

#[async_trait]
pub trait Catalog: Send + Sync + 'static {
    /// The documents whose keys start with `prefix`, in the order of their keys.
    async fn list(&self, kind: &'static str, prefix: &str) -> Result<Vec<Box<RawValue>>>;

    /// All of them, or on an error none.
    async fn commit(&self, edits: Vec<Edit>) -> Result<()>;

    /// Seals the packs. One that can no longer be read is replaced only if `is_unused`.
    async fn key(&self, is_unused: bool) -> Result<[u8; 32]>;
}

pub enum Edit {
    Put(Document),
    Delete { kind: &'static str, key: String },
}

#[derive(Debug)]
pub struct Document {
    pub kind: &'static str,
    pub key: String,
    /// The runtime with which the store deletes it.
    pub owner: Option<Uuid>,
    pub body: Vec<u8>,
}

impl Document {
    pub(crate) fn new(kind: &'static str, key: impl ToString, owner: Option<Uuid>, body: &impl Serialize) -> Self {
        let body = serde_json::to_vec(body).expect("the history's documents have only text for keys");
        Self { kind, key: key.to_string(), owner, body }
    }
}

impl dyn Catalog {
    pub(crate) async fn read<T: DeserializeOwned>(&self, kind: &'static str, prefix: &str) -> Result<Vec<T>> {
        let unreadable = |error| Code::StoreFailed.because(format!("a `{kind}` cannot be read: {error}"));
        self.list(kind, prefix).await?.iter().map(|body| serde_json::from_str(body.get()).map_err(unreadable)).collect()
    }
}

/// An answered action or an upload that may have changed files. It is stored with the action's outcome, so that a
/// later server knows what its latest step lacks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub owner: Uuid,
    /// From 1, for each owner.
    pub number: u64,
    /// A few words, with no secret.
    pub summary: String,
    pub starts_processes: bool,
}

impl Change {
    /// This many of the latest are kept, each in the place of an earlier one.
    pub const KEPT: u64 = 8;

    pub fn document(&self) -> Document {
        Document::new(CHANGE, format!("{}/{}", self.owner, self.number % Self::KEPT), Some(self.owner), self)
    }
}

/// Only a pack that has this record is ever removed by itself.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct PackRecord {
    pub id: PackId,
    pub bytes: u64,
    /// Whose `max_gb` it counts against.
    pub writer: Uuid,
}

impl PackRecord {
    pub fn put(&self) -> Edit {
        Edit::Put(Document::new(PACK, self.id, None, self))
    }

    pub fn delete(&self) -> Edit {
        Edit::Delete { kind: PACK, key: self.id.to_string() }
    }
}

/// Says that a runtime or a checkpoint has had steps in a space. It is first stored after its owner, so one whose
/// owner is not in the store proves a deletion.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub space: SpaceId,
    pub owner: Uuid,
    /// The shared space that its trees lead into.
    pub index: Option<SpaceId>,
}

impl Member {
    fn key(&self) -> String {
        format!("{}/{}/{}", self.space, self.owner, self.index.unwrap_or_default())
    }

    pub fn put(&self) -> Edit {
        Edit::Put(Document::new(MEMBER, self.key(), None, self))
    }

    pub fn delete(&self) -> Edit {
        Edit::Delete { kind: MEMBER, key: self.key() }
    }
}

/// A space that belongs to an image. It is written once, and removed whole.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Shared {
    pub space: SpaceId,
    pub made_at: Timestamp,
    #[serde(flatten)]
    pub content: SharedContent,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SharedContent {
    /// The tree of a container in which nothing had run.
    Index { name: String, root: Blob },
    /// What an image was built from: a blob of its recipe, and the chunks of its context.
    Context { image: String, recipe: Blob, chunks: Vec<Blob> },
}

impl Shared {
    pub fn put(&self) -> Edit {
        Edit::Put(Document::new(SHARED, self.space, None, self))
    }
}
