//! What is streamed from a sandbox as lines of JSON, and is not stored.

use serde::{Deserialize, Serialize};

use crate::observation::{FileFacts, ProcessEnd, Stream};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ProcessEvent {
    /// A terminal's stream is `output`.
    Output {
        stream: Stream,
        /// How many bytes the process had printed before these, on all its streams.
        offset: u64,
        base64: String,
    },
    /// The output that was asked for is no longer kept, up to this offset.
    Dropped { offset: u64 },
    /// It is the last.
    End(ProcessEnd),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct FileEvent {
    pub change: FileEventKind,
    /// Below the folder that is watched.
    pub name: String,
    pub path: String,
    /// Absent if nothing has that name any more.
    pub facts: Option<FileFacts>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum FileEventKind {
    /// Also for what is moved to the name.
    Created,
    Written,
    Removed,
    MovedAway,
    /// Its mode, owner or times.
    Attributes,
}
