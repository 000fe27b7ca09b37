//! Files and zips in and out of a sandbox, whose guest speaks tar. Memory stays flat.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use futures::{Stream, StreamExt, TryStreamExt};
use lifeboat_core::files;
use lifeboat_http::App;
use lifeboat_protocol::{
    Code, Error, Result,
    limits::{PATH_BYTES, PIPE_CHUNK_BYTES, UPLOAD_BYTES},
    message::PipeTarget,
};
use lifeboat_runtime::Runtime;
use tar::{EntryType, Header};
use tokio::{io::AsyncWriteExt, sync::mpsc};
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};
use zip::{CompressionMethod, ZipArchive, ZipWriter, write::SimpleFileOptions};

/// Chunks between a converting thread and its reader.
const CHUNKS_AHEAD: usize = 4;
/// Each read or write of a spool is a trip to another thread.
const SPOOL_STEP_BYTES: usize = 4 * PIPE_CHUNK_BYTES;

/// An upload, in a nameless file of the data directory: a zip is read from its end, and a form may name the
/// destination after the contents.
pub struct Spool(File);

fn spool_failed(error: io::Error) -> Error {
    Code::StoreFailed.because(format!("cannot hold the upload in the data directory: {error}"))
}

impl Spool {
    pub async fn fill(app: &App, mut contents: impl Stream<Item = Result<Bytes>> + Unpin) -> Result<Self> {
        let file = tokio::fs::File::from(tempfile::tempfile_in(&app.settings.spool_dir).map_err(spool_failed)?);
        let mut file = tokio::io::BufWriter::with_capacity(SPOOL_STEP_BYTES, file);
        while let Some(chunk) = contents.try_next().await? {
            file.write_all(&chunk).await.map_err(spool_failed)?;
        }
        file.flush().await.map_err(spool_failed)?;
        Ok(Self(file.into_inner().into_std().await))
    }

    pub fn rewound(&self) -> Result<File> {
        self.0.try_clone().and_then(|mut file| file.rewind().map(|()| file)).map_err(spool_failed)
    }

    pub async fn save(&self, runtime: &Runtime, path: String, user: Option<String>) -> Result<()> {
        let contents = || {
            let file = tokio::fs::File::from(self.rewound()?);
            Ok(ReaderStream::with_capacity(file, SPOOL_STEP_BYTES).map_err(spool_failed))
        };
        files::upload(runtime, PipeTarget::WriteFile { path, user, mode: None }, contents).await
    }

    /// The same for contents that are gzipped.
    pub async fn save_gunzipped(&self, runtime: &Runtime, path: String, user: Option<String>) -> Result<()> {
        let not_gzip = |error| Code::InvalidRequest.because(format!("the body cannot be gunzipped: {error}"));
        let contents = || {
            let mut plain = MultiGzDecoder::new(self.rewound()?).take(UPLOAD_BYTES + 1);
            let gunzip = move |output: &mut dyn Write| match io::copy(&mut plain, output)? {
                ..=UPLOAD_BYTES => Ok(()),
                _ => Err(io::Error::other(format!("it holds more than {UPLOAD_BYTES} bytes"))),
            };
            Ok(written_by(gunzip).map_err(not_gzip))
        };
        files::upload(runtime, PipeTarget::WriteFile { path, user, mode: None }, contents).await
    }

    /// Merges the zip's entries into a folder.
    pub async fn unzip(&self, runtime: &Runtime, path: String) -> Result<()> {
        let not_a_zip = |error| Code::InvalidRequest.because(format!("the zip cannot be unpacked: {error}"));
        let tar = || {
            let file = self.rewound()?;
            Ok(written_by(move |output| zip_to_tar(file, output)).map_err(not_a_zip))
        };
        files::upload(runtime, PipeTarget::WriteArchive { path, user: None }, tar).await
    }
}

