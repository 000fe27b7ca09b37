//! Tells of the changes in a folder as they happen. It fails rather than miss one.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    io::{self, ErrorKind, Write},
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use lifeboat_protocol::{
    Code, Result,
    stream::{FileEvent, FileEventKind},
};
use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Errno,
};

use super::{
    access::{At, is_temporary},
    names::facts,
};
use crate::{stream::READ_BYTES, users::Names};

const KINDS: [(ReadFlags, FileEventKind); 6] = [
    (ReadFlags::CREATE, FileEventKind::Created),
    (ReadFlags::MOVED_TO, FileEventKind::Created),
    (ReadFlags::MODIFY, FileEventKind::Written),
    (ReadFlags::DELETE, FileEventKind::Removed),
    (ReadFlags::MOVED_FROM, FileEventKind::MovedAway),
    (ReadFlags::ATTRIB, FileEventKind::Attributes),
];

pub struct Watch {
    inotify: OwnedFd,
    root: PathBuf,
    is_recursive: bool,
    /// By inotify's numbers.
    folders: BTreeMap<i32, PathBuf>,
    names: Names,
    /// Of the latest rename of a temporary file of ours, which is how a file action writes.
    own_rename: Option<u32>,
}

impl Watch {
    pub fn begin(root: PathBuf, is_recursive: bool) -> Result<Self> {
        fs::read_dir(&root).at(&root)?;
        let inotify = inotify::init(CreateFlags::CLOEXEC).map_err(io::Error::from).at(&root)?;
        let mut watch = Self {
            inotify,
            root: root.clone(),
            is_recursive,
            folders: BTreeMap::new(),
            names: Names::read(),
            own_rename: None,
        };
        watch.add(root, |_| {})?;
        Ok(watch)
    }

    /// Ends only with an error.
    pub fn report_to(mut self, mut output: impl Write) -> Result<()> {
        let inotify = self.inotify.try_clone().at(&self.root)?;
        let mut buffer = [MaybeUninit::uninit(); READ_BYTES];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        loop {
            let event = match events.next() {
                Err(Errno::INTR) => continue,
                event => event.map_err(io::Error::from).at(&self.root)?,
            };
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            for (change, path) in self.changes(event.wd(), event.events(), name)? {
                let is_own_write =
                    self.own_rename == Some(event.cookie()) && !event.events().contains(ReadFlags::ISDIR);
                if is_temporary(&path) {
                    self.own_rename =
                        (change == FileEventKind::MovedAway).then_some(event.cookie()).or(self.own_rename);
                    continue;
                }
                let implied = [FileEventKind::Attributes, FileEventKind::Written].into_iter().filter(|_| is_own_write);
                for change in [change].into_iter().chain(implied) {
                    self.report(change, &path, &mut output).at(&self.root)?;
                }
            }
        }
    }

    fn changes(
        &mut self,
        number: i32,
        flags: ReadFlags,
        name: Option<&OsStr>,
    ) -> Result<Vec<(FileEventKind, PathBuf)>> {
        if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
            return Err(Code::IoError.because("changes came faster than they were read, so some were missed"));
        }
        if flags.contains(ReadFlags::IGNORED) && self.folders.remove(&number).is_some_and(|gone| gone == self.root) {
            return Err(Code::FileNotFound.because(format!("{} was removed", self.root.display())));
        }
        let Some(path) = self.folders.get(&number).zip(name).map(|(folder, name)| folder.join(name)) else {
            return Ok(Vec::new());
        };
        let Some((_, change)) = KINDS.into_iter().find(|(flag, _)| flags.contains(*flag)) else {
            return Ok(Vec::new());
        };
        let mut changes = vec![(change, path.clone())];
        if self.is_recursive && flags.contains(ReadFlags::ISDIR) {
            match change {
                // What was put in it before it was watched has had no event.
                FileEventKind::Created => self.add(path, |found| changes.push((change, found.to_owned())))?,
                FileEventKind::MovedAway => {
                    let moved = self.folders.extract_if(.., |_, folder| folder.starts_with(&path));
                    moved.for_each(|(number, _)| _ = inotify::remove_watch(&self.inotify, number));
                }
                _ => {}
            }
        }
        Ok(changes)
    }

    fn add(&mut self, top: PathBuf, mut found: impl FnMut(&Path)) -> Result<()> {
        let wanted = KINDS.iter().map(|(flag, _)| WatchFlags::from_bits_retain(flag.bits()));
        let wanted = wanted.fold(WatchFlags::ONLYDIR | WatchFlags::EXCL_UNLINK, WatchFlags::union);
        let mut pending = vec![top];
        while let Some(folder) = pending.pop() {
            let number = match inotify::add_watch(&self.inotify, &folder, wanted).map_err(io::Error::from) {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => continue,
                Err(error) if error.kind() == ErrorKind::StorageFull => {
                    return Err(
                        Code::IoError.because("there are more folders than `fs.inotify.max_user_watches` allows")
                    );
                }
                added => added.at(&folder)?,
            };
            if self.is_recursive {
                for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                    found(&entry.path());
                    pending.extend(entry.file_type().is_ok_and(|kind| kind.is_dir()).then(|| entry.path()));
                }
            }
            self.folders.insert(number, folder);
        }
        Ok(())
    }

    fn report(&self, change: FileEventKind, path: &Path, output: &mut impl Write) -> io::Result<()> {
        let is_gone = matches!(change, FileEventKind::Removed | FileEventKind::MovedAway);
        let event = FileEvent {
            change,
            name: path.strip_prefix(&self.root).unwrap_or(path).to_string_lossy().into_owned(),
            path: path.to_string_lossy().into_owned(),
            facts: facts(path, &self.names).ok().filter(|_| !is_gone),
        };
        writeln!(output, "{}", serde_json::to_string(&event)?).and_then(|()| output.flush())
    }
}
