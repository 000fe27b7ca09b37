//! The folder of a guest's journal, in memory. It can fill up, and lose what it holds in a reboot.

use std::{
    collections::BTreeMap,
    io::{self, Cursor, ErrorKind, Read},
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use lifeboat_guest::journal::Disk;
use lifeboat_protocol::ActionId;
use parking_lot::Mutex;

use crate::world::Chance;

/// How many writes fit in the room that removing a reserve makes.
const WRITES_IN_A_RESERVE: u32 = 3;

#[derive(Default)]
pub struct Folder {
    files: BTreeMap<String, File>,
    /// How many more writes fit, while the disk is full.
    pub room: Option<u32>,
}

#[derive(Default)]
struct File {
    bytes: Vec<u8>,
    is_reserve: bool,
    lock: Weak<()>,
}

impl Folder {
    /// The journal syncs nothing, so any file may be gone or cut short.
    pub fn lose_unsynced(&mut self, chance: &mut Chance) {
        self.files.retain(|_, file| {
            if chance.percent(20) {
                file.bytes.truncate(chance.between(0..=file.bytes.len() as u64) as usize);
            }
            chance.percent(70)
        });
    }

    /// The actions whose claims have not been acknowledged.
    pub fn claims(&self) -> Vec<ActionId> {
        let open = self.files.iter().filter(|(_, file)| !file.bytes.ends_with(b"\"acknowledged\""));
        open.filter_map(|(name, _)| name.split_once('.')?.0.parse().ok()).collect()
    }

    fn take_room(&mut self) -> io::Result<()> {
        if let Some(room) = &mut self.room {
            *room = room.checked_sub(1).ok_or(ErrorKind::StorageFull)?;
        }
        Ok(())
    }
}

/// One guest's view of a folder.
pub struct FakeDisk {
    folder: Arc<Mutex<Folder>>,
    boot: u64,
    ids: Arc<AtomicU64>,
    /// Its locks last as long as this does.
    life: Arc<()>,
}

impl FakeDisk {
    pub fn new(folder: Arc<Mutex<Folder>>, boot: u64, ids: Arc<AtomicU64>) -> Self {
        Self { folder, boot, ids, life: Arc::default() }
    }
}

impl Disk for FakeDisk {
    fn make_folder(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn names(&self) -> Vec<String> {
        self.folder.lock().files.keys().cloned().collect()
    }

    fn read(&self, name: &str) -> io::Result<impl Read> {
        Ok(Cursor::new(self.folder.lock().files.get(name).ok_or(ErrorKind::NotFound)?.bytes.clone()))
    }

    fn create(&mut self, name: &str) -> io::Result<()> {
        let mut folder = self.folder.lock();
        if folder.files.contains_key(name) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        folder.take_room()?;
        folder.files.insert(name.to_owned(), File::default());
        Ok(())
    }

    fn append(&mut self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut folder = self.folder.lock();
        let fits = folder.take_room();
        let written = if fits.is_ok() { bytes } else { &bytes[..bytes.len() / 2] };
        folder.files.get_mut(name).ok_or(ErrorKind::NotFound)?.bytes.extend(written);
        fits
    }

    fn write(&mut self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.folder.lock().files.entry(name.to_owned()).or_default().bytes.clear();
        self.append(name, bytes)
    }

    fn reserve(&mut self, name: &str, _bytes: u64) -> io::Result<()> {
        let mut folder = self.folder.lock();
        if folder.room.is_some() && !folder.files.contains_key(name) {
            return Err(ErrorKind::StorageFull.into());
        }
        folder.files.entry(name.to_owned()).or_default().is_reserve = true;
        Ok(())
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        let mut folder = self.folder.lock();
        if folder.files.remove(name).ok_or(ErrorKind::NotFound)?.is_reserve {
            folder.room = folder.room.map(|room| room + WRITES_IN_A_RESERVE);
        }
        Ok(())
    }

    fn lock(&mut self, name: &str) {
        if let Some(file) = self.folder.lock().files.get_mut(name) {
            file.lock = Arc::downgrade(&self.life);
        }
    }

    fn unlock(&mut self, name: &str) {
        if let Some(file) = self.folder.lock().files.get_mut(name) {
            file.lock = Weak::new();
        }
    }

    fn is_locked(&self, name: &str) -> bool {
        self.folder.lock().files.get(name).is_some_and(|file| file.lock.strong_count() > 0)
    }

    fn boot_id(&self) -> String {
        format!("boot{}", self.boot)
    }

    fn new_id(&mut self) -> String {
        format!("journal{}", self.ids.fetch_add(1, Ordering::Relaxed))
    }
}
