//! The file history.

mod bounds;
mod conversations;
mod docker_files;
mod docker_moves;
mod steps;
mod stores;

use std::path::{Path, PathBuf};

use lifeboat_tests::{Result, Sandbox, Value};

/// The packs under a history's folder.
fn packs_in(folder: &Path) -> Vec<PathBuf> {
    let entries = |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries(folder).flat_map(|space| entries(&space)).collect()
}

fn bytes_in(folder: &Path) -> u64 {
    packs_in(folder).iter().filter_map(|pack| pack.metadata().ok()).map(|metadata| metadata.len()).sum()
}

async fn steps_of(sandbox: &Sandbox) -> Result<Vec<Value>> {
    sandbox.api.items(&format!("{}/history?limit=1000", sandbox.runtime_path())).await
}
