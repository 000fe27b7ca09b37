//! A stand-in for the default image, made of this machine's own programs, for an engine that reaches no registry.
//! Only programs, their libraries and their data are copied: nothing of the machine's settings or users.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, BufWriter, Seek},
    path::{Path, PathBuf},
    process::Command,
};

use tar::{EntryType, Header};

/// Raise the tag when the contents below change.
pub const NAME: &str = "localhost/lifeboat/host-tools:1";

/// Those that the machine lacks are left out.
const TOOLS: &str = "awk base64 basename bash cat chgrp chmod chown cmp comm cp cut date dd df diff dirname du echo env \
    expr false find free git grep gzip head hostname id install kill ln ls md5sum mkdir mkfifo mktemp mv nice nl nohup \
    nproc od paste patch pgrep pkill printenv printf ps pwd python3 readlink realpath rm rmdir sed seq setsid sha1sum \
    sha256sum sleep sort split stat stty sync tac tail tar tee test timeout touch tr true truncate tty uname uniq wc \
    which whoami xargs yes [";
const FOLDERS: [(&str, u32); 5] =
    [("usr/bin", 0o755), ("etc", 0o755), ("root", 0o700), ("tmp", 0o1777), ("var/tmp", 0o1777)];
const LINKS: [(&str, &str); 4] = [
    ("bin", "usr/bin"),
    ("usr/bin/sh", "bash"),
    ("usr/bin/git-upload-pack", "git"),
    ("usr/bin/git-receive-pack", "git"),
];
const FILES: [(&str, &str); 2] = [
    ("etc/passwd", "root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534:nobody:/:/bin/false\n"),
    ("etc/group", "root:x:0:\nnogroup:x:65534:\n"),
];
/// So that tools handle UTF-8.
const LOCALE: &str = "/usr/lib/locale/C.utf8";
const GIT_TEMPLATES: &str = "/usr/share/git-daemon/templates";

/// A tar of the image's files, in a file that has no name.
pub fn archive() -> io::Result<File> {
    let find = |tool| ["/usr/bin", "/bin"].iter().map(|dir| Path::new(dir).join(tool)).find(|path| path.is_file());
    let tools: Vec<_> = TOOLS.split(' ').filter_map(|tool| Some((tool, find(tool)?))).collect();
    if !cfg!(target_os = "linux") || find("bash").is_none() {
        return Err(io::Error::other("this machine has no Linux bash"));
    }
    let mut files = BTreeSet::new();
    for folder in [LOCALE.into(), GIT_TEMPLATES.into()].into_iter().chain(find("python3").and_then(python_library)) {
        collect(&folder, &mut files);
    }
    let modules = files.iter().filter(|file| file.extension().is_some_and(|ending| ending == "so"));
    let libraries = libraries(tools.iter().map(|(_, path)| path).chain(modules))?;

    let mut tar = tar::Builder::new(BufWriter::new(tempfile::tempfile()?));
    for (folder, mode) in FOLDERS {
        tar.append_data(&mut header(EntryType::Directory, mode, 0), folder, io::empty())?;
    }
    for (link, target) in LINKS {
        tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), link, target)?;
    }
    for (file, text) in FILES {
        tar.append_data(&mut header(EntryType::Regular, 0o644, text.len()), file, text.as_bytes())?;
    }
    for (tool, path) in tools {
        tar.append_path_with_name(path, Path::new("usr/bin").join(tool))?;
    }
    for file in files.union(&libraries) {
        tar.append_path_with_name(file, file.strip_prefix("/").unwrap_or(file))?;
    }
    let mut file = tar.into_inner()?.into_inner()?;
    file.rewind()?;
    Ok(file)
}

/// For an entry that root owns.
pub fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header
}

fn python_library(python: PathBuf) -> Option<PathBuf> {
    let ask = ["-I", "-c", "import sysconfig; print(sysconfig.get_path('stdlib'))"];
    let answer = Command::new(python).args(ask).output().ok().filter(|answer| answer.status.success())?;
    Some(String::from_utf8_lossy(&answer.stdout).trim().into())
}

/// Leaves out what is large and not needed to run Python, and its hook for the machine's own settings.
fn collect(folder: &Path, files: &mut BTreeSet<PathBuf>) {
    const SKIPPED: [&str; 6] = ["config-", "dist-packages", "idlelib", "site-packages", "sitecustomize", "test"];
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let path = entry.path();
        if SKIPPED.iter().any(|start| name.to_string_lossy().starts_with(start)) {
            continue;
        }
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            collect(&path, files);
        } else if path.is_file() {
            files.insert(path);
        }
    }
}

/// `ldd` prints each as `name => /path (address)` or `/path (address)`, indented.
fn libraries<'a>(programs: impl Iterator<Item = &'a PathBuf>) -> io::Result<BTreeSet<PathBuf>> {
    // Its status is ignored: it fails if one of the programs is a script.
    let listing = Command::new("ldd").env_remove("LD_LIBRARY_PATH").env_remove("LD_PRELOAD").args(programs).output();
    let listing = listing.map_err(|fault| io::Error::other(format!("ldd: {fault}")))?;
    let text = String::from_utf8_lossy(&listing.stdout);
    let words = text.lines().filter(|line| line.starts_with('\t')).flat_map(str::split_whitespace);
    Ok(words.filter(|word| word.starts_with('/')).map(PathBuf::from).collect())
}
