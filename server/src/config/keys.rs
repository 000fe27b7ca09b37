//! Where the server's key and the secret key come from: a variable, a file in the data directory, or `.env`.
//!
//! A key in `.env` serves only where there is no other, so that a project's folder cannot change a server's keys.

use std::{
    fs::OpenOptions,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use lifeboat_core::vault::Vault;
use lifeboat_store::Store;
use secrecy::{ExposeSecret, SecretString};

use crate::config::{Config, DotEnv};

/// Of the server's key. The first that is set wins.
const SERVER_VARIABLES: [&str; 3] = ["LIFEBOAT_API_KEY", "OH_SESSION_API_KEYS_0", "SESSION_API_KEY"];
const SERVER_FILE: &str = "api-key";
/// Of the key that seals what is stored. The first that is set wins.
pub const SECRET_VARIABLES: [&str; 2] = ["LIFEBOAT_SECRET_KEY", "OH_SECRET_KEY"];
const SECRET_FILE: &str = "secret-key";
/// A shorter key in `.env` is an example's, or another program's.
const DOTENV_KEY_BYTES: usize = 12;

pub enum Source {
    Variable(&'static str),
    DotEnv(&'static str),
    File(PathBuf),
}

type Key = (String, Source);

pub fn is_variable(name: &str) -> bool {
    SERVER_VARIABLES.contains(&name) || SECRET_VARIABLES.contains(&name)
}

/// For a line of `.env`.
pub fn check_variable(name: &str, value: &str) -> anyhow::Result<()> {
    if SERVER_VARIABLES.contains(&name) {
        ensure!(value.len() >= DOTENV_KEY_BYTES, "a key there must have {DOTENV_KEY_BYTES} characters or more");
        ensure!(fits_a_header(value), "a key must be printable ASCII");
    }
    Ok(())
}

/// Where the server has the key already that this variable of `.env` would set.
pub fn outranking(config: &Config, name: &str) -> Option<Source> {
    let variable = |variables| in_environment(variables).map(|(_, source)| source);
    let file = |name| Some(config.data_dir.join(name)).filter(|file| file.is_file()).map(Source::File);
    let is_shared = config.database_url.is_some();
    if SERVER_VARIABLES.contains(&name) {
        variable(&SERVER_VARIABLES).or_else(|| if is_shared { None } else { file(SERVER_FILE) })
    } else if SECRET_VARIABLES.contains(&name) {
        variable(&SECRET_VARIABLES).or_else(|| if is_shared { variable(&SERVER_VARIABLES) } else { file(SECRET_FILE) })
    } else {
        None
    }
}

/// It is made up if there is none yet.
pub fn server_key(config: &Config) -> anyhow::Result<Key> {
    let (key, source) = given_or_stored(&SERVER_VARIABLES, config, SERVER_FILE)?;
    check_form(&key, &source)?;
    Ok((key, source))
}

/// The server's key, for a store in PostgreSQL.
pub fn shared_key(config: &Config) -> anyhow::Result<Key> {
    given(&SERVER_VARIABLES, &config.dotenv).context(
        "set LIFEBOAT_API_KEY: servers on PostgreSQL share no directory, so the key cannot be kept in a file there",
    )
}

/// For a store in PostgreSQL: the secret key where one is set, else the server's key.
pub fn shared_secret_key(config: &Config) -> anyhow::Result<Key> {
    given(&SECRET_VARIABLES, &config.dotenv).map_or_else(|| shared_key(config), Ok)
}

/// With the secret key, which is made up if there is none yet.
pub async fn vault(config: &Config, store: &Store) -> anyhow::Result<Vault> {
    let mut vault = if config.database_url.is_some() {
        let (key, source) = shared_secret_key(config)?;
        Vault::shared(store, &key, source.to_string()).await?
    } else {
        let (key, source) = given_or_stored(&SECRET_VARIABLES, config, SECRET_FILE)?;
        Vault::new(&key, store.salt(), source.to_string())
    };
    if let Some(key) = &config.dotenv.former_secret_key {
        vault.also_open_with(key.expose_secret(), store.salt());
    }
    Ok(vault)
}

/// The same for a command beside the server. It makes no key: without one, it opens nothing.
pub async fn existing_vault(config: &Config, store: &Store) -> anyhow::Result<Vault> {
    let file = config.data_dir.join(SECRET_FILE);
    if config.database_url.is_none() && given(&SECRET_VARIABLES, &config.dotenv).is_none() && !file.exists() {
        return Ok(Vault::new("", store.salt(), format!("{}, which is missing", file.display())));
    }
    vault(config, store).await
}

/// The secret key in the data directory, if that is the one in use. Replicas cannot read it there.
pub fn secret_key_in_file(config: &Config) -> anyhow::Result<Option<String>> {
    let file = config.data_dir.join(SECRET_FILE);
    (in_environment(&SECRET_VARIABLES).is_none() && file.exists()).then(|| stored_secret(&file)).transpose()
}

/// The key that a server has or would have, from a variable or else from `data_dir`. It makes none.
pub fn existing(config: &Config, data_dir: Option<&Path>) -> anyhow::Result<Option<(SecretString, Source)>> {
    let file = data_dir.map(|directory| directory.join(SERVER_FILE));
    let (key, source) = match (given(&SERVER_VARIABLES, &config.dotenv), file) {
        (Some(found), _) => found,
        (None, Some(file)) if file.is_file() => {
            let stored = std::fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?;
            (stored.trim().to_owned(), Source::File(file))
        }
        (None, _) => return Ok(None),
    };
    check_form(&key, &source)?;
    Ok((!key.is_empty()).then(|| (key.into(), source)))
}

fn fits_a_header(key: &str) -> bool {
    key.bytes().all(|byte| (b' '..=b'~').contains(&byte))
}

fn check_form(key: &str, source: &Source) -> anyhow::Result<()> {
    ensure!(fits_a_header(key), "the key in {source} must be printable ASCII, so that it fits in a header");
    Ok(())
}

fn given_or_stored(variables: &[&'static str], config: &Config, file_name: &str) -> anyhow::Result<Key> {
    let file = config.data_dir.join(file_name);
    match given(variables, &config.dotenv) {
        Some(found) => Ok(found),
        None => Ok((stored_secret(&file)?, Source::File(file))),
    }
}

/// `dotenv` holds only the keys that nothing outranks.
fn given(variables: &[&'static str], dotenv: &DotEnv) -> Option<Key> {
    let in_dotenv = |&name: &&'static str| Some((dotenv.get(name)?.to_owned(), Source::DotEnv(name)));
    in_environment(variables).or_else(|| variables.iter().find_map(in_dotenv))
}

fn in_environment(variables: &[&'static str]) -> Option<Key> {
    let value = |name| std::env::var(name).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
    variables.iter().find_map(|&name| Some((value(name)?, Source::Variable(name))))
}

/// Reads a secret from a file that only its owner can read, making one up the first time.
pub fn stored_secret(path: &Path) -> anyhow::Result<String> {
    let read_or_make = || -> std::io::Result<String> {
        let mut file = OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)?;
        let stored = std::io::read_to_string(&file)?.trim().to_owned();
        if !stored.is_empty() {
            return Ok(stored);
        }
        let fresh = hex::encode(rand::random::<[u8; 32]>());
        writeln!(file, "{fresh}")?;
        file.sync_all()?;
        Ok(fresh)
    };
    read_or_make().with_context(|| format!("cannot read or write {}", path.display()))
}

impl Source {
    /// Gives the key when it stands between double quotes in a shell.
    pub fn shell_expression(&self) -> String {
        match self {
            Self::Variable(name) | Self::DotEnv(name) => format!("${name}"),
            Self::File(path) => format!("$(cat {})", lifeboat_protocol::quote(&path.to_string_lossy())),
        }
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Variable(name) => write!(f, "${name}"),
            Self::DotEnv(name) => write!(f, "${name} of .env"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}