/// A zip of a folder's contents, or of one file. A failure midway is the stream's last item.
pub async fn download(runtime: &Runtime, path: &str) -> Result<impl Stream<Item = io::Result<Bytes>> + use<>> {
    let (pipe, lone_file) =
        match runtime.open_pipe(None, PipeTarget::ReadArchive { path: path.into(), user: None }).await {
            Err(error) if error.code == Code::NotADirectory => {
                let file = runtime.open_pipe(None, PipeTarget::ReadFile { path: path.into(), user: None }).await?;
                (file, path.rsplit('/').next().map(str::to_owned))
            }
            folder => (folder?, None),
        };
    let size = pipe.size;
    let mut input = SyncIoBridge::new(StreamReader::new(pipe.reader.map_err(io::Error::other)));
    Ok(written_by(move |output| {
        let mut zip = ZipWriter::new_stream(output);
        match lone_file {
            Some(name) => {
                zip.start_file(name, stored(size.unwrap_or_default()))?;
                io::copy(&mut input, &mut zip)?;
            }
            None => add_tar(input, &mut zip)?,
        }
        zip.finish()?;
        Ok(())
    }))
}

/// Compressing would take longer than sending.
fn stored(size: u64) -> SimpleFileOptions {
    SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(size >= u32::MAX.into())
}

fn add_tar(input: impl Read, zip: &mut ZipWriter<impl Write + Seek>) -> io::Result<()> {
    let mut tar = tar::Archive::new(input);
    for entry in tar.entries()? {
        let mut entry = entry?;
        let name = entry.path()?.to_string_lossy().into_owned();
        let options = stored(entry.size()).unix_permissions(entry.header().mode()?);
        if let Some(target) = entry.link_name()? {
            zip.add_symlink(name, target.to_string_lossy(), options)?;
        } else if entry.header().entry_type().is_file() {
            zip.start_file(name, options)?;
            io::copy(&mut BufReader::with_capacity(PIPE_CHUNK_BYTES, &mut entry), zip)?;
        }
    }
    // The pipe's last word says whether the tar was whole.
    io::copy(&mut tar.into_inner(), &mut io::sink()).map(drop)
}

fn zip_to_tar(file: File, output: &mut dyn Write) -> io::Result<()> {
    let mut zip = ZipArchive::new(BufReader::new(file))?;
    let mut tar = tar::Builder::new(output);
    let mut unpacked_bytes = 0u64;
    for index in 0..zip.len() {
        let mut entry = zip.by_index(index)?;
        let size = entry.size();
        unpacked_bytes = unpacked_bytes.saturating_add(size);
        if unpacked_bytes > UPLOAD_BYTES {
            return Err(io::Error::other(format!("it holds more than {UPLOAD_BYTES} bytes")));
        }
        let Some(name) = entry.enclosed_name() else {
            return Err(io::Error::other(format!("the entry {} leaves the folder", entry.name_raw().escape_ascii())));
        };
        let mut header = Header::new_gnu();
        // As Python's `extractall`, except that a program stays executable.
        let executable = entry.is_dir() || entry.unix_mode().is_some_and(|mode| mode & 0o100 != 0);
        header.set_mode(if executable { 0o755 } else { 0o644 });
        header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
        header.set_size(0);
        if entry.is_symlink() {
            header.set_entry_type(EntryType::Symlink);
            tar.append_link(&mut header, name, io::read_to_string(entry.take(PATH_BYTES as u64))?)?;
        } else if !entry.is_dir() {
            header.set_size(size);
            let mut contents = entry.by_ref().take(size);
            tar.append_data(&mut header, &name, &mut contents)?;
            // Reading past the end is what checks the checksum.
            if contents.limit() > 0 || entry.read(&mut [0])? > 0 {
                return Err(io::Error::other(format!("the entry {} is not of its stated size", name.display())));
            }
        } else if name.file_name().is_some() {
            header.set_entry_type(EntryType::Directory);
            tar.append_data(&mut header, name, io::empty())?;
        }
    }
    tar.finish()
}

/// What `write` writes on a thread of its own, followed by its error if it fails.
pub fn written_by(
    write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
) -> impl Stream<Item = io::Result<Bytes>> + Send + Unpin {
    let (sender, mut chunks) = mpsc::channel(CHUNKS_AHEAD);
    let writer = tokio::task::spawn_blocking(move || {
        let mut output = BufWriter::with_capacity(PIPE_CHUNK_BYTES, Chunks(sender));
        let outcome = write(&mut output).and_then(|()| output.flush());
        // After a failure, the rest would pass for the archive's proper end.
        drop(output.into_parts());
        outcome
    });
    async_stream::try_stream! {
        while let Some(chunk) = chunks.recv().await {
            yield chunk;
        }
        writer.await??;
    }
    .boxed()
}

struct Chunks(mpsc::Sender<Bytes>);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Bytes::copy_from_slice(bytes)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
