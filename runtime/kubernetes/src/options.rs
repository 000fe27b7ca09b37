//! The options of `docker run` that a pod has too.

use std::collections::BTreeMap;

use lifeboat_protocol::{
    Code, Result,
    container::{ContainerOptions, capability_name},
    state::RuntimeSpec,
};
use lifeboat_runtime::engine::{ContainerPlan, short_hash};
use serde_json::{Value, json};

use crate::objects::push;

/// The cluster's own rules may still refuse one, in their words.
pub const SUPPORTED: [&str; 12] = [
    "cap_add",
    "dns",
    "dns_options",
    "dns_search",
    "extra_hosts",
    "hostname",
    "memory_reservation_bytes",
    "platform",
    "privileged",
    "shm_bytes",
    "sysctls",
    "tmpfs",
];

/// A folder in memory is open to all, and runs programs.
const USUAL_TMPFS_OPTIONS: [&str; 5] = ["", "rw", "exec", "mode=1777", "mode=777"];

/// Refuses a value that no pod can have. `architecture` is the guest's.
pub fn vet(spec: &RuntimeSpec, architecture: &str) -> Result<()> {
    let refuse = |why: String| Err(Code::Unsupported.because(why));
    if spec.pids.is_some() {
        return refuse("pids: Kubernetes has no such limit for one pod; set the kubelet's `podPidsLimit`".into());
    }
    let mut tmpfs_options = spec.container.tmpfs.values().flat_map(|options| options.split(','));
    if let Some(option) = tmpfs_options.find(|it| !USUAL_TMPFS_OPTIONS.contains(it) && size_in(it).is_none()) {
        return refuse(format!("tmpfs: Kubernetes takes only a size, and not `{option}`"));
    }
    let is_ours = |platform: &&String| {
        let platform = platform.to_ascii_lowercase().replace("x86_64", "amd64").replace("aarch64", "arm64");
        platform == "linux" || platform.split('/').any(|part| part == architecture)
    };
    match spec.container.platform.iter().find(|platform| !is_ours(platform)) {
        Some(platform) => refuse(format!("platform: this server's pods are linux/{architecture}, and not {platform}")),
        None => Ok(()),
    }
}

/// The bytes of a mount option such as `size=64m`.
fn size_in(option: &str) -> Option<u64> {
    let size = option.strip_prefix("size=")?.to_ascii_lowercase();
    let digits = size.trim_end_matches(['k', 'm', 'g']);
    let power = ["", "k", "m", "g"].into_iter().position(|unit| unit == &size[digits.len()..])?;
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

pub fn apply(pod: &mut Value, plan: &ContainerPlan<'_>) {
    let options = &plan.spec.container;
    let pod = &mut pod["spec"];
    let size = |options: &str| options.split(',').find_map(size_in);
    let mut in_memory: BTreeMap<_, _> = plan.tmpfs().into_iter().map(|(path, it)| (path, size(&it))).collect();
    in_memory.extend(options.shm_bytes.map(|bytes| ("/dev/shm".into(), Some(bytes))));
    for (path, bytes) in in_memory {
        let name = format!("memory-{}", short_hash(&path));
        push(&mut pod["volumes"], json!({"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": bytes}}));
        push(&mut pod["containers"][0]["volumeMounts"], json!({"name": name, "mountPath": path}));
    }
    pod["securityContext"]["sysctls"] =
        options.sysctls.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    apply_names(pod, options);

    let sandbox = &mut pod["containers"][0];
    if let Some(bytes) = options.memory_reservation_bytes {
        sandbox["resources"]["requests"] = json!({"memory": bytes});
    }
    sandbox["securityContext"]["capabilities"]["add"] = options.cap_add.iter().map(|it| capability_name(it)).collect();
    if options.privileged {
        sandbox["securityContext"]["privileged"] = true.into();
        sandbox["securityContext"]["allowPrivilegeEscalation"] = true.into();
    }
}

fn apply_names(pod: &mut Value, options: &ContainerOptions) {
    if let Some(hostname) = &options.hostname {
        pod["hostname"] = hostname.as_str().into();
    }
    let alias = |entry: &String| {
        let (name, address) = entry.split_once([':', '=']).unwrap_or((entry, ""));
        json!({"ip": address.trim_matches(['[', ']']), "hostnames": [name.to_ascii_lowercase()]})
    };
    pod["hostAliases"] = options.extra_hosts.iter().map(alias).collect();
    let option = |option: &String| match option.split_once(':') {
        Some((name, value)) => json!({"name": name, "value": value}),
        None => json!({"name": option}),
    };
    let resolver_options: Value = options.dns_options.iter().map(option).collect();
    pod["dnsConfig"] = json!({"nameservers": options.dns, "searches": options.dns_search, "options": resolver_options});
    if !options.dns.is_empty() {
        pod["dnsPolicy"] = "None".into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_a_pod_cannot_have_is_refused_by_name() {
        let refusal = |container| {
            let spec = serde_json::from_value(json!({"container": container})).unwrap();
            vet(&spec, "amd64").err().map(|error| error.detail)
        };
        assert_eq!(refusal(json!({"platform": "Linux/x86_64", "tmpfs": {"/a": "", "/b": "rw,size=8M"}})), None);
        assert!(refusal(json!({"platform": "linux/arm64"})).unwrap().starts_with("platform"));
        for option in ["uid=5", "noexec", "size=50%", "size=1kk", "size=99999999999999999g"] {
            assert!(refusal(json!({"tmpfs": {"/a": option}})).unwrap().contains(option));
        }
        assert_eq!(["size=7", "size=2k", "size=1G"].map(size_in), [Some(7), Some(2048), Some(1 << 30)]);
    }
}
