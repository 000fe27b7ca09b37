//! The server's key, and the keys of runtimes, which are derived from it and so need no storing.

use hmac::{Hmac, KeyInit, Mac};
use lifeboat_protocol::RuntimeId;
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

const RUNTIME_PREFIX: &str = "lbr_";

/// As much as fits in a DNS label, in hex, beside a port and an id.
pub type OpenName = [u8; 12];

pub struct Keys {
    server: SecretString,
    salt: SecretString,
}

/// What a key opens.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Server,
    Runtime(RuntimeId),
}

impl Keys {
    pub fn new(server_key: &str, salt: &str) -> Self {
        Self { server: server_key.into(), salt: salt.into() }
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

    /// Follows a runtime's id in a host's name, and opens all its ports to whoever knows it.
    pub fn open_name(&self, id: RuntimeId) -> OpenName {
        let mut name = OpenName::default();
        let length = name.len();
        name.copy_from_slice(&self.sign(format!("open name {id}").as_bytes())[..length]);
        name
    }

    pub fn is_open_name(&self, id: RuntimeId, name: OpenName) -> bool {
        self.open_name(id).ct_eq(&name).into()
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
