//! What a sandbox may have of the engine's machine. Each of these weakens its isolation, so none is on by default.

use std::path::Path;

use lifeboat_protocol::{
    Code, Result,
    container::{ContainerOptions, DEFAULT_CAPABILITIES, capability_name},
};
use serde::Deserialize;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Privileges {
    /// Besides those that Docker gives every container, such as `["SYS_PTRACE"]` or `["ALL"]`.
    pub capabilities: Vec<String>,
    /// Paths of devices, or of folders with devices.
    pub devices: Vec<String>,
    /// Asking for the host's GPUs.
    pub gpus: bool,
    /// Folders that may be mounted, with all that is below them.
    pub host_paths: Vec<String>,
    /// Running with `seccomp=unconfined` or `apparmor=unconfined`.
    pub unconfined: bool,
    /// Running with every right on the host.
    pub privileged: bool,
}

impl Privileges {
    pub fn validate(&self) -> Result<(), String> {
        let lists = [("devices", &self.devices), ("host_paths", &self.host_paths)];
        match lists.into_iter().find(|(_, paths)| !paths.iter().all(|path| path.starts_with('/'))) {
            Some((key, _)) => Err(format!("each of `{key}` must be an absolute path")),
            None => Ok(()),
        }
    }

    pub(crate) fn check(&self, asked: &ContainerOptions) -> Result<()> {
        let require = |is_allowed: bool, what: &str, setting: &str| {
            let refusal = format!("{what} is not allowed by this server's setting `[privileges] {setting}`");
            if is_allowed { Ok(()) } else { Err(Code::Unsupported.because(refusal)) }
        };
        let is_below = |allowed: &[String], path: &str| allowed.iter().any(|top| Path::new(path).starts_with(top));
        for name in asked.cap_add.iter().map(|name| capability_name(name)) {
            let is_listed = self.capabilities.iter().map(|it| capability_name(it)).any(|it| it == name || it == "ALL");
            require(
                is_listed || DEFAULT_CAPABILITIES.contains(&&*name),
                &format!("`cap_add: {name}`"),
                "capabilities",
            )?;
        }
        for source in asked.devices.iter().map(|device| &device.source) {
            require(is_below(&self.devices, source), &format!("the device {source}"), "devices")?;
        }
        for source in asked.host_mounts.iter().map(|mount| &mount.source) {
            let what = format!("a host mount of {source}, which is outside the task's folder,");
            require(is_below(&self.host_paths, source), &what, "host_paths")?;
        }
        require(asked.gpus.is_empty() || self.gpus, "a GPU", "gpus")?;
        require(asked.security_opt.is_empty() || self.unconfined, "`security_opt`", "unconfined")?;
        require(!asked.privileged || self.privileged, "`privileged`", "privileged")
    }
}
