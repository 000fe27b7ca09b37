//! The server's key, and the keys of runtimes, which are derived from it and so need no storing.

use std::{
    fs::OpenOptions,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use hmac::{Hmac, KeyInit, Mac};
use lifeboat_protocol::RuntimeId;
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// The first that is set wins.
const VARIABLES: [&str; 3] = ["LIFEBOAT_API_KEY", "OH_SESSION_API_KEYS_0", "SESSION_API_KEY"];
pub const KEY_FILE: &str = "api-key";
const RUNTIME_PREFIX: &str = "lbr_";

pub struct Keys {
    server: SecretString,
    salt: SecretString,
    pub source: Source,
}

pub enum Source {
    Variable(&'static str),
    File(PathBuf),
}

/// What a key opens.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Server,
    Runtime(RuntimeId),
}

impl Keys {
    pub fn load(data_dir: &Path, salt: &str) -> anyhow::Result<Self> {
        let (key, source) = find(&VARIABLES, data_dir.join(KEY_FILE))?;
        let key = key.trim();
        check_form(key, &source)?;
        Ok(Self { server: key.into(), salt: salt.into(), source })
    }

    pub fn server_key(&self) -> &SecretString {
        &self.server
    }

    pub fn runtime_key(&self, id: RuntimeId) -> String {
        let digest = Sha256::new()
            .chain_update(self.salt.expose_secret())
            .chain_update(self.server.expose_secret())
            .chain_update(id.0.as_bytes())
            .finalize();
        format!("{RUNTIME_PREFIX}{}_{}", id.0.simple(), hex::encode(&digest[..16]))
    }

    /// The same at every server of this store that has this key.
    pub fn sign(&self, message: &[u8]) -> [u8; 32] {
        let key = self.server.expose_secret().as_bytes();
        let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
        mac.chain_update(self.salt.expose_secret()).chain_update(message).finalize().into_bytes().into()
    }

    pub fn check(&self, key: &str) -> Option<Access> {
        let same = |known: &str| bool::from(known.as_bytes().ct_eq(key.as_bytes()));
        if same(self.server.expose_secret()) {
            return Some(Access::Server);
        }
        let id = key.strip_prefix(RUNTIME_PREFIX)?.split_once('_')?.0.parse().ok()?;
        same(&self.runtime_key(id)).then_some(Access::Runtime(id))
    }
}

fn check_form(key: &str, source: &Source) -> anyhow::Result<()> {
    let fits_a_header = key.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    ensure!(fits_a_header, "the key in {source} must be printable ASCII, so that it fits in a header");
    Ok(())
}

/// The key that a server has or would have, from the environment or else from `data_dir`. It makes none.
pub fn existing(data_dir: Option<&Path>) -> anyhow::Result<Option<(SecretString, Source)>> {
    let (key, source) = match (in_environment(&VARIABLES), data_dir.map(|directory| directory.join(KEY_FILE))) {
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

/// The key in the first of `variables` that is set, else the one in `file`.
pub fn find(variables: &[&'static str], file: PathBuf) -> anyhow::Result<(String, Source)> {
    match in_environment(variables) {
        Some(found) => Ok(found),
        None => Ok((stored_secret(&file)?, Source::File(file))),
    }
}

pub fn in_environment(variables: &[&'static str]) -> Option<(String, Source)> {
    let value = |name| std::env::var(name).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
    variables.iter().find_map(|&name| Some((value(name)?, Source::Variable(name))))
}

/// The server's key, for a store in PostgreSQL.
pub fn shared_key() -> anyhow::Result<(String, Source)> {
    in_environment(&VARIABLES).context(
        "set LIFEBOAT_API_KEY: servers on PostgreSQL share no directory, so the key cannot be kept in a file there",
    )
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
            Self::Variable(name) => format!("${name}"),
            Self::File(path) => format!("$(cat {})", lifeboat_protocol::quote(&path.to_string_lossy())),
        }
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Variable(name) => write!(f, "${name}"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}
