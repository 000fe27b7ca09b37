//! What `docker run` can be asked for, besides what every runtime has.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The job in which a runtime's entrypoint runs.
pub const ENTRYPOINT_JOB: &str = "entrypoint";

/// Those that Docker gives every container.
pub const DEFAULT_CAPABILITIES: [&str; 14] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "NET_RAW",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

/// Every field is optional, and means what it does to Docker.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct ContainerOptions {
    /// The image's if absent. Setting it also cancels the image's command.
    pub entrypoint: Option<Vec<String>>,
    /// The image's if absent.
    pub command: Option<Vec<String>>,
    pub restart: Restart,
    /// The image's if absent.
    pub health_check: Option<HealthCheck>,
    /// Such as `linux/amd64`.
    pub platform: Option<String>,
    pub hostname: Option<String>,
    pub shm_bytes: Option<u64>,
    /// Memory and swap together; -1 for no limit.
    pub memory_swap_bytes: Option<i64>,
    pub memory_reservation_bytes: Option<u64>,
    /// Mount options, such as `size=64m`, by path.
    pub tmpfs: BTreeMap<String, String>,
    /// Each is `name:address`.
    pub extra_hosts: Vec<String>,
    pub dns: Vec<String>,
    pub dns_search: Vec<String>,
    pub dns_options: Vec<String>,
    pub sysctls: BTreeMap<String, String>,
    pub ulimits: BTreeMap<String, Ulimit>,
    pub cap_drop: Vec<String>,
    /// This and the following need the server's `[privileges]`.
    pub cap_add: Vec<String>,
    /// `seccomp=unconfined` or `apparmor=unconfined`.
    pub security_opt: Vec<String>,
    pub devices: Vec<Device>,
    pub gpus: Vec<GpuRequest>,
    pub privileged: bool,
    pub host_mounts: Vec<HostMount>,
}

impl ContainerOptions {
    /// The names of the fields that are set.
    pub fn asked_for(&self) -> Vec<String> {
        let unset = serde_json::json!(Self::default());
        let serde_json::Value::Object(fields) = serde_json::json!(self) else { return Vec::new() };
        fields.into_iter().filter(|(name, value)| unset[name] != *value).map(|(name, _)| name).collect()
    }

    /// The guest needs them itself, so it is the guest that takes them from each program.
    pub fn dropped_capabilities(&self) -> Vec<String> {
        let names = |list: &[String], name: &str| list.iter().any(|listed| capability_name(listed) == name);
        let is_dropped = |name: &&str| {
            (names(&self.cap_drop, name) || names(&self.cap_drop, "ALL"))
                && !names(&self.cap_add, name)
                && !self.privileged
        };
        DEFAULT_CAPABILITIES.into_iter().filter(is_dropped).map(String::from).collect()
    }
}

/// `cap_sys_ptrace` and `SYS_PTRACE` are one.
pub fn capability_name(written: &str) -> String {
    written.to_ascii_uppercase().trim_start_matches("CAP_").to_owned()
}

/// Whether the entrypoint is started again when it ends by itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Restart {
    #[default]
    No,
    Always,
    /// At most this many times; 0 for no limit.
    OnFailure(u32),
}

/// An absent field is the image's, or else Docker's default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct HealthCheck {
    /// `["CMD", program, …]`, `["CMD-SHELL", command]` or `["NONE"]`.
    pub test: Vec<String>,
    pub interval_seconds: Option<f64>,
    pub timeout_seconds: Option<f64>,
    pub start_period_seconds: Option<f64>,
    pub retries: Option<u32>,
}

impl HealthCheck {
    /// An image's interval, timeout and start period are in nanoseconds, and 0 is unset.
    pub fn of_image(test: Vec<String>, times: [Option<i64>; 3], retries: Option<i64>) -> Self {
        let [interval_seconds, timeout_seconds, start_period_seconds] =
            times.map(|time| time.filter(|time| *time > 0).map(|time| time as f64 / 1e9));
        let retries = retries.and_then(|count| count.try_into().ok()).filter(|count| *count > 0);
        Self { test, interval_seconds, timeout_seconds, start_period_seconds, retries }
    }

    pub fn over(self, image: Self) -> Self {
        Self {
            test: if self.test.is_empty() { image.test } else { self.test },
            interval_seconds: self.interval_seconds.or(image.interval_seconds),
            timeout_seconds: self.timeout_seconds.or(image.timeout_seconds),
            start_period_seconds: self.start_period_seconds.or(image.start_period_seconds),
            retries: self.retries.or(image.retries),
        }
    }

    /// `None` if there is nothing to check.
    pub fn argv(&self) -> Option<Vec<String>> {
        match self.test.split_first()? {
            (kind, argv) if kind == "CMD" => Some(argv.to_vec()),
            (kind, command) if kind == "CMD-SHELL" => Some([&["/bin/sh".into(), "-c".into()], command].concat()),
            _ => None,
        }
    }
}

/// -1 is no limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Ulimit {
    pub soft: i64,
    pub hard: i64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Device {
    /// On the engine's machine.
    pub source: String,
    pub path: String,
    /// Of `rwm`.
    pub permissions: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct GpuRequest {
    pub driver: Option<String>,
    /// All of them, if this and `device_ids` are absent.
    pub count: Option<u32>,
    pub device_ids: Vec<String>,
    /// Besides `gpu`.
    pub capabilities: Vec<String>,
}

/// No history covers it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct HostMount {
    /// On the engine's machine.
    pub source: String,
    pub path: String,
    #[serde(default)]
    pub read_only: bool,
}
