//! A file of the project on this machine. Its name comes from a sandbox, so nothing outside the project is reached by it.

use std::{
    ffi::OsStr,
    fs::{self, Permissions},
    io::{ErrorKind, Write},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::{PermissionsExt, symlink},
    },
    path::{Component, Path, PathBuf},
};

use anyhow::{bail, ensure};

use super::merge::{Kind, Version};

pub struct LocalFile<'a> {
    root: &'a Path,
    path: PathBuf,
    /// A file or a link is in the place of one of its folders. Then it does not exist, and cannot be made.
    is_blocked: bool,
}

/// Some file systems take other letter case, and marks that cannot be seen, for the same name.
fn is_gits(name: &OsStr) -> bool {
    let plain: String = name.to_string_lossy().chars().filter(char::is_ascii).collect();
    plain.trim_end_matches(['.', ' ']).eq_ignore_ascii_case(".git") || plain.eq_ignore_ascii_case("git~1")
}

impl<'a> LocalFile<'a> {
    pub fn at(root: &'a Path, name: &str) -> anyhow::Result<Self> {
        let mut path = root.to_owned();
        let mut is_blocked = false;
        for part in Path::new(name).components() {
            ensure!(matches!(part, Component::Normal(name) if !is_gits(name)), "its name leaves the project's files");
            is_blocked |= path.symlink_metadata().is_ok_and(|above| !above.is_dir());
            path.push(part);
        }
        Ok(Self { root, path, is_blocked })
    }

    pub fn read(&self) -> anyhow::Result<Option<Version>> {
        let metadata = match self.path.symlink_metadata() {
            _ if self.is_blocked => return Ok(None),
            Ok(folder) if folder.is_dir() => return Ok(None),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            metadata => metadata?,
        };
        if metadata.is_symlink() {
            return Ok(Some(Version { bytes: self.path.read_link()?.into_os_string().into_vec(), kind: Kind::Link }));
        }
        ensure!(metadata.is_file(), "it is no plain file here");
        let kind = if metadata.permissions().mode() & 0o100 == 0 { Kind::Plain } else { Kind::Program };
        Ok(Some(Version { bytes: fs::read(&self.path)?, kind }))
    }

    /// Whole or not at all, and only if it is still `before`. `None` removes it, with the folders that this empties.
    pub fn replace(&self, before: &Option<Version>, after: Option<&Version>) -> anyhow::Result<()> {
        ensure!(!self.is_blocked, "a file or a link is here in place of its folder");
        let require_unchanged = || {
            ensure!(self.read()? == *before, "it was edited here just now");
            Ok(())
        };
        let Some(folder) = self.path.parent() else { bail!("it has no name") };
        let Some(Version { bytes, kind }) = after else {
            require_unchanged()?;
            fs::remove_file(&self.path)?;
            let _ = folder.ancestors().take_while(|above| *above != self.root).try_for_each(fs::remove_dir);
            return Ok(());
        };
        fs::create_dir_all(folder)?;
        let mut builder = tempfile::Builder::new();
        builder.prefix(".lifeboat-");
        let part = if *kind == Kind::Link {
            builder.make_in(folder, |path| symlink(OsStr::from_bytes(bytes), path))?.into_temp_path()
        } else {
            let usual = Permissions::from_mode(if *kind == Kind::Program { 0o777 } else { 0o666 });
            let mut part = builder.permissions(usual).tempfile_in(folder)?;
            if let Some(before) = before.as_ref().filter(|before| before.kind != Kind::Link) {
                let mode = self.path.metadata()?.permissions().mode();
                let mode = match kind {
                    _ if *kind == before.kind => mode,
                    Kind::Program => mode | (mode & 0o444) >> 2,
                    _ => mode & !0o111,
                };
                part.as_file().set_permissions(Permissions::from_mode(mode))?;
            }
            part.write_all(bytes)?;
            part.as_file().sync_all()?;
            part.into_temp_path()
        };
        require_unchanged()?;
        Ok(part.persist(&self.path)?)
    }
}
