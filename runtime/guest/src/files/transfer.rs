//! Streams a file or a folder's tar in or out. An archive never writes outside its folder.

use std::{
    fs,
    io::{self, BufReader, BufWriter, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Component, Path},
};

use lifeboat_protocol::{Code, Result, limits::PIPE_CHUNK_BYTES, message::PipeTarget};
use tar::EntryType;

use super::{At, Context, make_folder, open_regular, replace::Replacement};

/// `opened` is called, with a file's length where it is known, once the transfer can begin. An error from `input`
/// abandons an upload.
pub fn transfer(
    target: &PipeTarget,
    context: &Context,
    input: impl Read,
    output: impl Write,
    opened: impl FnOnce(Option<u64>),
) -> Result<()> {
    let mut input = BufReader::with_capacity(PIPE_CHUNK_BYTES, input);
    let mut output = BufWriter::with_capacity(PIPE_CHUNK_BYTES, output);
    match target {
        PipeTarget::ReadFile { path, .. } => {
            let path = &context.resolve(Some(path));
            let file = open_regular(path).at(path)?;
            let size = length(&file).at(path)?;
            opened(size);
            // A file that grows meanwhile ends at the length that was promised.
            let sent = io::copy(&mut file.take(size.unwrap_or(u64::MAX)), &mut output).at(path)?;
            if size.is_some_and(|size| sent < size) {
                return Err(Code::IoError.because(format!("{} shrank while it was read", path.display())));
            }
            output.flush().at(path)
        }
        PipeTarget::WriteFile { path, mode, .. } => {
            let path = &context.resolve(Some(path));
            let mut replacement = Replacement::begin(path, *mode).at(path)?;
            opened(None);
            io::copy(&mut input, &mut replacement.file).and_then(|_| replacement.commit()).at(path)
        }
        PipeTarget::ReadArchive { path, .. } => {
            let folder = &context.resolve(Some(path));
            // Once the first byte is out, a failure can no longer be explained to the caller.
            fs::read_dir(folder).at(folder)?;
            walk(folder, |path, metadata| if metadata.is_file() { open_regular(path).map(drop) } else { Ok(()) })?;
            opened(None);
            pack(folder, &mut output)
        }
        PipeTarget::WriteArchive { path, .. } => {
            let folder = &context.resolve(Some(path));
            make_folder(folder).at(folder)?;
            opened(None);
            unpack(folder, &mut input)?;
            // The padding after the last entry, and the word on whether the upload was complete.
            io::copy(&mut input, &mut io::sink()).map(drop).at(folder)
        }
        PipeTarget::Process { .. } | PipeTarget::Terminal(_) | PipeTarget::Port { .. } => {
            Err(Code::Internal.because("this pipe is not a file to transfer"))
        }
    }
}

/// Files under `/proc` and `/sys` state a length that they do not have, and take no blocks.
fn length(file: &fs::File) -> io::Result<Option<u64>> {
    let status = rustix::fs::fstat(file)?;
    Ok(u64::try_from(status.st_size).ok().filter(|_| status.st_blocks > 0))
}

/// Visits `folder` and all that is in it, each folder before its contents, in the order of their names.
fn walk(folder: &Path, mut visit: impl FnMut(&Path, &fs::Metadata) -> io::Result<()>) -> Result<()> {
    let mut pending = vec![folder.to_owned()];
    while let Some(path) = pending.pop() {
        let metadata = if path == folder { path.metadata() } else { path.symlink_metadata() }.at(&path)?;
        visit(&path, &metadata).at(&path)?;
        if metadata.is_dir() {
            let children = fs::read_dir(&path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
            let mut children: Vec<_> = children.at(&path)?;
            children.sort_unstable_by(|a, b| b.cmp(a));
            pending.append(&mut children);
        }
    }
    Ok(())
}

/// Sockets, FIFOs and devices are left out.
fn pack(folder: &Path, output: impl Write) -> Result<()> {
    let mut archive = tar::Builder::new(output);
    archive.follow_symlinks(false);
    walk(folder, |path, metadata| {
        let name = path.strip_prefix(folder).unwrap_or(path);
        if metadata.is_file() {
            let mut header = tar::Header::new_gnu();
            header.set_metadata(metadata);
            // Exactly the header's length, even of a file that is being written: otherwise all that follows is garbage.
            archive.append_data(&mut header, name, open_regular(path)?.chain(io::repeat(0)).take(metadata.len()))?;
        } else if path != folder && (metadata.is_dir() || metadata.is_symlink()) {
            archive.append_path_with_name(path, name)?;
        }
        Ok(())
    })?;
    archive.into_inner().and_then(|mut output| output.flush()).at(folder)
}

fn unpack(folder: &Path, input: impl Read) -> Result<()> {
    let malformed = |error: io::Error| {
        // The reader quotes the bytes that it could not make sense of.
        Code::InvalidArgument
            .because(format!("not a whole, uncompressed tar archive: {}", error.to_string().escape_debug()))
    };
    let real_folder = folder.canonicalize().at(folder)?;
    let mut archive = tar::Archive::new(input);
    let mut closed_folders = Vec::new();
    for entry in archive.entries().map_err(malformed)? {
        let mut entry = entry.map_err(malformed)?;
        let name = entry.path().map_err(malformed)?.into_owned();
        if name.components().any(|part| part == Component::ParentDir) {
            return Err(Code::InvalidArgument.because(format!("the entry {} leaves the folder", name.display())));
        }
        let kind = entry.header().entry_type();
        if matches!(kind, EntryType::Fifo | EntryType::Char | EntryType::Block) {
            continue;
        }
        let path = real_folder.join(name.strip_prefix("/").unwrap_or(&name));
        // This refuses a path or a hard link that leads out through a symbolic link.
        entry.unpack_in(folder).at(&path)?;
        // A read-only folder is closed only once its contents are in.
        let mode = entry.header().mode().unwrap_or(0o700) & 0o777;
        if kind.is_dir() && mode & 0o700 != 0o700 && path != real_folder {
            set_folder_mode(&path, mode | 0o700, &real_folder)?;
            closed_folders.push((path, mode));
        }
    }
    closed_folders.iter().rev().try_for_each(|(path, mode)| set_folder_mode(path, *mode, &real_folder))
}

fn set_folder_mode(path: &Path, mode: u32, within: &Path) -> Result<()> {
    if path.canonicalize().at(path)?.starts_with(within) {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).at(path)?;
    }
    Ok(())
}
