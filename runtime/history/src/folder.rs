//! Packs as files, with a folder for each space.

use std::{
    fmt,
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Read, Seek, SeekFrom, Write},
    ops::Range,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use bytes::Bytes;
use lifeboat_protocol::{Code, Result};

use crate::{Objects, PackId, SpaceId};

/// The database may be on the same disk, and a full one would stop every command. So packs leave it this much, or a
/// tenth of a small disk.
const SPARED_BYTES: u64 = 256 << 20;

pub struct Folder(pub PathBuf);

impl Folder {
    async fn at<T: Send + 'static>(
        &self,
        name: impl ToString,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.0.join(name.to_string());
        let done = tokio::task::spawn_blocking(move || work(&path)).await.map_err(io::Error::other).flatten();
        done.map_err(|error| Code::HistoryUnavailable.because(format!("the history in {self}: {error}")))
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(formatter)
    }
}

fn unless_absent<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    if !folder.is_dir() {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        folder.ancestors().skip(1).take(2).try_for_each(|above| File::open(above)?.sync_all())?;
    }
    let disk = rustix::fs::statvfs(folder)?;
    let spared = SPARED_BYTES.min(disk.f_blocks.saturating_mul(disk.f_frsize) / 10);
    if disk.f_bavail.saturating_mul(disk.f_frsize) < spared + bytes.len() as u64 {
        return Err(io::Error::new(ErrorKind::StorageFull, "its disk is full"));
    }
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(bytes)?;
    draft.as_file().sync_data()?;
    draft.persist(path)?;
    File::open(folder)?.sync_all()
}

#[async_trait]
impl Objects for Folder {
    async fn put(&self, pack: PackId, bytes: Bytes) -> Result<()> {
        self.at(pack, move |path| write(path, &bytes)).await
    }

    async fn get(&self, pack: PackId, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let read = |path: &Path| {
            let mut file = File::open(path)?;
            let range = range.unwrap_or(0..file.metadata()?.len());
            let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
            file.seek(SeekFrom::Start(range.start))?;
            file.take(range.end - range.start).read_to_end(&mut bytes)?;
            Ok(bytes.into())
        };
        self.at(pack, |path| unless_absent(read(path))).await
    }

    async fn list(&self, space: SpaceId) -> Result<Vec<PackId>> {
        self.at(space, move |folder| {
            let files = unless_absent(fs::read_dir(folder))?.into_iter().flatten().collect::<io::Result<Vec<_>>>()?;
            Ok(files.iter().filter_map(|file| PackId::named(space, file.file_name().to_str()?)).collect())
        })
        .await
    }

    async fn delete(&self, pack: PackId) -> Result<()> {
        self.at(pack, |path| unless_absent(fs::remove_file(path))).await.map(drop)
    }

    async fn delete_space(&self, space: SpaceId) -> Result<()> {
        self.at(space, |folder| unless_absent(fs::remove_dir_all(folder))).await.map(drop)
    }
}
