//! Builds an image from a Dockerfile. Its name is a hash of what goes into it, so the engine is the cache.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek},
    path::{Component, Path, PathBuf},
    pin::pin,
    sync::Arc,
};

use bollard::{body_try_stream, query_parameters::BuildImageOptions};
use futures::TryStreamExt;
use lifeboat_protocol::{Code, Result};
use sha2::{Digest, Sha256};
use tokio::sync::{broadcast, mpsc};

use super::{
    Core,
    client::{BULK, explain, within},
    images::{HUB, credentials, file_stream, registry},
    names::IMAGES,
};
use crate::engine::{Build, blocking};

/// A name and a hash of each are held in memory, to be sorted.
const CONTEXT_ENTRIES: usize = 500_000;
/// Read of a Dockerfile, to find the registries that it pulls from.
const DOCKERFILE_BYTES: u64 = 1 << 20;
/// A failed step prints its cause last.
const FAILURE_LINES: usize = 20;
const LINE_CHARS: usize = 2000;

struct Context {
    hash: String,
    dockerfile: String,
}

impl Core {
    pub(super) async fn build(self: &Arc<Self>, build: Build<'_>, progress: mpsc::Sender<String>) -> Result<String> {
        let (path, dockerfile, args) =
            (build.context.to_owned(), relative(build.dockerfile.as_ref()), build.args.clone());
        let name = dockerfile.to_string_lossy().into_owned();
        // The file stays open, so that the caller who began a shared build may leave and delete it.
        let (file, context) = blocking(move || {
            let read = || {
                let mut file = File::open(path)?;
                let context = digest(&file, &dockerfile, &args)?;
                file.rewind().map(|()| (file, context))
            };
            read().map_err(|fault| Code::InvalidRequest.because(format!("the build context: {fault}")))
        })
        .await?;
        let image = format!("{IMAGES}/build:{}", context.hash);
        let options = BuildImageOptions {
            t: Some(image.clone()),
            dockerfile: name,
            buildargs: Some(build.args.clone().into_iter().collect()),
            rm: true,
            forcerm: true,
            ..Default::default()
        };
        let (core, name) = (self.clone(), image.clone());
        let work = |lines| async move {
            if core.find(&name).await?.is_some() {
                return Ok(());
            }
            within(BULK, "build the image", core.run_build(options, file, context, lines)).await
        };
        self.flights.join(&image, Some(progress), work).await?;
        Ok(image)
    }

    async fn run_build(
        &self,
        options: BuildImageOptions,
        file: File,
        context: Context,
        lines: broadcast::Sender<String>,
    ) -> Result<()> {
        let api = self.client.api().await?;
        let mut logins = HashMap::new();
        for server in registries(&context.dockerfile, options.buildargs.iter().flat_map(HashMap::values)) {
            logins.extend(credentials(&server).await.map(|login| (server, login)));
        }
        let mut updates = pin!(api.bulk.build_image(options, Some(logins), Some(body_try_stream(file_stream(file)))));
        let mut last = VecDeque::new();
        loop {
            let update = match updates.try_next().await {
                Ok(Some(update)) => update,
                Ok(None) => return Ok(()),
                Err(fault) => {
                    let error = explain(&fault, "build the image");
                    let code = if error.code == Code::EngineUnavailable { error.code } else { Code::EngineRefused };
                    last.push_front(error.detail);
                    return Err(code.because(Vec::from(last).join("\n")));
                }
            };
            // A pull's byte counts come many times a second.
            let status = update.status.filter(|_| update.progress_detail.is_none_or(|bytes| bytes.current.is_none()));
            for line in update.stream.or(status).unwrap_or_default().lines().filter(|line| !line.trim().is_empty()) {
                let line: String = line.chars().take(LINE_CHARS).collect();
                if last.len() == FAILURE_LINES {
                    last.pop_front();
                }
                last.push_back(line.clone());
                // Nobody may be listening.
                let _ = lines.send(line);
            }
        }
    }
}

