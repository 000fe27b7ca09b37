//! Which volume a runtime's next pod gets.
//!
//! A claim that a lost node holds is given up for a new one, and the history fills that. The old claim stays until the
//! runtime is deleted, and its pod never shares a volume with a later one. A cluster with no storage class has no claims.

use std::time::Duration;

use lifeboat_protocol::{Code, Result, RuntimeId, message::GUEST_IS_KEPT};
use lifeboat_runtime::engine::{ContainerPlan, Purpose};
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    Kubernetes,
    client::{Kind, text},
    objects::{self, RUNTIME, SETUP},
    projects::KEEPER,
    status,
};

/// After this, a claim that no node could take is tried again.
const UNPLACEABLE: Duration = Duration::from_secs(30);

pub struct Claim {
    pub name: String,
    /// Counts the claims that were given up.
    number: u32,
    is_being_deleted: bool,
}

#[derive(Default)]
pub struct Volume {
    /// With none, the files end with the pod.
    pub claim: Option<String>,
    pub is_new: bool,
    /// An earlier pod has filled it, and has left this server's guest on it.
    pub is_set_up: bool,
    /// The keeper and its claim, for a pod that has a project's shared volumes.
    pub shared: Option<(RuntimeId, String)>,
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

    fn is_usable(&self, claim: &Claim, pods: &[Value]) -> bool {
        let is_held =
            pods.iter().any(|pod| objects::claims_of(pod).any(|name| name == claim.name) && self.is_lost(pod));
        !(claim.is_being_deleted || is_held || self.is_unplaceable(claim))
    }

    /// The pods of a project's services that have this runtime's claim, with its own.
    async fn sharers(&self, keeper: RuntimeId) -> Result<Vec<Value>> {
        self.cluster.whole(Kind::Pod, &format!("{},{KEEPER}={keeper}", self.objects.of_instance())).await
    }

    pub(crate) async fn usable_claim(&self, runtime: RuntimeId) -> Result<Option<String>> {
        let own = self.objects.of_runtime(runtime);
        let (own, sharers, claim) =
            tokio::try_join!(self.cluster.whole(Kind::Pod, &own), self.sharers(runtime), self.latest_claim(runtime))?;
        Ok(claim.filter(|claim| self.is_usable(claim, &[own, sharers].concat())).map(|claim| claim.name))
    }

    /// For a pod that is running.
    pub(crate) fn note_setup(&self, pod: &Value) {
        let has_guest = pod["spec"]["initContainers"].is_null()
            || status::state_of(pod, SETUP)["terminated"]["message"] == GUEST_IS_KEPT;
        if let Ok(runtime) = text(&pod["metadata"]["labels"][RUNTIME]).parse()
            && let Some(claim) = objects::claims_of(pod).next().filter(|_| has_guest)
        {
            self.set_up.lock().insert(runtime, claim.to_owned());
        }
    }

    pub(crate) async fn volume_for(&self, plan: &ContainerPlan<'_>) -> Result<Volume> {
        let mut volume = self.free_volume(plan.runtime).await?;
        // Forgotten until this pod runs, so that one which fails is followed by a whole set-up.
        let set_up = self.set_up.lock().remove(&plan.runtime);
        volume.is_set_up =
            matches!(plan.purpose, Purpose::Replace(_)) && !volume.is_new && set_up.is_some() && set_up == volume.claim;
        let Some(membership) = plan.membership else { return Ok(volume) };
        if membership.service.is_none() {
            let why = "volumes that services share, or that are read-only or bound, need a storage class on Kubernetes";
            volume.shared = Some((plan.runtime, volume.claim.clone().ok_or_else(|| Code::Unsupported.because(why))?));
        } else if let Some(mount) = membership.shared.first() {
            let away = || Code::EngineUnavailable.because("its project's volumes are moving to another claim");
            volume.shared = Some((mount.keeper, self.usable_claim(mount.keeper).await?.ok_or_else(away)?));
        }
        Ok(volume)
    }

    async fn end_pods(&self, pods: &[Value]) -> Result<()> {
        let end = async |pod: &Value| {
            let name = text(&pod["metadata"]["name"]);
            match self.is_lost(pod) {
                // Its node ends it on coming back.
                true => self.cluster.delete(Kind::Pod, name).await,
                false => self.delete_and_wait(Kind::Pod, name).await,
            }
        };
        futures::future::try_join_all(pods.iter().map(end)).await.map(drop)
    }

    /// Ends the runtime's pods, since two cannot share a claim and one that has ended has no files left.
    async fn free_volume(&self, runtime: RuntimeId) -> Result<Volume> {
        self.end_pods(&self.cluster.whole(Kind::Pod, &self.objects.of_runtime(runtime)).await?).await?;
        if let Some(claim) = self.usable_claim(runtime).await? {
            return Ok(Volume { claim: Some(claim), ..Volume::default() });
        }
        let name = match self.latest_claim(runtime).await? {
            Some(claim) => format!("{}-{}", objects::name(runtime), claim.number + 1),
            None => objects::name(runtime),
        };
        // They would go on writing to a claim that nobody saves.
        self.end_pods(&self.sharers(runtime).await?).await?;
        let claim = self.objects.claim(runtime, &name);
        // Admission fills the default class in. A claim with none would wait for ever.
        let has_class = self.objects.settings.storage_class.is_some()
            || self.cluster.dry_run(Kind::Claim, &claim).await?["spec"]["storageClassName"].is_string();
        if has_class {
            self.cluster.create(Kind::Claim, &claim).await?;
        }
        Ok(Volume { claim: has_class.then_some(name), is_new: true, ..Volume::default() })
    }
}
