//! What the server and a scanner say to each other: frames of a 32-bit length and a value in postcard's format.
//!
//! A scanner lives as long as its container, and an [`Entry`] is stored too. That format has no field names, so no
//! type here ever changes, and a variant is only ever added at the end.

use serde::{Deserialize, Serialize};
pub use serde_bytes::ByteBuf;

/// Files are cut at multiples of this, so a change in place or at the end touches few chunks.
pub const CHUNK_BYTES: usize = 1 << 20;
pub const FRAME_BYTES: usize = 4 * CHUNK_BYTES;

/// Names joined by `/`, of which the first is an area's. The empty path is the list of areas.
pub type TreePath = ByteBuf;
/// BLAKE3.
pub type Hash = [u8; 32];
/// Extended attributes, by name. Access control lists are among them.
pub type Attributes = Vec<(ByteBuf, ByteBuf)>;

pub fn join(folder: &[u8], name: &[u8]) -> TreePath {
    if folder.is_empty() { name.to_vec().into() } else { [folder, b"/", name].concat().into() }
}

/// The folder and the name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.iter().rposition(|&byte| byte == b'/').map_or((&[], path), |at| (&path[..at], &path[at + 1..]))
}

/// Whether `path` is `folder`, or is below it.
pub fn is_within(path: &[u8], folder: &[u8]) -> bool {
    folder.is_empty() || path.strip_prefix(folder).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
}

pub fn encode(message: &impl Serialize) -> postcard::Result<Vec<u8>> {
    let mut frame = postcard::to_extend(message, vec![0; 4])?;
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    Ok(frame)
}

/// What a restore brings back of a file, besides its contents and attributes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    /// With the bits of the file's type.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// A regular file's length, or a device's number.
    pub size: u64,
    /// In nanoseconds since 1970.
    pub modified: i128,
    /// How many names it has; 1 for a folder.
    pub links: u32,
}

impl Metadata {
    pub const FOLDER: u32 = 0o040_000;
    pub const FILE: u32 = 0o100_000;
    pub const SYMLINK: u32 = 0o120_000;

    pub fn kind(&self) -> u32 {
        self.mode & 0o170_000
    }
}

/// No program can change a file and keep its stamp, as it can its size and its time of modification.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    /// The ctime, in nanoseconds since 1970.
    pub changed: i64,
    pub inode: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub name: ByteBuf,
    pub metadata: Metadata,
    pub stamp: Stamp,
    /// Of a symbolic link.
    pub target: ByteBuf,
    /// What it takes on the disk.
    pub disk_bytes: u64,
    /// It may change and keep this stamp: it is as new as the clock's tick, or is mapped writable.
    pub is_unsure: bool,
}

/// Stands for the names, metadata and stamps in a folder, in any order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest([u8; 16]);

impl Digest {
    pub fn add(&mut self, name: &[u8], metadata: &Metadata, stamp: &Stamp) {
        let mut hasher = blake3::Hasher::new();
        let Metadata { mode, uid, gid, size, modified, links } = *metadata;
        let numbers = [mode.into(), uid.into(), gid.into(), links.into(), size, modified as u64, stamp.inode];
        hasher.update(numbers.map(u64::to_le_bytes).as_flattened()).update(&stamp.changed.to_le_bytes()).update(name);
        let hash = hasher.finalize();
        self.0.iter_mut().zip(hash.as_bytes()).for_each(|(sum, byte)| *sum ^= byte);
    }
}

/// Which files a history covers.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Coverage {
    /// Each area's name, and its folder.
    pub areas: Vec<(String, String)>,
    /// The mounts inside an area that are covered. No other is entered or listed.
    pub volumes: Vec<String>,
    /// Never listed, and never written.
    pub hidden: Vec<String>,
    /// A hosts file that the engine writes anew at each start.
    pub hosts_file: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// The first request. Answered by `Facts`.
    Open(Coverage),
    /// Whether a change in a folder shows in the stamps of those above it, as on an overlay. Answered by `Yes` or `No`.
    Probe(TreePath),
    /// Answered by `Differing`.
    Check(Vec<(TreePath, Digest)>),
    /// Answered by `Folder`, any number of `Entries`, and `End`.
    List(TreePath),
    /// Answered by `File`, a `Chunk` or `Known` for each chunk that is not all zeros, and `End`.
    Read { path: TreePath, known: Vec<(u32, Hash)> },
    /// It has no answer of its own.
    Edit(Edit),
    /// Answered by `Failures`, of the edits so far.
    Finish,
}

/// None follows a symbolic link.
#[derive(Debug, Serialize, Deserialize)]
pub enum Edit {
    Remove(TreePath),
    /// It stays if it is there.
    MakeFolder(TreePath),
    Describe(TreePath, Metadata, Attributes),
    /// The file takes the place of whatever has its name at `EndFile`, or not at all.
    BeginFile {
        path: TreePath,
        is_sparse: bool,
    },
    WriteChunk(u32, ByteBuf),
    EndFile(Metadata, Attributes),
    /// A symbolic link with this target, a FIFO, a socket or a device.
    MakeSpecial(TreePath, Metadata, ByteBuf),
    Link {
        path: TreePath,
        to: TreePath,
    },
    SetHostLines(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Facts(Facts),
    Yes,
    No,
    /// Indices into the request.
    Differing(Vec<u32>),
    Folder(Attributes),
    Entries(Vec<Entry>),
    File(Entry, Attributes),
    Chunk(u32, ByteBuf),
    Known(u32),
    /// A long stretch of zeros is still being read.
    Working,
    End {
        has_changed: bool,
    },
    /// In place of the rest of an answer: nothing of that kind has the name any more.
    Gone,
    /// The same, with the system's reason.
    Failed(String),
    Failures {
        count: u64,
        first: Vec<(TreePath, String)>,
    },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Facts {
    /// On the clock of the stamps.
    pub now: i64,
    /// The areas, and the volumes in them.
    pub mounts: Vec<Mount>,
    /// Those that the engine did not write.
    pub host_lines: String,
    pub activity: Activity,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Mount {
    pub path: TreePath,
    /// Differs for a folder that was made again. `None` where the file system cannot tell.
    pub mark: Option<u64>,
    pub is_empty: bool,
}

/// What a sandbox has besides files.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    /// Some of those that are no idle shells.
    pub processes: Vec<Process>,
    pub has_interpreter: bool,
    /// Its files keep the guest from working.
    pub is_broken: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub command: String,
    pub folder: String,
}