/// Covers each entry's name, kind, mode and content. Times, owners and order do not count: `COPY` sets its own owners.
fn digest(context: impl Read, dockerfile: &Path, args: &BTreeMap<String, String>) -> io::Result<Context> {
    let mut context = BufReader::new(context);
    let gzipped = context.fill_buf()?.starts_with(&[0x1f, 0x8b]);
    let context: Box<dyn Read> =
        if gzipped { Box::new(flate2::bufread::MultiGzDecoder::new(context)) } else { Box::new(context) };
    let (mut entries, mut text) = (BTreeMap::new(), None);
    for entry in tar::Archive::new(context).entries()? {
        let mut entry = entry?;
        let (path, header) = (relative(&entry.path()?), entry.header());
        if path.as_os_str().is_empty() || header.entry_type().is_pax_global_extensions() {
            continue;
        }
        let about = format!("{:?} {:o} {:?}\0", header.entry_type(), header.mode()? & 0o7777, entry.link_name()?);
        let mut hash = Sha256::new_with_prefix(about);
        if path == dockerfile {
            let start = text.insert(Vec::new());
            entry.by_ref().take(DOCKERFILE_BYTES).read_to_end(start)?;
            hash.update(start);
        }
        let mut content = BufReader::new(entry);
        while let chunk @ [_, ..] = content.fill_buf()? {
            hash.update(chunk);
            let length = chunk.len();
            content.consume(length);
        }
        entries.insert(Sha256::digest(path.as_os_str().as_encoded_bytes()), hash.finalize());
        if entries.len() > CONTEXT_ENTRIES {
            return Err(io::Error::other(format!("has more than {CONTEXT_ENTRIES} entries")));
        }
    }
    let text = text.ok_or_else(|| io::Error::other(format!("has no file named {}", dockerfile.display())))?;
    let mut hash = Sha256::new_with_prefix(serde_json::to_vec(&(dockerfile, args))?);
    entries.iter().flat_map(|(path, content)| [path, content]).for_each(|part| hash.update(part));
    Ok(Context { hash: hex::encode(&hash.finalize()[..16]), dockerfile: String::from_utf8_lossy(&text).into_owned() })
}

/// `./a`, `/a` and `a/` are one entry.
fn relative(path: &Path) -> PathBuf {
    path.components().filter(|part| !matches!(part, Component::RootDir | Component::CurDir)).collect()
}

/// Where a build may pull from. Too many does no harm: the engine shows a login only to its own registry.
fn registries<'a>(dockerfile: &'a str, args: impl Iterator<Item = &'a String>) -> BTreeSet<String> {
    let naming = |line: &&str| {
        let line = line.trim_start_matches(['\u{feff}', ' ', '\t']).to_ascii_lowercase();
        line.starts_with("from") || line.starts_with("arg") || line.contains("--from=")
    };
    let words = dockerfile.lines().filter(naming).flat_map(|line| line.split([' ', '\t', '=', '"']));
    words.chain(args.map(String::as_str)).map(registry).chain([HUB]).map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::docker::host_image::header;

    fn hash(files: &[(&str, &str, u32)], mtime: u64, args: &[(&str, &str)]) -> io::Result<String> {
        let mut tar = tar::Builder::new(Vec::new());
        for (name, text, mode) in files {
            let mut header = header(tar::EntryType::Regular, *mode, text.len());
            header.set_mtime(mtime);
            tar.append_data(&mut header, name, text.as_bytes())?;
        }
        let args = args.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        Ok(digest(&tar.into_inner()?[..], "Dockerfile".as_ref(), &args)?.hash)
    }

    #[test]
    fn only_content_decides_an_images_name() {
        let (recipe, file) = (("Dockerfile", "FROM a", 0o644), ("run", "x", 0o644));
        let name = hash(&[recipe, file], 1, &[]).unwrap();
        assert_eq!(hash(&[file, ("./Dockerfile", "FROM a", 0o644)], 2, &[]).unwrap(), name);
        for changed in [("run", "y", 0o644), ("run", "x", 0o755), ("ran", "x", 0o644), ("Dockerfile", "FROM b", 0o644)]
        {
            assert_ne!(hash(&[recipe, file, changed], 1, &[]).unwrap(), name, "{changed:?}");
        }
        assert_ne!(hash(&[recipe, file], 1, &[("A", "1")]).unwrap(), name);
        assert_eq!(hash(&[file], 1, &[]).unwrap_err().to_string(), "has no file named Dockerfile");
    }
}
