//! Encrypts what must not be stored in the clear. The store alone is never enough to read it.

use std::path::Path;

use base64::{Engine, prelude::BASE64_STANDARD};
use chacha20poly1305::{
    XChaCha20Poly1305, XNonce,
    aead::{Aead, KeyInit},
};
use lifeboat_protocol::{Code, Result};
use lifeboat_store::{Store, Write};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

use crate::keys::{self, Source};

/// The first that is set wins.
const VARIABLES: [&str; 2] = ["LIFEBOAT_SECRET_KEY", "OH_SECRET_KEY"];
/// Long enough to be drawn at random for every value.
const NONCE_BYTES: usize = 24;
const KEY_FILE: &str = "secret-key";
/// The document in which a store that was copied from SQLite keeps its first key, sealed with the shared one.
const INHERITED: (&str, &str) = ("vault", "inherited key");

pub struct Vault {
    cipher: XChaCha20Poly1305,
    source: Source,
}

/// A nonce and a ciphertext, in base64. Safe to store and to print.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sealed(String);

/// The secret key where one is set, else the server's key.
pub fn shared_key() -> anyhow::Result<(String, Source)> {
    keys::in_environment(&VARIABLES).map_or_else(keys::shared_key, Ok)
}

impl Vault {
    pub fn load(data_dir: &Path, salt: &str) -> anyhow::Result<Self> {
        let (key, source) = keys::find(&VARIABLES, data_dir.join(KEY_FILE))?;
        Ok(Self::new(key.trim(), salt, source))
    }

    /// For a store in PostgreSQL, where the key follows from the replicas' settings.
    pub async fn shared(store: &Store) -> anyhow::Result<Self> {
        let (key, source) = shared_key()?;
        let vault = Self::new(&key, store.salt(), source);
        let inherited = store.document::<Sealed>(INHERITED.0, INHERITED.1).await?;
        Ok(match inherited.and_then(|sealed| vault.open(&sealed).ok()) {
            Some(key) => Self::new(&key, store.salt(), vault.source),
            None => vault,
        })
    }

    /// What lets `shared` open, in a copy of this directory's store, the values that `load` sealed.
    pub fn bequest(data_dir: &Path, salt: &str) -> anyhow::Result<Option<Write>> {
        let (file, (shared, source)) = (data_dir.join(KEY_FILE), shared_key()?);
        if keys::in_environment(&VARIABLES).is_some() || !file.exists() {
            return Ok(None);
        }
        let sealed = Self::new(&shared, salt, source).seal(&keys::stored_secret(&file)?);
        Ok(Some(Write::document(INHERITED.0, INHERITED.1, None, &sealed)?))
    }

    fn new(key: &str, salt: &str, source: Source) -> Self {
        Self { cipher: XChaCha20Poly1305::new(&Sha256::new().chain_update(salt).chain_update(key).finalize()), source }
    }

    pub fn seal(&self, text: &str) -> Sealed {
        let nonce: [u8; NONCE_BYTES] = rand::random();
        let ciphertext = self.cipher.encrypt(&nonce.into(), text.as_bytes()).expect("the text is under 256 GiB");
        Sealed(BASE64_STANDARD.encode([&nonce[..], &ciphertext].concat()))
    }

    pub fn open(&self, Sealed(sealed): &Sealed) -> Result<String> {
        let open = || {
            let bytes = BASE64_STANDARD.decode(sealed).ok()?;
            let (nonce, ciphertext) = bytes.split_first_chunk::<NONCE_BYTES>()?;
            String::from_utf8(self.cipher.decrypt(&XNonce::from(*nonce), ciphertext).ok()?).ok()
        };
        open().ok_or_else(|| {
            Code::WrongSecretKey.because(format!("it was encrypted with another key than the one in {}", self.source))
        })
    }

    pub fn seal_json(&self, value: &impl Serialize) -> Result<Sealed> {
        Ok(self.seal(&serde_json::to_string(value).map_err(|error| Code::Internal.because(error))?))
    }

    pub fn open_json<T: DeserializeOwned>(&self, sealed: &Sealed) -> Result<T> {
        lifeboat_store::decode(self.open(sealed)?.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_key_that_sealed_a_value_opens_it() {
        let vault = |key| Vault::new(key, "salt", Source::Variable("KEY"));
        let sealed = vault("right").seal("tōken");
        assert_eq!(vault("right").open(&sealed).unwrap(), "tōken");
        assert_ne!(vault("right").seal("tōken"), sealed);
        assert_eq!(vault("wrong").open(&sealed).unwrap_err().code, Code::WrongSecretKey);
        assert_eq!(vault("right").open(&Sealed("AAAA".into())).unwrap_err().code, Code::WrongSecretKey);
    }
}
