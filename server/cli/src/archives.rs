//! This machine's folders as tar files. Each is whole on disk before it is sent or unpacked, so a transfer that breaks
//! can start over, and half of one is never unpacked.

use std::{
    collections::{BTreeSet, HashSet},
    fs::File,
    io::{BufReader, BufWriter, ErrorKind, Seek},
    path::{Path, PathBuf},
};

use anyhow::Context;
use lifeboat_archive::Packer;
use tempfile::NamedTempFile;

use super::{dockerignore::Rules, terminal};

/// Where a Dockerfile from outside the context is put.
const OUTSIDE_DOCKERFILE: &str = ".lifeboat.Dockerfile";

type Builder<'a> = Packer<BufWriter<&'a File>>;

/// The file is made and removed on the caller's side, so that Ctrl-C leaves none behind.
async fn packed<T: Send + 'static>(
    fill: impl FnOnce(&mut Builder) -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<(NamedTempFile, T)> {
    let _spinner = terminal::spinner("Packing");
    let spool = NamedTempFile::new().context("cannot make a temporary file")?;
    let file = spool.reopen()?;
    let filled = tokio::task::spawn_blocking(move || {
        let mut archive = Packer::new(BufWriter::new(&file));
        let filled = fill(&mut archive)?;
        archive.finish()?;
        anyhow::Ok(filled)
    });
    let filled = filled.await??;
    Ok((spool, filled))
}

pub async fn pack(folder: PathBuf) -> anyhow::Result<NamedTempFile> {
    Ok(packed(move |archive| add_folder(archive, &folder, &Rules::default(), Path::new(""))).await?.0)
}

/// Those `names` of `folder`, with the folders that lead to them. One that is not there is passed over.
pub async fn pack_listed(folder: PathBuf, names: Vec<PathBuf>) -> anyhow::Result<NamedTempFile> {
    let fill = move |archive: &mut Builder| {
        let all: BTreeSet<_> = names.iter().flat_map(|name| name.ancestors()).collect();
        let mut not_folders = HashSet::new();
        for name in all.into_iter().filter(|name| name.file_name().is_some()) {
            let path = folder.join(name);
            let metadata = match path.symlink_metadata() {
                // Git still lists what was in a folder that a file or a link has replaced.
                _ if name.ancestors().any(|above| not_folders.contains(above)) => continue,
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                metadata => metadata.with_context(|| format!("cannot read {}", path.display()))?,
            };
            not_folders.extend((!metadata.is_dir()).then_some(name));
            archive.add(&path, name, &metadata).with_context(|| format!("cannot read {}", path.display()))?;
        }
        Ok(())
    };
    Ok(packed(fill).await?.0)
}

/// Also gives the Dockerfile's name in the archive.
pub async fn pack_context(folder: PathBuf, recipe: PathBuf) -> anyhow::Result<(NamedTempFile, String)> {
    let real = |path: &Path| path.canonicalize().with_context(|| format!("cannot read {}", path.display()));
    let folder = real(&folder)?;
    let recipe = real(&recipe)?;
    let name = recipe.strip_prefix(&folder).ok().and_then(Path::to_str).unwrap_or(OUTSIDE_DOCKERFILE).to_owned();
    packed(move |archive| {
        let added = recipe.metadata().and_then(|metadata| archive.add(&recipe, name.as_ref(), &metadata));
        added.with_context(|| format!("cannot read {}", recipe.display()))?;
        add_folder(archive, &folder, &Rules::of(&folder, &recipe)?, Path::new(&name))?;
        Ok(name)
    })
    .await
}

fn add_folder(archive: &mut Builder, root: &Path, rules: &Rules, added: &Path) -> anyhow::Result<()> {
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        let unreadable = |name: &Path| format!("cannot read {}", root.join(name).display());
        for entry in std::fs::read_dir(root.join(&folder)).with_context(|| unreadable(&folder))? {
            let entry = entry.with_context(|| unreadable(&folder))?;
            let name = folder.join(entry.file_name());
            let kind = entry.file_type()?;
            let wanted = rules.keeps(&name);
            if wanted && name != added {
                let added = entry.metadata().and_then(|metadata| archive.add(&entry.path(), &name, &metadata));
                added.with_context(|| unreadable(&name))?;
            }
            if kind.is_dir() && (wanted || rules.may_keep_inside(&name)) {
                pending.push(name);
            }
        }
    }
    Ok(())
}

pub async fn unpack(mut spool: File, folder: PathBuf) -> anyhow::Result<()> {
    let _spinner = terminal::spinner("Unpacking");
    let unpacked = tokio::task::spawn_blocking(move || {
        spool.rewind()?;
        std::fs::create_dir_all(&folder)?;
        lifeboat_archive::unpack(BufReader::new(spool), &folder)?;
        anyhow::Ok(())
    });
    unpacked.await?.context("cannot unpack the folder")
}
