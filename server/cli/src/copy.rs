//! `lifeboat cp`. Where a copy lands is settled once, so that a transfer which starts over lands in the same place.

use std::{
    cell::Cell,
    fs::{File, Permissions},
    io::{Seek, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use lifeboat_protocol::{Code, RuntimeId};
use reqwest::{Body, Method, RequestBuilder};
use serde_json::json;
use tokio_util::io::ReaderStream;

use super::{
    archives,
    client::{Client, is_refusal},
    terminal,
};

const CHUNK_BYTES: usize = 256 * 1024;
/// A download that breaks this often is not meeting chance failures.
const BREAKS: u32 = 3;

#[derive(clap::Args)]
pub struct Transfer {
    /// A file or a folder: PATH here, ID:PATH in a sandbox, or :PATH in the default runtime. DIR/. means its contents
    source: String,
    /// Likewise. If it is a folder, or ends with a slash, the copy goes inside it
    destination: String,
    /// Who reads or writes in the sandbox [default: the runtime's user]
    #[arg(long, short)]
    user: Option<String>,
}

/// A sandbox and a path in it. As for `scp`, a slash before the colon makes it a path of this machine.
fn in_sandbox(given: &str) -> Option<(Option<&str>, &str)> {
    let (id, path) = given.split_once(':').filter(|(id, _)| !id.contains('/'))?;
    Some((Some(id).filter(|id| !id.is_empty()), if path.is_empty() { "." } else { path }))
}

/// What a copy is called inside a folder. `None` for `DIR/.` and the like, which stand for a folder's contents.
fn own_name(path: &str) -> Option<&str> {
    path.trim_end_matches('/').rsplit('/').next().filter(|name| !matches!(*name, "" | "." | ".."))
}

fn copy_path(source: &str, destination: &str, is_folder: bool) -> String {
    match own_name(source).filter(|_| is_folder || destination.ends_with('/')) {
        Some(name) => format!("{}/{name}", destination.trim_end_matches('/')),
        None => destination.to_owned(),
    }
}

struct Sandbox<'a> {
    client: &'a Client,
    runtime: RuntimeId,
    user: Option<String>,
}

impl Transfer {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        ensure!(!self.source.is_empty() && !self.destination.is_empty(), "a path is empty");
        let open = async |id: Option<&str>| {
            let runtime = client.sandbox(id).await?.runtime_id();
            anyhow::Ok(Sandbox { client, runtime, user: self.user.clone() })
        };
        let (path, bytes) = match (in_sandbox(&self.source), in_sandbox(&self.destination)) {
            (None, Some((id, path))) => open(id).await?.upload(&self.source, path).await?,
            (Some((id, path)), None) => open(id).await?.download(path, &self.destination).await?,
            _ => bail!("exactly one of the two must be in a sandbox: ID:PATH, or :PATH for the default runtime"),
        };
        if client.json { terminal::print_json(&json!({"path": path, "bytes": bytes})) } else { Ok(()) }
    }
}

