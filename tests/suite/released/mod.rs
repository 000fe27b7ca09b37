//! What each release left in `tests/released/VERSION/`, and every later version must honour.

mod interface;
mod store;

use std::path::PathBuf;

use lifeboat_tests::{Result, repository};

/// The folder of this version, if `LIFEBOAT_TEST_RELEASE` asks for it to be written.
fn being_released() -> Result<Option<PathBuf>> {
    let folder = repository("tests/released").join(env!("CARGO_PKG_VERSION"));
    let asked = std::env::var_os("LIFEBOAT_TEST_RELEASE").is_some();
    Ok(asked.then(|| std::fs::create_dir_all(&folder).map(|()| folder)).transpose()?)
}

/// The folders of the releases so far.
fn releases() -> Result<Vec<PathBuf>> {
    let unfinished = being_released()?;
    let mut folders = Vec::new();
    for entry in std::fs::read_dir(repository("tests/released"))? {
        folders.push(entry?.path());
    }
    assert!(!folders.is_empty());
    folders.retain(|folder| Some(folder) != unfinished.as_ref());
    Ok(folders)
}
