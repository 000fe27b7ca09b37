//! Streams a file or a folder's tar in or out. An archive never writes outside its folder.

use std::{
    fs,
    io::{self, BufReader, BufWriter, Read, Write},
    os::unix::fs::MetadataExt,
    path::Path,
};

use lifeboat_archive::{Failure, Packer};
use lifeboat_protocol::{Code, Result, limits::PIPE_CHUNK_BYTES, message::PipeTarget};

use super::{
    access::{At, Folders, io_error, make_folder, open_regular},
    durable,
    replace::Replacement,
    watch::Watch,
};

/// `opened` is called, with a file's length and mode where they are known, once the transfer can begin. An error from `input`
/// abandons an upload.
pub fn transfer(
    target: &PipeTarget,
    folders: &Folders,
    input: impl Read,
    output: impl Write,
    opened: impl FnOnce(Option<u64>, Option<u32>),
) -> Result<()> {
    let mut input = BufReader::with_capacity(PIPE_CHUNK_BYTES, input);
    let mut output = BufWriter::with_capacity(PIPE_CHUNK_BYTES, output);
    match target {
        PipeTarget::ReadFile { path, .. } => {
            let path = &folders.resolve(path);
            let file = open_regular(path).at(path)?;
            let size = length(&file).at(path)?;
            opened(size, Some(file.metadata().at(path)?.mode()));
            // A file that grows meanwhile ends at the length that was promised.
            let sent = io::copy(&mut file.take(size.unwrap_or(u64::MAX)), &mut output).at(path)?;
            if size.is_some_and(|size| sent < size) {
                return Err(Code::IoError.because(format!("{} shrank while it was read", path.display())));
            }
            output.flush().at(path)
        }
        PipeTarget::WriteFile { path, mode, .. } => {
            let path = &folders.resolve(path);
            let mut replacement = Replacement::begin(path, *mode).at(path)?;
            opened(None, None);
            io::copy(&mut input, &mut replacement.file).and_then(|_| replacement.commit()).at(path)
        }
        PipeTarget::ReadArchive { path, .. } => {
            let folder = &folders.resolve(path);
            // Once the first byte is out, a failure can no longer be explained to the caller.
            fs::read_dir(folder).at(folder)?;
            walk(folder, |path, metadata| if metadata.is_file() { open_regular(path).map(drop) } else { Ok(()) })?;
            opened(None, None);
            pack(folder, &mut output)
        }
        PipeTarget::WriteArchive { path, .. } => {
            let folder = &folders.resolve(path);
            make_folder(folder).at(folder)?;
            opened(None, None);
            unpack(folder, &mut input)?;
            // The padding after the last entry, and the word on whether the upload was complete.
            io::copy(&mut input, &mut io::sink()).map(drop).at(folder)
        }
        PipeTarget::Watch { path, recursive, .. } => {
            Watch::begin(folders.resolve(path), *recursive).inspect(|_| opened(None, None))?.report_to(output)
        }
        PipeTarget::Process { .. }
        | PipeTarget::ProcessOutput { .. }
        | PipeTarget::Terminal(_)
        | PipeTarget::Port { .. }
        | PipeTarget::Scanner { .. }
        | PipeTarget::Egress => Err(Code::Internal.because("this pipe is not a file to transfer")),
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

fn pack(folder: &Path, output: impl Write) -> Result<()> {
    let mut packer = Packer::new(output);
    walk(folder, |path, metadata| match path.strip_prefix(folder) {
        Ok(name) if path != folder => packer.add(path, name, metadata),
        _ => Ok(()),
    })?;
    packer.finish().at(folder)
}

fn unpack(folder: &Path, input: impl Read) -> Result<()> {
    let made = lifeboat_archive::unpack(input, folder).map_err(|failure| match failure {
        Failure::Write(path, error) => io_error(error, path),
        refusal @ Failure::Refused(_) => Code::InvalidArgument.because(refusal),
    })?;
    durable::sync_all(&made).at(folder)
}
