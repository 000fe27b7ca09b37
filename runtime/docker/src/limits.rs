//! The limits that the engine's machine can enforce.

use lifeboat_protocol::{Code, Result, state::RuntimeSpec};

use crate::{Daemon, client::Answer};

pub struct Capabilities {
    cpus: f64,
    limits_memory: bool,
    limits_cpus: bool,
    limits_pids: bool,
}

impl Daemon {
    async fn capabilities(&self) -> Result<&Capabilities> {
        let ask = async || {
            let info = self.client.api().await?.quick.info().await.to("describe its machine")?;
            Ok(Capabilities {
                cpus: info.ncpu.map_or(f64::MAX, |count| count as f64),
                limits_memory: info.memory_limit != Some(false),
                limits_cpus: info.cpu_cfs_quota != Some(false),
                limits_pids: info.pids_limit != Some(false),
            })
        };
        self.capabilities.get_or_try_init(ask).await
    }

    /// Docker drops a limit that it has no cgroup controller for, and makes the container without it.
    pub(crate) async fn check_limits(&self, spec: &RuntimeSpec) -> Result<()> {
        if spec.memory_mb.is_none() && spec.cpus.is_none() && spec.pids.is_none() {
            return Ok(());
        }
        let capabilities = self.capabilities().await?;
        let unenforced = [
            ("memory_mb", spec.memory_mb.is_some() && !capabilities.limits_memory),
            ("cpus", spec.cpus.is_some() && !capabilities.limits_cpus),
            ("pids", spec.pids.is_some() && !capabilities.limits_pids),
        ];
        match unenforced.into_iter().find(|(_, unenforced)| *unenforced) {
            None => Ok(()),
            Some((field, _)) => Err(Code::EngineRefused.because(format!(
                "{field}: this Docker engine lacks the cgroup controller to enforce it; see `docker info`"
            ))),
        }
    }

    /// Docker refuses more CPUs than it has, though such a limit would simply never be reached.
    pub(crate) async fn cpus_for(&self, wanted: Option<f64>) -> Result<Option<f64>> {
        let Some(wanted) = wanted else { return Ok(None) };
        Ok(Some(wanted.min(self.capabilities().await?.cpus)))
    }
}
