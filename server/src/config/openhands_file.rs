//! The keys of OpenHands' `config.toml` that mean one of ours in another form, or that stand in a table of ours.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use config::Value;

/// Theirs, and the key that takes the same value. Of two for one key, the first counts.
const RENAMED: [(&str, &str); 4] = [
    ("sandbox.runtime_container_image", "image"),
    ("sandbox.base_container_image", "image"),
    ("kubernetes.pvc_storage_class", "kubernetes.storage_class"),
    ("kubernetes.image_pull_secret", "kubernetes.image_pull_secrets"),
];
const VOLUME_SIZE: &str = "kubernetes.pvc_storage_size";
const NODE_LABEL: [&str; 2] = ["kubernetes.node_selector_key", "kubernetes.node_selector_val"];
const WITHOUT_EFFECT: [&str; 7] = [
    "kubernetes.ingress_domain",
    "kubernetes.ingress_tls_secret",
    "kubernetes.privileged",
    "kubernetes.resource_cpu_request",
    "kubernetes.resource_memory_limit",
    "kubernetes.resource_memory_request",
    "kubernetes.tolerations_yaml",
];

/// Puts ours in their place, unless the file has ours too. Returns the names of those that have no effect.
pub fn translate(given: &mut BTreeMap<String, Value>) -> anyhow::Result<Vec<String>> {
    let mut take = |name: &str| given.remove(name).map(|value| value.to_string()).filter(|text| !text.is_empty());
    let mut ours = Vec::from_iter(RENAMED.iter().filter_map(|(theirs, key)| Some((*key, take(theirs)?))));
    if let Some(size) = take(VOLUME_SIZE) {
        let gigabytes = gigabytes(&size).with_context(|| format!("{VOLUME_SIZE}: must be a size such as 2Gi"))?;
        ours.push(("kubernetes.volume_gb", gigabytes.to_string()));
    }
    let [name, value] = NODE_LABEL.map(&mut take);
    ensure!(name.is_some() == value.is_some(), "{} must be given together", NODE_LABEL.join(" and "));
    ours.extend(name.zip(value).map(|(name, value)| ("kubernetes.node_selector", format!("{name}={value}"))));
    let ignored = WITHOUT_EFFECT.into_iter().filter(|name| take(name).is_some()).map(String::from).collect();
    for (key, value) in ours {
        given.entry(key.to_owned()).or_insert(value.into());
    }
    Ok(ignored)
}

/// Rounded up.
fn gigabytes(size: &str) -> Option<f64> {
    let (number, unit) = size.split_at(size.find(char::is_alphabetic)?);
    let per_gigabyte = match unit {
        "M" | "Mi" => 1024.0,
        "G" | "Gi" => 1.0,
        "T" | "Ti" => 1.0 / 1024.0,
        _ => return None,
    };
    Some((number.trim().parse::<f64>().ok()? / per_gigabyte).ceil())
}
