//! A guest's scanner: the real requests and replies, over a container's made-up files.

use lifeboat_history::wire::{self, Activity, Digest, Edit, Facts, Reply, Request, TreePath};
use lifeboat_protocol::{limits::PIPE_WINDOW_BYTES, message::PipeId};

use crate::volumes::{Change, FileSystem, Tick};

pub struct Scanner {
    pub pipe: PipeId,
    /// Other processes stand still for as long as it lives.
    pub freezes: bool,
    /// It is in the middle of a restore, and goes on in a later event.
    pub is_resting: bool,
    files: FileSystem,
    activity: Activity,
    input: Vec<u8>,
    output: Vec<u8>,
    /// What it may still send.
    pub credit: usize,
    /// What it has read, and not yet granted again.
    owed: usize,
    draft: Option<(TreePath, Vec<u8>)>,
    failures: Vec<(TreePath, String)>,
}

fn text(path: &[u8]) -> &str {
    str::from_utf8(path).expect("no simulated file has another name")
}

impl Scanner {
    pub fn new(pipe: PipeId, freezes: bool, files: FileSystem, activity: Activity) -> Self {
        Self {
            pipe,
            freezes,
            is_resting: false,
            files,
            activity,
            input: Vec::new(),
            output: Vec::new(),
            credit: PIPE_WINDOW_BYTES,
            owed: 0,
            draft: None,
            failures: Vec::new(),
        }
    }

    pub fn receive(&mut self, bytes: &[u8]) {
        self.input.extend(bytes);
    }

    pub fn next_request(&mut self) -> Option<Request> {
        let (length, rest) = self.input.split_first_chunk()?;
        let frame = rest.get(..u32::from_le_bytes(*length) as usize)?;
        let request = postcard::from_bytes(frame).expect("the server sends only requests");
        self.owed += self.input.drain(..4 + frame.len()).len();
        Some(request)
    }

    /// As much of its replies as it may send.
    pub fn take_output(&mut self) -> Vec<u8> {
        let length = self.output.len().min(self.credit);
        self.credit -= length;
        self.output.drain(..length).collect()
    }

    /// Credit for the server, once that is worth a message.
    pub fn take_owed(&mut self) -> Option<usize> {
        (self.owed >= PIPE_WINDOW_BYTES / 2).then(|| std::mem::take(&mut self.owed))
    }

    pub fn answer(&mut self, request: Request, now: Tick) {
        let end = Reply::End { has_changed: false };
        let replies = match request {
            Request::Open(_) => {
                let mounts = self.files.mounts();
                vec![Reply::Facts(Facts { now, mounts, host_lines: String::new(), activity: self.activity.clone() })]
            }
            Request::Probe(_) => vec![if self.files.is_overlay() { Reply::Yes } else { Reply::No }],
            Request::Check(expected) => {
                let differing = (0..).zip(expected).filter(|(_, (path, digest))| self.digest(path) != Some(*digest));
                vec![Reply::Differing(differing.map(|(index, _)| index).collect())]
            }
            Request::List(path) => match self.files.list(text(&path)) {
                Some(entries) => vec![Reply::Folder(Vec::new()), Reply::Entries(entries), end],
                None => vec![Reply::Gone],
            },
            Request::Read { path, .. } => match self.files.read(text(&path)) {
                Some((entry, bytes)) if bytes.is_empty() => vec![Reply::File(entry, Vec::new()), end],
                Some((entry, bytes)) => vec![Reply::File(entry, Vec::new()), Reply::Chunk(0, bytes.into()), end],
                None => vec![Reply::Gone],
            },
            Request::Edit(edit) => return self.edit(edit, now),
            Request::Finish => {
                let first = std::mem::take(&mut self.failures);
                vec![Reply::Failures { count: first.len() as u64, first }]
            }
        };
        for reply in replies {
            self.output.extend(wire::encode(&reply).expect("a reply is plain data"));
        }
    }

    fn digest(&self, folder: &[u8]) -> Option<Digest> {
        let mut digest = Digest::default();
        self.files.list(text(folder))?.iter().for_each(|entry| digest.add(&entry.name, &entry.metadata, &entry.stamp));
        Some(digest)
    }

    fn edit(&mut self, edit: Edit, now: Tick) {
        let (path, change) = match (edit, self.draft.take()) {
            (Edit::Remove(path), _) => (path, Change::Remove),
            (Edit::MakeFolder(path), _) => (path, Change::MakeFolder),
            (Edit::Describe(path, metadata, _), _) => (path, Change::Describe(metadata)),
            (Edit::BeginFile { path, .. }, _) => return self.draft = Some((path, Vec::new())),
            (Edit::WriteChunk(_, bytes), Some((path, _))) => return self.draft = Some((path, bytes.into_vec())),
            (Edit::EndFile(metadata, _), Some((path, bytes))) => (path, Change::Replace(metadata, bytes)),
            (edit, _) => panic!("no simulated file calls for {edit:?}"),
        };
        if let Err(why) = self.files.edit(text(&path), change, now) {
            self.failures.push((path, why.to_owned()));
        }
    }
}
