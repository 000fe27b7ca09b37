//! The long texts of outcomes, on the state volume until the server has stored them.
//!
//! The journal has each such outcome with its texts shortened. So a text that is lost here costs only its middle.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use lifeboat_protocol::{ActionId, Observation, observation::Stream};
use serde::{Deserialize, Serialize};

use crate::{
    output::{LongText, Spool},
    sys,
};

pub struct Spools {
    dir: PathBuf,
    /// Each is also in `<id>.json`, for the next guest.
    kept: BTreeMap<ActionId, LongOutput>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LongOutput {
    pub texts: Vec<(Stream, LongText)>,
    /// The outcome's own flag, once it has these texts.
    pub truncated: bool,
}

impl Spools {
    pub fn open(state_dir: &Path) -> Self {
        let dir = state_dir.join("spools");
        _ = DirBuilder::new().mode(0o700).create(&dir);
        Self { dir, kept: BTreeMap::new() }
    }

    /// Takes over the texts of the actions that are still `claimed`.
    pub fn load(&mut self, claimed: &[ActionId]) {
        let read = |id| serde_json::from_slice(&fs::read(self.index_path(id)).ok()?).ok();
        let found: Vec<_> = claimed.iter().filter_map(|&id| Some((id, read(id)?))).collect();
        self.kept.extend(found);
    }

    /// Removes what earlier guests left of other actions. Call it after `load`, and before any action.
    pub fn remove_strays(&self) {
        let texts = self.kept.values().flat_map(|output| &output.texts).map(|(_, text)| text.file.clone());
        let wanted: Vec<PathBuf> = self.kept.keys().map(|&id| self.index_path(id)).chain(texts).collect();
        let files = fs::read_dir(&self.dir).into_iter().flatten().flatten().map(|entry| entry.path());
        files.filter(|path| !wanted.contains(path)).for_each(|path| drop(fs::remove_file(path)));
    }

    pub fn new_spool(&self) -> Spool {
        Spool::new(self.dir.clone())
    }

    pub fn nameless_file(&self) -> io::Result<File> {
        _ = DirBuilder::new().recursive(true).mode(0o700).create(&self.dir);
        let path = self.dir.join(sys::random_id());
        let file = File::create_new(&path)?;
        fs::remove_file(path).map(|()| file)
    }

    /// Keeps the long forms of an outcome's texts, and marks the outcome itself as the shortened one that it is.
    pub fn keep(&mut self, observation: &mut Observation, texts: Vec<(Stream, LongText)>) {
        if !texts.is_empty() {
            let output = LongOutput { texts, truncated: std::mem::replace(&mut observation.truncated, true) };
            _ = fs::write(self.index_path(observation.action_id), serde_json::to_vec(&output).unwrap_or_default());
            self.kept.insert(observation.action_id, output);
        }
    }

    pub fn get(&self, id: ActionId) -> Option<&LongOutput> {
        self.kept.get(&id)
    }

    pub fn forget(&mut self, id: ActionId) {
        if let Some(output) = self.kept.remove(&id) {
            _ = fs::remove_file(self.index_path(id));
            output.texts.iter().for_each(|(_, text)| drop(fs::remove_file(&text.file)));
        }
    }

    fn index_path(&self, id: ActionId) -> PathBuf {
        self.dir.join(format!("{id}.json"))
    }
}
