//! Which volume a runtime's next pod gets.
//!
//! A claim that a lost node holds is given up for a new one, and the history fills that. The old claim stays until the
//! runtime is deleted, and its pod never shares a volume with a later one. A cluster with no storage class has no claims.

use std::time::Duration;

use lifeboat_protocol::{Result, RuntimeId};
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    Kubernetes,
    client::{Kind, text},
    objects, status,
};

/// After this, a claim that no node could take is tried again.
const UNPLACEABLE: Duration = Duration::from_secs(30);

pub struct Claim {
    pub name: String,
    /// Counts the claims that were given up.
    number: u32,
    is_being_deleted: bool,
}

pub struct Volume {
    /// With none, the files end with the pod.
    pub claim: Option<String>,
    pub is_new: bool,
}

impl Kubernetes {
    pub(crate) async fn latest_claim(&self, runtime: RuntimeId) -> Result<Option<Claim>> {
        let prefix = format!("{}-", objects::name(runtime));
        let claim = |metadata: &Value| {
            let name = text(&metadata["name"]);
            let number = name.strip_prefix(&prefix).and_then(|number| number.parse().ok()).unwrap_or(0);
            Claim { name: name.into(), number, is_being_deleted: metadata["deletionTimestamp"].is_string() }
        };
        let claims = self.cluster.labelled(Kind::Claim, &self.objects.of_runtime(runtime)).await?;
        Ok(claims.iter().map(claim).max_by_key(|claim| claim.number))
    }

    pub(crate) fn is_lost(&self, pod: &Value) -> bool {
        status::silence(pod).is_some_and(|seconds| seconds >= self.objects.settings.node_wait_seconds)
    }

    pub(crate) fn note_unplaceable(&self, claim: &str) {
        let mut unplaceable = self.unplaceable.lock();
        unplaceable.retain(|_, since| since.elapsed() < UNPLACEABLE);
        unplaceable.insert(claim.into(), Instant::now());
    }

    pub(crate) fn is_unplaceable(&self, claim: &Claim) -> bool {
        self.unplaceable.lock().get(&claim.name).is_some_and(|since| since.elapsed() < UNPLACEABLE)
    }

    pub(crate) fn is_usable(&self, claim: &Claim, pods: &[Value]) -> bool {
        let is_held = pods.iter().any(|pod| objects::claim_of(pod) == Some(&claim.name) && self.is_lost(pod));
        !(claim.is_being_deleted || is_held || self.is_unplaceable(claim))
    }

    /// Ends the runtime's pods, since two cannot share a claim and one that has ended has no files left.
    pub(crate) async fn free_volume(&self, runtime: RuntimeId) -> Result<Volume> {
        let pods = self.cluster.whole(Kind::Pod, &self.objects.of_runtime(runtime)).await?;
        for pod in &pods {
            let name = text(&pod["metadata"]["name"]);
            match self.is_lost(pod) {
                // Its node ends it on coming back.
                true => self.cluster.delete(Kind::Pod, name).await?,
                false => self.delete_and_wait(Kind::Pod, name).await?,
            }
        }
        let name = match self.latest_claim(runtime).await? {
            Some(claim) if self.is_usable(&claim, &pods) => {
                return Ok(Volume { claim: Some(claim.name), is_new: false });
            }
            Some(claim) => format!("{}-{}", objects::name(runtime), claim.number + 1),
            None => objects::name(runtime),
        };
        let claim = self.objects.claim(runtime, &name);
        // Admission fills the default class in. A claim with none would wait for ever.
        let has_class = self.objects.settings.storage_class.is_some()
            || self.cluster.dry_run(Kind::Claim, &claim).await?["spec"]["storageClassName"].is_string();
        if has_class {
            self.cluster.create(Kind::Claim, &claim).await?;
        }
        Ok(Volume { claim: has_class.then_some(name), is_new: true })
    }
}
