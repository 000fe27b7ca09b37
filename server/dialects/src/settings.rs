//! The table `[openhands]`: for the V0 action server and the Remote Runtime API.

use anyhow::ensure;
use serde::Deserialize;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OpenHands {
    /// How long a command that is not `blocking` may be silent before the agent hears back.
    pub no_change_timeout_seconds: f64,
    /// For a [`resource_factor`](openhands-v0.md#the-remote-runtime-api) of 1.
    pub memory_mb: u64,
    /// The same.
    pub cpus: f64,
    /// Refuse the runtime class `sysbox-runc` where the engine lacks it, instead of using the engine's own.
    pub require_sysbox: bool,
}

impl Default for OpenHands {
    fn default() -> Self {
        Self { no_change_timeout_seconds: 10.0, memory_mb: 4096, cpus: 1.0, require_sysbox: false }
    }
}

impl OpenHands {
    pub fn validate(&self) -> anyhow::Result<()> {
        let quiet = (0.1..=86_400.0).contains(&self.no_change_timeout_seconds);
        ensure!(quiet, "[openhands] no_change_timeout_seconds must be from 0.1 to 86400");
        ensure!((16..=1 << 24).contains(&self.memory_mb), "[openhands] memory_mb must be from 16 to 16777216");
        ensure!((0.01..=1024.0).contains(&self.cpus), "[openhands] cpus must be from 0.01 to 1024");
        Ok(())
    }
}
