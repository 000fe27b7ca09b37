//! Encrypts what must not be stored in the clear. The store alone is never enough to read it.

use std::{fmt, marker::PhantomData};

use base64::{Engine, prelude::BASE64_STANDARD};
use chacha20poly1305::{
    XChaCha20Poly1305, XNonce,
    aead::{Aead, KeyInit},
};
use lifeboat_protocol::{Code, Result};
use lifeboat_store::{Store, Write};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

/// Long enough to be drawn at random for every value.
const NONCE_BYTES: usize = 24;
/// The document in which a store that was copied from SQLite keeps its first key, sealed with the shared one.
const INHERITED: (&str, &str) = ("vault", "inherited key");

pub struct Vault {
    cipher: XChaCha20Poly1305,
    /// Of keys that sealed values earlier, and now only open them.
    former: Vec<XChaCha20Poly1305>,
    /// Where the key came from, for an error message.
    source: String,
}

/// A secret `T`, in the only form in which it is stored: a nonce and a ciphertext, in base64. It is safe to print.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Sealed<T> {
    base64: String,
    #[serde(skip)]
    content: PhantomData<fn() -> T>,
}

/// The content of a [`Sealed`] that is a text as it stands, and not JSON.
#[derive(Debug, Clone, PartialEq)]
pub enum Text {}

impl<T> From<String> for Sealed<T> {
    fn from(base64: String) -> Self {
        Self { base64, content: PhantomData }
    }
}

impl<T> fmt::Display for Sealed<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.base64)
    }
}

fn cipher(key: &str, salt: &str) -> XChaCha20Poly1305 {
    XChaCha20Poly1305::new(&Sha256::new().chain_update(salt).chain_update(key).finalize())
}

impl Vault {
    pub fn new(key: &str, salt: &str, source: String) -> Self {
        Self { cipher: cipher(key, salt), former: Vec::new(), source }
    }

    pub fn also_open_with(&mut self, key: &str, salt: &str) {
        self.former.push(cipher(key, salt));
    }

    /// For a store in PostgreSQL, whose replicas share `key`. If it was copied from SQLite, its first key still serves.
    pub async fn shared(store: &Store, key: &str, source: String) -> Result<Self> {
        let vault = Self::new(key, store.salt(), source);
        let inherited = store.document::<Sealed<Text>>(INHERITED.0, INHERITED.1).await?;
        Ok(match inherited.and_then(|sealed| vault.open(&sealed).ok()) {
            Some(key) => Self { cipher: cipher(&key, store.salt()), former: vec![vault.cipher], source: vault.source },
            None => vault,
        })
    }

    /// The write that lets [`Self::shared`], with this vault's key, open the values that `first_key` sealed.
    pub fn inherit(&self, first_key: &str) -> Result<Write> {
        Write::document(INHERITED.0, INHERITED.1, None, &self.seal(first_key))
    }

    pub fn seal(&self, text: &str) -> Sealed<Text> {
        let nonce: [u8; NONCE_BYTES] = rand::random();
        let ciphertext = self.cipher.encrypt(&nonce.into(), text.as_bytes()).expect("the text is under 256 GiB");
        BASE64_STANDARD.encode([&nonce[..], &ciphertext].concat()).into()
    }

    pub fn open(&self, sealed: &Sealed<Text>) -> Result<String> {
        self.decrypt(&sealed.base64)
    }

    fn decrypt(&self, sealed: &str) -> Result<String> {
        let open = || {
            let bytes = BASE64_STANDARD.decode(sealed).ok()?;
            let (nonce, ciphertext) = bytes.split_first_chunk::<NONCE_BYTES>()?;
            let mut ciphers = std::iter::once(&self.cipher).chain(&self.former);
            String::from_utf8(ciphers.find_map(|cipher| cipher.decrypt(&XNonce::from(*nonce), ciphertext).ok())?).ok()
        };
        open().ok_or_else(|| {
            Code::WrongSecretKey.because(format!("it was encrypted with another key than the one in {}", self.source))
        })
    }

    pub fn seal_json<T: Serialize>(&self, value: &T) -> Result<Sealed<T>> {
        let json = serde_json::to_string(value).map_err(|error| Code::Internal.because(error))?;
        Ok(self.seal(&json).base64.into())
    }

    pub fn open_json<T: DeserializeOwned>(&self, sealed: &Sealed<T>) -> Result<T> {
        lifeboat_store::decode(self.decrypt(&sealed.base64)?.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_key_that_sealed_a_value_opens_it() {
        let vault = |key| Vault::new(key, "salt", "$KEY".into());
        let sealed = vault("right").seal("tōken");
        assert_eq!(vault("right").open(&sealed).unwrap(), "tōken");
        assert_ne!(vault("right").seal("tōken"), sealed);
        assert_eq!(vault("wrong").open(&sealed).unwrap_err().code, Code::WrongSecretKey);
        assert_eq!(vault("right").open(&"AAAA".to_owned().into()).unwrap_err().code, Code::WrongSecretKey);
    }
}
