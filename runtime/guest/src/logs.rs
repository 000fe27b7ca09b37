//! The files that hold commands' whole output. Any user who is told a log's path can read it; none can list them.

use std::{
    collections::VecDeque,
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use lifeboat_protocol::{ActionId, Observation, limits::DEFAULT_OUTPUT_BYTES, observation::Stream};

use crate::{
    journal::LogPosition,
    output::{has_spare_room, head_and_tail_of_file},
};

/// One stream of one action: the most that an observation can return.
pub const LOG_BYTES: u64 = 64 * 1024 * 1024;
/// All logs together. The oldest finished ones go first.
const TOTAL_BYTES: u64 = 4 * LOG_BYTES;
/// Finished logs: more than an agent looks back on.
const KEPT_LOGS: usize = 256;

pub struct Logs {
    dir: PathBuf,
    /// Oldest first, with their sizes.
    kept: VecDeque<(PathBuf, u64)>,
    /// Granted to the logs that are still being written.
    granted_bytes: u64,
    unwanted: Vec<PathBuf>,
}

impl Logs {
    pub fn open(state_dir: &Path) -> Self {
        let dir = state_dir.join("logs");
        let describe = |entry: fs::DirEntry| {
            let file = entry.metadata().ok()?;
            Some((file.modified().ok()?, (entry.path(), file.len())))
        };
        let mut found: Vec<_> = fs::read_dir(&dir).into_iter().flatten().flatten().filter_map(describe).collect();
        found.sort();
        Self { dir, kept: found.into_iter().map(|(_, log)| log).collect(), granted_bytes: 0, unwanted: Vec::new() }
    }

    pub fn path(&self, id: ActionId, stream: Stream) -> PathBuf {
        self.dir.join(match stream {
            Stream::Output => format!("{id}.log"),
            Stream::Stdout => format!("{id}.stdout.log"),
            Stream::Stderr => format!("{id}.stderr.log"),
        })
    }

    /// Where a fallback guest also writes all that a command prints.
    pub fn fallback_path(&self, id: ActionId) -> PathBuf {
        self.dir.join(format!("backend_fallback_{id}.log"))
    }

    pub fn create(&mut self, path: &Path) -> io::Result<File> {
        // An earlier attempt may have had the same path.
        self.kept.retain(|(kept, _)| kept != path);
        self.unwanted.retain(|unwanted| unwanted != path);
        File::create(path).or_else(|_| {
            DirBuilder::new().recursive(true).mode(0o711).create(&self.dir)?;
            File::create(path)
        })
    }

    /// Makes a log readable, whatever the guest's umask, and returns its path for an observation.
    pub fn publish(path: &Path) -> Option<String> {
        fs::set_permissions(path, Permissions::from_mode(0o644)).ok().map(|()| path.display().to_string())
    }

    /// Asks for room for a long log to grow.
    pub fn grant(&mut self, bytes: u64) -> bool {
        let granted =
            File::open(&self.dir).is_ok_and(|dir| has_spare_room(&dir)) && self.granted_bytes + bytes <= TOTAL_BYTES;
        if granted {
            self.granted_bytes += bytes;
            self.prune();
        }
        granted
    }

    /// A log is complete. It is kept if anybody was told its path.
    pub fn close(&mut self, path: PathBuf, granted_bytes: u64, published: bool) {
        self.granted_bytes -= granted_bytes;
        if published {
            let bytes = fs::metadata(&path).map_or(0, |file| file.len());
            self.kept.push_back((path, bytes));
            self.prune();
        } else {
            self.unwanted.push(path);
        }
    }

    fn prune(&mut self) {
        let mut total = self.granted_bytes + self.kept.iter().map(|(_, bytes)| bytes).sum::<u64>();
        while (total > TOTAL_BYTES || self.kept.len() > KEPT_LOGS)
            && let Some((path, bytes)) = self.kept.pop_front()
        {
            total -= bytes;
            self.unwanted.push(path);
        }
    }

    /// Deleting waits until the answers are on their way.
    pub fn sweep(&mut self) {
        self.unwanted.drain(..).for_each(|path| drop(fs::remove_file(path)));
    }

    /// Fills in what a command that is gone had printed.
    pub fn fill(&self, LogPosition { command, offset }: LogPosition, observation: &mut Observation) {
        for stream in [Stream::Output, Stream::Stderr, Stream::Stdout] {
            let path = self.path(command, stream);
            let read = File::open(&path).and_then(|file| head_and_tail_of_file(&file, offset, DEFAULT_OUTPUT_BYTES));
            if let Ok(taken) = read {
                if taken.truncated {
                    observation.truncated = true;
                    observation.log_path = Self::publish(&path);
                }
                *observation.text_mut(stream) = taken.text;
            }
        }
    }
}
