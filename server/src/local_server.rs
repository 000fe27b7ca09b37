//! Tells the client commands where this machine's server is, from the settings that `serve` would read.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use lifeboat_cli::LocalServer;
use secrecy::SecretString;

use crate::{
    config::keys,
    config::{Config, Flags},
    serve,
};

pub fn locate(data_dir: Option<String>, config: Option<PathBuf>) -> anyhow::Result<Box<dyn LocalServer>> {
    Ok(Box::new(Config::load(&Flags { data_dir, config, ..Flags::default() })?))
}

impl LocalServer for Config {
    fn address(&self) -> anyhow::Result<SocketAddr> {
        serve::address(self).map(serve::reachable)
    }

    fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    fn key(&self, directory: Option<&Path>) -> anyhow::Result<Option<(SecretString, String)>> {
        Ok(keys::existing(self, directory)?.map(|(key, source)| (key, source.to_string())))
    }
}
