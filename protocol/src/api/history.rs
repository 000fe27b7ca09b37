//! A runtime's file history.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ActionId;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct StepInfo {
    /// They grow, with gaps.
    pub step: u64,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// The actions after which the files were like this, oldest first.
    pub actions: Vec<StepAction>,
    /// It is the moment before a user's message.
    pub before_message: bool,
    /// The step that a rewind took the files back to.
    pub rewound_to: Option<u64>,
    /// Files were changing while they were read.
    pub inexact: bool,
    /// Names a file that it lacks, or has an older version of, and says why.
    pub omission: Option<String>,
    /// The command lines of what was running.
    pub processes: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct StepAction {
    pub action_id: ActionId,
    /// Its kind, and the start of its command or its path.
    pub summary: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FileChange {
    /// Bytes that are not UTF-8 are shown as U+FFFD.
    pub path: String,
    pub change: ChangeKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Modified,
    Removed,
}

/// Give one of the two.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rewind {
    /// Every file is to be as it was after this action.
    pub action_id: Option<ActionId>,
    pub step: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Rewound {
    /// The step whose files it has now.
    pub step: u64,
    /// The step that it had just before. Rewinding to that takes this rewind back.
    pub previous_step: u64,
    /// As the next action of each conversation is told.
    pub message: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ConversationRewind {
    /// The last event that the model is to know of; 0 for none.
    pub seq: u64,
    /// Whether the files go back too. It must be given on a runtime that others use, and is true otherwise.
    pub files: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ConversationRewound {
    /// The number of the `rewind` event.
    pub seq: u64,
    /// Null if the files were left.
    pub files: Option<Rewound>,
}

/// What has changed in a conversation's working directory since it began.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct WorkDone {
    /// Absolute. The files are named relative to it.
    pub folder: String,
    /// The step that has them as they are now.
    pub step: u64,
    pub items: Vec<FileChange>,
    /// There are more than are listed.
    pub truncated: bool,
    /// The first of the new files, or their folders, that a `.gitignore` names.
    pub ignored: Vec<String>,
    /// Why that step lacks some files, or has older versions of them.
    pub omission: Option<String>,
}
