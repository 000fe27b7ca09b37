//! Random changes to a real folder, saved through the real scanner. Each step, restored, must be the folder as it was.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::{self, File, Permissions},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt, PermissionsExt, symlink},
        net::UnixStream,
    },
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use lifeboat_history::{
    Catalog, Draft, Edit, FILES, Folder, History, Manner, Originals, PinnedStep, Selection, Session, Settings, Stream,
    Timeline,
    wire::{CHUNK_BYTES, Coverage},
};
use lifeboat_protocol::{Code, Result};
use parking_lot::Mutex;
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::value::RawValue;
use tokio::{io::AsyncWriteExt, net::unix::OwnedWriteHalf};
use uuid::Uuid;

#[derive(Default)]
struct Documents(Mutex<BTreeMap<(&'static str, String), Vec<u8>>>);

#[async_trait]
impl Catalog for Documents {
    async fn list(&self, kind: &'static str, prefix: &str) -> Result<Vec<Box<RawValue>>> {
        let documents = self.0.lock();
        let wanted = documents.iter().filter(|((its_kind, key), _)| *its_kind == kind && key.starts_with(prefix));
        Ok(wanted.filter_map(|(_, body)| serde_json::from_slice(body).ok()).collect())
    }

    async fn commit(&self, edits: Vec<Edit>) -> Result<()> {
        for edit in edits {
            match edit {
                Edit::Put(document) => self.0.lock().insert((document.kind, document.key), document.body),
                Edit::Delete { kind, key } => self.0.lock().remove(&(kind, key)),
            };
        }
        Ok(())
    }

    async fn key(&self, _: bool) -> Result<[u8; 32]> {
        Ok([7; 32])
    }
}

struct Input(tokio::sync::Mutex<OwnedWriteHalf>);

#[async_trait]
impl Stream for Input {
    async fn send(&self, bytes: &[u8]) -> bool {
        self.0.lock().await.write_all(bytes).await.is_ok()
    }
}

struct NoImage;

#[async_trait]
impl Originals for NoImage {
    async fn session(&mut self) -> Result<Session> {
        Err(Code::Internal.because("there is no image"))
    }
}

async fn scanner_of(root: &Path) -> anyhow::Result<Session> {
    let (ours, theirs) = UnixStream::pair()?;
    std::thread::spawn(move || lifeboat_scanner::serve(&theirs, &theirs, Default::default()));
    ours.set_nonblocking(true)?;
    let (output, input) = tokio::net::UnixStream::from_std(ours)?.into_split();
    let output = tokio_util::io::ReaderStream::new(output).map_err(|error| Code::Internal.because(error)).boxed();
    let coverage = Coverage { areas: vec![(FILES.into(), root.display().to_string())], ..Coverage::default() };
    Ok(Session::open(Input(input.into()), output, coverage).await?)
}

#[derive(Debug, Clone)]
enum Change {
    /// At an offset, which may leave a hole. With `true`, the file keeps its time.
    Write(u64, Vec<u8>, bool),
    Resize(u64),
    Remove,
    MakeFolder,
    Move(PathBuf),
    Link(PathBuf),
    Symlink(PathBuf),
    MakeFifo,
    SetMode(u32),
    SetTime(u64),
    SetAttribute(u8),
}

/// Few names, so that changes meet each other's files.
fn path() -> impl Strategy<Value = PathBuf> {
    let names: &[&[u8]] = &[b"a", b"b", b".wh.a", b"\xff \n"];
    vec(select(names), 1..=2).prop_map(|names| names.into_iter().map(OsStr::from_bytes).collect())
}

fn change() -> impl Strategy<Value = Change> {
    let offset = || select(vec![0, 0, 3, CHUNK_BYTES as u64 - 2, 2 * CHUNK_BYTES as u64]);
    prop_oneof![
        5 => (offset(), vec(0..3_u8, 0..5), any::<bool>()).prop_map(|(at, bytes, keeps)| Change::Write(at, bytes, keeps)),
        1 => offset().prop_map(Change::Resize),
        1 => Just(Change::Remove),
        3 => Just(Change::MakeFolder),
        2 => path().prop_map(Change::Move),
        3 => path().prop_map(Change::Link),
        1 => path().prop_map(Change::Symlink),
        1 => Just(Change::MakeFifo),
        1 => select(vec![0o700, 0o755, 0o4711]).prop_map(Change::SetMode),
        1 => (0..1_u64 << 60).prop_map(Change::SetTime),
        1 => any::<u8>().prop_map(Change::SetAttribute),
    ]
}

fn apply(root: &Path, name: &Path, change: &Change) -> std::io::Result<()> {
    let path = &root.join(name);
    let is_fifo = fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir());
    let open = || File::options().write(true).create(true).truncate(false).open(path);
    match change {
        Change::Write(..) | Change::Resize(_) | Change::SetTime(_) if is_fifo => Ok(()),
        Change::Write(offset, bytes, keeps_time) => {
            let file = open()?;
            let time = file.metadata()?.modified()?;
            file.write_all_at(bytes, *offset)?;
            if *keeps_time { file.set_modified(time) } else { Ok(()) }
        }
        Change::Resize(length) => open()?.set_len(*length),
        Change::Remove => fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)),
        Change::MakeFolder => fs::create_dir_all(path),
        Change::Move(to) => fs::rename(path, root.join(to)),
        Change::Link(to) => fs::hard_link(path, root.join(to)),
        Change::Symlink(target) => symlink(target, path),
        Change::MakeFifo => Ok(rustix::fs::mkfifoat(rustix::fs::CWD, path, 0o644.into())?),
        Change::SetMode(mode) => fs::set_permissions(path, Permissions::from_mode(*mode)),
        Change::SetTime(nanoseconds) => {
            File::open(path)?.set_modified(SystemTime::UNIX_EPOCH + Duration::from_nanos(*nanoseconds))
        }
        Change::SetAttribute(value) => {
            Ok(rustix::fs::setxattr(path, "user.mark", &[*value], rustix::fs::XattrFlags::empty())?)
        }
    }
}

