//! This machine's folders as tar files. Each is whole on disk before it is sent or unpacked, so a transfer that breaks
//! can start over, and half of one is never unpacked.

use std::{
    fs::File,
    io::{BufReader, BufWriter, Seek, Write},
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, ensure};
use tempfile::NamedTempFile;

use super::{dockerignore::Rules, terminal};

/// Where a Dockerfile from outside the context is put.
const OUTSIDE_DOCKERFILE: &str = ".lifeboat.Dockerfile";

type Builder<'a> = tar::Builder<BufWriter<&'a File>>;

/// The file is made and removed on the caller's side, so that Ctrl-C leaves none behind.
async fn packed<T: Send + 'static>(
    fill: impl FnOnce(&mut Builder) -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<(NamedTempFile, T)> {
    let (_spinner, spool) =
        (terminal::spinner("Packing"), NamedTempFile::new().context("cannot make a temporary file")?);
    let file = spool.reopen()?;
    let filled = tokio::task::spawn_blocking(move || {
        let mut archive = tar::Builder::new(BufWriter::new(&file));
        archive.follow_symlinks(false);
        archive.sparse(false);
        let filled = fill(&mut archive)?;
        archive.into_inner()?.flush()?;
        anyhow::Ok(filled)
    });
    let filled = filled.await??;
    Ok((spool, filled))
}

pub async fn pack(folder: PathBuf) -> anyhow::Result<NamedTempFile> {
    Ok(packed(move |archive| add_folder(archive, &folder, &Rules::default(), Path::new(""))).await?.0)
}

/// Also gives the Dockerfile's name in the archive.
pub async fn pack_context(folder: PathBuf, recipe: PathBuf) -> anyhow::Result<(NamedTempFile, String)> {
    let real = |path: &Path| path.canonicalize().with_context(|| format!("cannot read {}", path.display()));
    let (folder, recipe) = (real(&folder)?, real(&recipe)?);
    let name = recipe.strip_prefix(&folder).ok().and_then(Path::to_str).unwrap_or(OUTSIDE_DOCKERFILE).to_owned();
    packed(move |archive| {
        archive.append_path_with_name(&recipe, &name).with_context(|| format!("cannot read {}", recipe.display()))?;
        add_folder(archive, &folder, &Rules::of(&folder)?, Path::new(&name))?;
        Ok(name)
    })
    .await
}

/// Sockets, FIFOs and devices are left out.
fn add_folder(archive: &mut Builder, root: &Path, rules: &Rules, added: &Path) -> anyhow::Result<()> {
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        let unreadable = |name: &Path| format!("cannot read {}", root.join(name).display());
        for entry in std::fs::read_dir(root.join(&folder)).with_context(|| unreadable(&folder))? {
            let entry = entry.with_context(|| unreadable(&folder))?;
            let (name, kind) = (folder.join(entry.file_name()), entry.file_type()?);
            let wanted = rules.keeps(&name);
            if wanted && name != added && (kind.is_file() || kind.is_dir() || kind.is_symlink()) {
                archive.append_path_with_name(entry.path(), &name).with_context(|| unreadable(&name))?;
            }
            if kind.is_dir() && (wanted || rules.may_keep_inside(&name)) {
                pending.push(name);
            }
        }
    }
    Ok(())
}

/// The archive is a sandbox's, and so is not trusted: it writes nothing outside `folder`.
pub async fn unpack(mut spool: File, folder: PathBuf) -> anyhow::Result<()> {
    let _spinner = terminal::spinner("Unpacking");
    let unpacked = tokio::task::spawn_blocking(move || {
        spool.rewind()?;
        for entry in tar::Archive::new(&spool).entries_with_seek()? {
            let name = entry?.path()?.into_owned();
            let inside = name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
            ensure!(inside, "the entry {} leaves the folder", name.display());
        }
        spool.rewind()?;
        std::fs::create_dir_all(&folder)?;
        // This refuses a path or a hard link that leads out through a symbolic link, and drops set-id bits.
        let mut archive = tar::Archive::new(BufReader::new(spool));
        archive.set_mask(0o022);
        Ok(archive.unpack(&folder)?)
    });
    unpacked.await?.context("cannot unpack the folder")
}
