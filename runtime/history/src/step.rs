//! A sandbox at one moment.

use std::collections::BTreeMap;

use jiff::Timestamp;
use lifeboat_protocol::ActionId;
use lifeboat_scanner::wire::{Activity, Mount};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    SpaceId,
    blob::Blob,
    catalog::{Document, Edit, HEAD, STEP},
};

/// What a step is found by.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    /// Just after this action.
    Action { id: ActionId, summary: String },
    /// Before any action that follows a user's message. A fork of its conversation keeps both numbers.
    Message { seq: u64, at: Timestamp },
}

impl Mark {
    pub fn action_id(&self) -> Option<ActionId> {
        if let Self::Action { id, .. } = self { Some(*id) } else { None }
    }
}

/// It is stored, so fields are only ever added, with defaults.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    pub space: SpaceId,
    /// A runtime or a checkpoint.
    pub owner: Uuid,
    /// From 1. There are gaps.
    pub number: u64,
    pub at: Timestamp,
    pub(crate) root: Blob,
    /// The tree that its image began with. It shows on another image what was removed, and whose rights were changed.
    pub(crate) base: Option<Blob>,
    pub(crate) index: Option<SpaceId>,
    /// The image that its original files are in, by a name that cannot come to mean another.
    pub image: String,
    /// What ended with it.
    pub marks: Vec<Mark>,
    /// What came afterwards, and changed nothing.
    pub later_marks: Vec<Mark>,
    /// It holds all that the changes up to this number did.
    pub covers: u64,
    /// An action was under way, so the next step takes its place.
    pub is_partial: bool,
    /// Files were changing while they were read.
    pub is_inexact: bool,
    /// Why it lacks some files, or has older versions of them.
    pub omission: Option<String>,
    /// The step that it is a copy of.
    pub rewound_to: Option<u64>,
    /// Its tree is that of a parent's step, with shells that a fork must not get.
    #[serde(default)]
    pub is_inherited: bool,
    /// It was kept when the steps after it were thinned out, so it does not lead to the next.
    #[serde(default)]
    pub is_spared: bool,
    /// The guest that it was read from.
    pub life: String,
    /// When that began, on the sandbox's clock.
    pub read_at: i64,
    /// The areas and volumes, each with its mark.
    pub mounts: BTreeMap<String, Option<u64>>,
    /// Those of them that held nothing.
    pub(crate) empty_mounts: Vec<String>,
    pub host_lines: String,
    pub activity: Activity,
    /// What its owner's packs took with it.
    pub bytes: u64,
    /// How many steps its owner had with it.
    pub kept: usize,
}

impl Step {
    pub fn all_marks(&self) -> impl DoubleEndedIterator<Item = &Mark> {
        self.marks.iter().chain(&self.later_marks)
    }

    pub fn follows(&self, action: ActionId) -> bool {
        self.all_marks().any(|mark| mark.action_id() == Some(action))
    }

    /// Whether this is the very folder that the step was read from.
    pub fn was_read_from(&self, mount: &Mount) -> bool {
        mount.mark.is_some() && self.mounts.get(&*String::from_utf8_lossy(&mount.path)) == Some(&mount.mark)
    }

    pub fn was_empty(&self, mount: &Mount) -> bool {
        self.empty_mounts.iter().any(|path| *mount.path == path.as_bytes())
    }

    pub(crate) fn key(&self) -> String {
        format!("{}/{}/{:020}", self.space, self.owner, self.number)
    }

    pub(crate) fn put(&self) -> Edit {
        Edit::Put(Document::new(STEP, self.key(), Some(self.owner), self))
    }

    pub(crate) fn put_as_head(&self) -> Edit {
        Edit::Put(Document::new(HEAD, self.owner, Some(self.owner), self))
    }

    pub(crate) fn delete(&self) -> Edit {
        Edit::Delete { kind: STEP, key: self.key() }
    }
}