impl Sandbox<'_> {
    fn request(&self, method: Method, route: &str, path: &str) -> RequestBuilder {
        let request = self.client.request(method, &format!("/api/runtimes/{}/{route}", self.runtime));
        request.query(&[("path", Some(path)), ("user", self.user.as_deref())])
    }

    async fn is_folder(&self, path: &str) -> anyhow::Result<bool> {
        match self.with_retries(|| self.client.send(self.request(Method::GET, "files", path))).await {
            Err(error) if is_refusal(&error, Code::IsADirectory) => Ok(true),
            Err(error) if !error.is::<super::client::Refusal>() => Err(error),
            // The transfer itself says what is wrong.
            _ => Ok(false),
        }
    }

    /// Also starts over if the container is lost, a few times, since the transfer may be what ends it.
    async fn with_retries<T, F>(&self, attempt: impl Fn() -> F) -> anyhow::Result<T>
    where
        F: Future<Output = anyhow::Result<T>>,
    {
        for _ in 0..3 {
            match self.client.with_retries(&attempt).await {
                Err(error) if is_refusal(&error, Code::RuntimeDisconnected) => {
                    terminal::tell(&format!("{error}; starting over"))
                }
                done => return done,
            }
        }
        self.client.with_retries(attempt).await
    }

    async fn upload(&self, source: &str, destination: &str) -> anyhow::Result<(String, u64)> {
        let metadata = std::fs::metadata(source).with_context(|| format!("cannot read {source}"))?;
        ensure!(metadata.is_file() || metadata.is_dir(), "{source} is neither a file nor a folder");
        let path = copy_path(source, destination, self.is_folder(destination).await?);
        let archive = if metadata.is_dir() { Some(archives::pack(source.into()).await?) } else { None };
        let (route, file, mode) = match &archive {
            Some(archive) => ("archive", archive.path(), None),
            None => ("files", Path::new(source), Some(format!("{:o}", metadata.permissions().mode() & 0o777))),
        };
        self.with_retries(|| async {
            let request = self.request(Method::PUT, route, &path).query(&[("mode", &mode)]);
            self.client.send(upload_body(request, file, source)?).await
        })
        .await?;
        Ok((path, file.metadata()?.len()))
    }

    async fn download(&self, source: &str, destination: &str) -> anyhow::Result<(String, u64)> {
        let copy_path = copy_path(source, destination, Path::new(destination).is_dir());
        let path = PathBuf::from(&copy_path);
        // An earlier download may have left a link here, to anywhere.
        let old = path.symlink_metadata().ok();
        let unwritable = || format!("cannot write {copy_path}");
        if self.is_folder(source).await? {
            ensure!(
                old.is_none_or(|old| old.is_dir()) || (copy_path == destination && path.is_dir()),
                "{copy_path} exists, and is not a folder"
            );
            let spool = tempfile::tempfile().context("cannot make a temporary file")?;
            let bytes = self.fetch("archive", source, &spool).await?;
            archives::unpack(spool, path).await.with_context(unwritable)?;
            return Ok((copy_path, bytes));
        }
        ensure!(old.as_ref().is_none_or(|old| old.is_file()), "{copy_path} exists, and is not a plain file");
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder).with_context(unwritable)?;
        let mode = old.map_or(Permissions::from_mode(0o666), |old| old.permissions());
        let part = tempfile::Builder::new().prefix(".lifeboat-").permissions(mode).tempfile_in(folder);
        let part = part.with_context(unwritable)?;
        let bytes = self.fetch("files", source, part.as_file()).await?;
        part.persist(&path).map_err(|failed| failed.error).with_context(unwritable)?;
        Ok((copy_path, bytes))
    }

    async fn fetch(&self, route: &str, path: &str, into: &File) -> anyhow::Result<u64> {
        let breaks = &Cell::new(0);
        self.with_retries(|| async move {
            let mut file = into;
            file.rewind().and_then(|()| file.set_len(0))?;
            let response = self.client.send(self.request(Method::GET, route, path)).await?;
            let size = response.headers().get("lifeboat-size").and_then(|size| size.to_str().ok()?.parse().ok());
            let mode = response.headers().get("lifeboat-mode").and_then(|mode| mode.to_str().ok());
            if let Some(mode) = mode.and_then(|mode| u32::from_str_radix(mode, 8).ok()) {
                file.set_permissions(Permissions::from_mode(mode & 0o777))?;
            }
            let mut chunks =
                std::pin::pin!(terminal::counted(terminal::bytes_bar(path, size), response.bytes_stream()));
            while let Some(chunk) = chunks.next().await {
                breaks.set(breaks.get() + u32::from(chunk.is_err()));
                ensure!(breaks.get() < BREAKS, "the download of {path} keeps breaking off; it may be changing");
                let chunk = chunk?;
                file.write_all(&chunk).context("cannot write the download")?;
            }
            Ok(file.stream_position()?)
        })
        .await
    }
}

/// Gives `request` a file as its body, with a progress bar.
pub fn upload_body(request: RequestBuilder, path: &Path, doing: &str) -> anyhow::Result<RequestBuilder> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let bar = terminal::bytes_bar(doing, Some(file.metadata()?.len()));
    let chunks = ReaderStream::with_capacity(tokio::fs::File::from_std(file), CHUNK_BYTES);
    Ok(request.body(Body::wrap_stream(terminal::counted(bar, chunks))))
}
