//! What Lifeboat built its images from. No registry has them, so an engine that has lost one builds it again.

use std::{collections::BTreeMap, fs::File, io::Read, path::Path, sync::Arc};

use jiff::Timestamp;
use lifeboat_protocol::{Code, Result};
use lifeboat_scanner::wire::CHUNK_BYTES;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use uuid::Uuid;

use crate::{
    History,
    blob::{Blob, compute},
    catalog::{Shared, SharedContent},
    pack::{Packer, Writing},
};

/// What goes into an image besides its context. It is stored, sealed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BuildOptions {
    /// A path inside the context.
    pub dockerfile: String,
    pub args: BTreeMap<String, String>,
    /// The last stage to build.
    pub target: Option<String>,
    pub platform: Option<String>,
}

impl Default for BuildOptions {
    fn default() -> Self {
        Self { dockerfile: "Dockerfile".into(), args: BTreeMap::new(), target: None, platform: None }
    }
}

fn spooling(error: impl std::fmt::Display) -> lifeboat_protocol::Error {
    Code::HistoryUnavailable.because(format!("a build's context: {error}"))
}

impl History {
    fn find_context(&self, wanted: &str) -> Option<(Blob, Vec<Blob>)> {
        self.shared.lock().values().find_map(|shared| match &shared.content {
            SharedContent::Context { image, recipe, chunks } if image == wanted => Some((*recipe, chunks.clone())),
            _ => None,
        })
    }

    pub async fn keep_build(self: &Arc<Self>, image: &str, build: &BuildOptions, context: &Path) -> Result<()> {
        let _turn = self.turn_at_index(image).await;
        if self.find_context(image).is_some() {
            return Ok(());
        }
        let space = self.space(Uuid::new_v4());
        let packer = Packer::new(space.clone(), space.id, Writing::AtOnce);
        let keep = async {
            let file = Arc::new(File::open(context).map_err(spooling)?);
            let recipe = packer.add(serde_json::to_vec(build).map_err(spooling)?).await?;
            let mut chunks = Vec::new();
            loop {
                let mut piece = file.clone().take(CHUNK_BYTES as u64);
                let mut bytes = Vec::new();
                let read = compute(CHUNK_BYTES, move || piece.read_to_end(&mut bytes).map(|_| bytes)).await?;
                match read.map_err(spooling)? {
                    bytes if bytes.is_empty() => break,
                    bytes => chunks.push(packer.add(bytes).await?),
                }
            }
            packer.finish().await?;
            let content = SharedContent::Context { image: image.to_owned(), recipe, chunks };
            let shared = Shared { space: space.id, made_at: Timestamp::now(), content };
            self.catalog.commit(vec![shared.put()]).await?;
            self.shared.lock().insert(space.id, shared);
            Ok(())
        };
        let kept: Result<()> = keep.await;
        if kept.is_err() {
            let _ = self.objects.delete_space(space.id).await;
        }
        kept
    }

    /// Writes the image's context to a file in `folder`. `None` if Lifeboat did not build the image.
    pub async fn kept_build(&self, image: &str, folder: &Path) -> Result<Option<(BuildOptions, tempfile::TempPath)>> {
        let Some((recipe, chunks)) = self.find_context(image) else { return Ok(None) };
        let build = serde_json::from_slice(&self.read_blob(recipe).await?).map_err(spooling)?;
        let (file, path) = tempfile::NamedTempFile::new_in(folder).map_err(spooling)?.into_parts();
        let mut file = tokio::fs::File::from_std(file);
        for chunk in chunks {
            file.write_all(&self.read_blob(chunk).await?).await.map_err(spooling)?;
        }
        file.flush().await.map_err(spooling)?;
        Ok(Some((build, path)))
    }
}
