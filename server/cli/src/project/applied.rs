//! What has been applied to a folder before, file by file. A later `apply` starts from that, as a later merge does.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{ErrorKind, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use lifeboat_protocol::ConversationId;
use uuid::Uuid;

/// Its file has a line of JSON for each file that was settled, and a later line counts.
pub struct Applied {
    path: PathBuf,
    /// The step of each file.
    pub steps: BTreeMap<String, u64>,
}

impl Applied {
    pub fn read(conversation: ConversationId, folder: &Path) -> anyhow::Result<Self> {
        let state = std::env::var_os("XDG_STATE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        let state =
            state.or_else(|| Some(std::env::home_dir()?.join(".local/state"))).context("there is no home folder")?;
        let name = Uuid::new_v5(&conversation.0, folder.as_os_str().as_bytes());
        let path = state.join("lifeboat/applied").join(name.to_string());
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            text => text.with_context(|| format!("cannot read {}", path.display()))?,
        };
        Ok(Self { path, steps: text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect() })
    }

    pub fn note(&self, name: &str, step: u64) -> anyhow::Result<()> {
        let append = || {
            self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let line = format!("\n{}", serde_json::json!([name, step]));
            File::options().create(true).append(true).open(&self.path)?.write_all(line.as_bytes())
        };
        append().with_context(|| format!("cannot write {}", self.path.display()))
    }
}