/// A line for each file. One with several names refers to the first of them.
fn describe(root: &Path) -> anyhow::Result<Vec<String>> {
    let mut lines = Vec::new();
    let mut first_names = BTreeMap::new();
    let mut paths = vec![root.to_owned()];
    while let Some(path) = paths.pop() {
        let found = fs::symlink_metadata(&path)?;
        let name = path.strip_prefix(root)?.to_owned();
        let first = first_names.entry(found.ino()).or_insert(name.clone());
        let contents = found.is_file().then(|| fs::read(&path)).transpose()?.map(|bytes| blake3::hash(&bytes));
        let mut mark = [0];
        let mark = rustix::fs::lgetxattr(&path, "user.mark", &mut mark).map(|_| mark).ok();
        let target = fs::read_link(&path).ok();
        lines.push(format!(
            "{name:?} {first:?} {:o} {:?} {target:?} {mark:?} {contents:?}",
            found.mode(),
            found.modified()?
        ));
        if found.is_dir() {
            let mut inner = fs::read_dir(&path)?.map(|entry| Ok(entry?.path())).collect::<anyhow::Result<Vec<_>>>()?;
            inner.sort();
            paths.extend(inner);
        }
    }
    Ok(lines)
}

async fn restore(timeline: &mut Timeline, root: &Path, step: &PinnedStep) -> anyhow::Result<Vec<String>> {
    let session = scanner_of(root).await?;
    timeline.survey(&session).await?;
    let restored = timeline.restore(&session, step, &Selection::everything(), Manner::Exact, &mut NoImage).await?;
    assert_eq!(restored.failure(), None);
    describe(root)
}

/// After a step's changes, the folder may be rewound to an earlier one, and work goes on from there.
type Steps = Vec<(Vec<(PathBuf, Change)>, Option<usize>)>;

async fn play(steps: Steps) -> anyhow::Result<()> {
    let scratch = tempfile::tempdir()?;
    let root = &scratch.path().join("root");
    fs::create_dir(root)?;
    let packs = Arc::new(Folder(scratch.path().join("packs")));
    let history = History::open(Settings::default(), packs, Arc::new(Documents::default())).await?;
    let space = Uuid::new_v4();
    let (mut timeline, _) = history.timeline(space, space);
    timeline.take_empty_view("");
    let mut saved = Vec::new();
    for (changes, rewind) in steps {
        // Many changes make no sense where they fall, and fail.
        changes.iter().for_each(|(path, change)| _ = apply(root, path, change));
        let session = scanner_of(root).await?;
        let scanned = timeline.read_changes(&session, false).await?;
        timeline.store(&session, Draft { scanned, ..Draft::default() }).await?;
        saved.extend(timeline.head().cloned().map(|step| anyhow::Ok((step, describe(root)?))).transpose()?);
        if let Some((step, expected)) = rewind.map(|index| &saved[index % saved.len()]) {
            assert_eq!(&restore(&mut timeline, root, step).await?, expected, "rewound to step {}", step.number);
        }
    }
    for (number, (step, expected)) in saved.iter().enumerate() {
        let (mut fork, _) = history.timeline(space, Uuid::new_v4());
        fork.take_view_of(step).await?;
        assert_eq!(&restore(&mut fork, &scratch.path().join(number.to_string()), step).await?, expected, "a fork");
    }
    assert_eq!(history.verify().await?.damage, [""; 0]);
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(15), max_shrink_iters: 300, failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_step_is_restored_as_it_was(steps in vec((vec((path(), change()), 1..10), proptest::option::of(0..9_usize)), 1..7)) {
        tokio::runtime::Runtime::new().unwrap().block_on(play(steps)).unwrap();
    }
}
