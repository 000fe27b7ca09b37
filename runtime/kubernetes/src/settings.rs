//! The `[kubernetes]` table.

use std::collections::BTreeMap;

use oci_client::Reference;
use serde::Deserialize;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Unset, it is the kubeconfig's.
    pub namespace: Option<String>,
    /// Unset, it is the cluster's default. Empty is for volumes that have no class.
    pub storage_class: Option<String>,
    /// The size of each runtime's claim.
    pub volume_gb: u32,
    /// Or `Always`, `Never`.
    pub image_pull_policy: String,
    /// Names of secrets in the namespace.
    pub image_pull_secrets: Vec<String>,
    /// An image with `lifeboat` on its path. Without one, the guest is streamed into [each pod](kubernetes.md#the-pod).
    pub guest_image: Option<String>,
    /// The Docker engine that [builds images](kubernetes.md#images), as `DOCKER_HOST` would name it.
    pub builder: Option<String>,
    /// A repository for built images, such as `registry.example/team/builds`. With `http://` first if it has no TLS.
    pub registry: Option<String>,
    /// Labels that a node must have, each as `name=value`.
    pub node_selector: Vec<String>,
    /// Of each pod, each as `name=value`.
    pub annotations: Vec<String>,
    /// Taints as `kubectl taint` takes them, `key=value:Effect`. The value and the effect can be left out.
    pub tolerations: Vec<String>,
    /// Of each pod.
    pub priority_class: Option<String>,
    /// How long [a node may be out of reach](kubernetes.md#a-lost-node) before its runtimes go on elsewhere.
    pub node_wait_seconds: f64,
    /// For a runtime with none of its own.
    pub runtime_class: Option<String>,
    /// How long a pod may stay [unschedulable](kubernetes.md#no-room).
    pub schedule_seconds: f64,
    /// How long a pod may take to start, pulls included.
    pub start_seconds: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            namespace: None,
            storage_class: None,
            volume_gb: 10,
            image_pull_policy: "IfNotPresent".into(),
            image_pull_secrets: Vec::new(),
            guest_image: None,
            builder: None,
            registry: None,
            node_selector: Vec::new(),
            annotations: Vec::new(),
            tolerations: Vec::new(),
            priority_class: None,
            // Time for a kubelet's restart, or a quick reboot.
            node_wait_seconds: 60.0,
            runtime_class: None,
            // Time for a pod that is ending to make room, and for an autoscaler to say that it adds a node.
            schedule_seconds: 30.0,
            start_seconds: 600.0,
        }
    }
}

impl Settings {
    pub fn validate(&self) -> Result<(), String> {
        let is_label = |name: &str| {
            (1..=63).contains(&name.len()) && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        };
        let are_pairs = |list: &[String]| pairs(list).len() == list.len();
        let is_taint = |taint: &String| {
            let (pair, effect) = taint.trim().split_once(':').unwrap_or((taint.trim(), "NoSchedule"));
            !pair.is_empty() && ["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect)
        };
        // With a tag or a digest of its own it would not parse.
        let is_repository = |name: &str| name.contains('/') && format!("{name}:tag").parse::<Reference>().is_ok();
        let seconds = 1.0..=86_400.0;
        let rules = [
            (self.namespace.as_deref().is_none_or(is_label), "namespace must be 1 to 63 of a-z, 0-9 and `-`"),
            (self.pull_policy().is_some(), "image_pull_policy must be Always, IfNotPresent or Never"),
            (self.builder.is_none() || self.registry.is_some(), "builder needs a registry to push to"),
            (self.repository().is_none_or(is_repository), "registry must be such as `registry.example/team/builds`"),
            (are_pairs(&self.node_selector), "node_selector must be a list of name=value"),
            (are_pairs(&self.annotations), "annotations must be a list of name=value"),
            (self.tolerations.iter().all(is_taint), "tolerations must be a list of key, key=value or key=value:Effect"),
            (seconds.contains(&self.node_wait_seconds), "node_wait_seconds must be from 1 to 86400"),
            (self.volume_gb > 0, "volume_gb must be at least 1"),
            (seconds.contains(&self.schedule_seconds), "schedule_seconds must be from 1 to 86400"),
            (seconds.contains(&self.start_seconds), "start_seconds must be from 1 to 86400"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(rule.into()))
    }

    /// `registry`, as an image's name has it.
    pub(crate) fn repository(&self) -> Option<&str> {
        let given = self.registry.as_deref()?.trim().trim_end_matches('/');
        Some(given.strip_prefix("http://").or(given.strip_prefix("https://")).unwrap_or(given))
    }

    pub(crate) fn host_without_tls(&self) -> Option<&str> {
        self.registry.as_deref()?.trim().strip_prefix("http://")?.split('/').next()
    }

    /// As Kubernetes spells it.
    pub(crate) fn pull_policy(&self) -> Option<&'static str> {
        ["Always", "IfNotPresent", "Never"].into_iter().find(|name| name.eq_ignore_ascii_case(&self.image_pull_policy))
    }
}

pub fn pairs(list: &[String]) -> BTreeMap<&str, &str> {
    list.iter().filter_map(|pair| pair.split_once('=')).map(|(name, value)| (name.trim(), value.trim())).collect()
}
