//! What a route can reach: the services, the keys, and the settings that shape an answer.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use lifeboat_agent::Agents;
use lifeboat_core::Core;
use serde::Deserialize;

use crate::{browser::Browser, keys::Keys};

pub struct App {
    pub core: Arc<Core>,
    pub agents: Arc<Agents>,
    pub keys: Keys,
    pub settings: Settings,
    pub started: Instant,
}

pub struct Settings {
    /// The address that clients use, where it is not the `Host` that they send.
    pub public_url: Option<String>,
    pub browser: Browser,
    pub model_origins: ModelOrigins,
    pub engine: EngineKind,
    /// For requests and answers that wait on disk.
    pub spool_dir: PathBuf,
    /// How long a client may say nothing while the server waits for it.
    pub silence: Duration,
    pub pool_size: usize,
    /// Between reports that an action is still under way.
    pub progress_seconds: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineKind {
    Docker,
    Kubernetes,
    Local,
}

/// Where a runtime's key may have a model called, besides at the known providers.
pub enum ModelOrigins {
    Any,
    Only(Vec<String>),
}

impl ModelOrigins {
    pub fn allow(&self, origin: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Only(listed) => listed.iter().any(|allowed| allowed == origin),
        }
    }
}
