//! Sandboxes as pods: one at a time for each runtime, on a claim that outlives them.
//!
//! A pod is never started twice, and its files outside the claim end with it. No pod gets a claim while the API still has
//! another on it. One that somebody deleted by force may still run, so its guest also locks the claim.

mod claims;
mod client;
mod exec;
mod images;
mod objects;
mod options;
mod pods;
mod projects;
mod registry;
mod settings;
mod status;
mod tls;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use lifeboat_protocol::{
    CheckpointId, Code, Error, Result, RuntimeId,
    observation::Cause,
    state::{Network, RuntimeSpec},
};
use lifeboat_runtime::engine::{
    Builder, Connection, ContainerPlan, ContainerState, Created, Engine, Guest, ImageSettings, Images, Layout, Options,
    Owner, Purpose,
};
use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::settings::Settings;
use self::{
    claims::Volume,
    client::{Cluster, Kind, text},
    images::{Known, PROBE_LIFETIME},
    objects::{GUEST, Objects, SANDBOX, STATE_DIR},
    status::PodState,
};

/// Ends the name of a pod for `Purpose::Bare`.
const BARE: &str = "-bare";
/// In the order in which they can be removed: a pod must not outlast its policy.
const KINDS: [Kind; 3] = [Kind::Pod, Kind::Claim, Kind::Policy];

/// A pod, and the lines for its project's services that its hosts file was last given.
type Hosts = Arc<tokio::sync::Mutex<Option<(String, Vec<String>)>>>;

pub struct Kubernetes {
    cluster: Cluster,
    objects: Objects,
    guest: Guest,
    builder: Option<Box<dyn Builder>>,
    images: Mutex<HashMap<String, (Instant, Arc<Known>)>>,
    hosts: Mutex<HashMap<RuntimeId, Hosts>>,
    /// Claims on which a pod can start with no init container.
    set_up: Mutex<HashMap<RuntimeId, String>>,
    /// When a pod that was let out last reached the API server.
    open_network_seen: tokio::sync::Mutex<Option<Instant>>,
    /// Pods that were last seen on a node that does not answer. Once they have gone, nothing else says why.
    unreachable: Mutex<BTreeSet<String>>,
    /// Claims that are bound to nodes which take no pod, and when that was found.
    unplaceable: Mutex<HashMap<String, Instant>>,
}

impl Kubernetes {
    /// Uses the cluster that `KUBECONFIG` names, or the one that the server runs in. It need not be up yet.
    pub fn new(options: Options, settings: Settings, builder: Option<Box<dyn Builder>>) -> Self {
        Self {
            cluster: Cluster::new(settings.namespace.clone()),
            guest: options.guest,
            objects: Objects { instance: options.instance, settings },
            builder,
            images: Default::default(),
            hosts: Default::default(),
            set_up: Default::default(),
            open_network_seen: Default::default(),
            unreachable: Default::default(),
            unplaceable: Default::default(),
        }
    }

    fn vet_spec(&self, spec: &RuntimeSpec) -> Result<()> {
        options::vet(spec, self.guest.architecture().unwrap_or_default())
    }

    /// A closed pod starts only once it cannot reach the API server. This shows that it otherwise could. The pod is left
    /// for `create` to remove.
    async fn check_isolation_can_be_tested(&self, runtime: RuntimeId, image: &str, spec: &RuntimeSpec) -> Result<()> {
        let mut seen = self.open_network_seen.lock().await;
        if seen.is_none_or(|time| time.elapsed() > PROBE_LIFETIME) {
            let name = format!("{}-open", objects::name(runtime));
            let (policy, pod) = self.objects.open_probe(&name, runtime, image, spec);
            self.cluster.create(Kind::Policy, &policy).await?;
            self.cluster.create(Kind::Pod, &pod).await?;
            self.wait_for_start(&name, status::has_set_up).await?;
            self.cluster.delete(Kind::Policy, &name).await?;
            *seen = Some(Instant::now());
        }
        Ok(())
    }

    async fn ensure_policy(&self, runtime: RuntimeId, spec: &RuntimeSpec) -> Result<()> {
        self.cluster.create(Kind::Policy, &self.objects.isolation(runtime, &spec.network)).await.map(drop)
    }

    async fn runtimes_labelled(&self, kind: Kind, selector: &str) -> Result<Vec<Owner>> {
        let found = self.cluster.labelled(kind, selector).await?;
        let runtimes = found.iter().filter_map(|metadata| text(&metadata["labels"][objects::RUNTIME]).parse().ok());
        Ok(runtimes.map(Owner::Runtime).collect())
    }

    fn forget_unreachable(&self, runtime: RuntimeId) {
        let name = objects::name(runtime);
        self.unreachable.lock().retain(|pod| !pod.starts_with(&name));
    }
}

fn new_pod_name(runtime: RuntimeId) -> String {
    format!("{}-{:08x}", objects::name(runtime), rand::random::<u32>())
}

fn no_checkpoints() -> Error {
    Code::Unsupported.because("that checkpoint is in another engine")
}

#[async_trait]
impl Engine for Kubernetes {
    fn name(&self) -> &'static str {
        "kubernetes"
    }

    fn keeps_containers(&self) -> bool {
        false
    }

    fn closes_networks(&self) -> bool {
        true
    }

    fn runs_projects(&self) -> bool {
        true
    }

    fn has_option(&self, name: &str) -> bool {
        options::SUPPORTED.contains(&name)
    }

    fn keeps_addresses(&self) -> bool {
        false
    }

    async fn version(&self) -> Result<String> {
        self.cluster.version().await
    }

    async fn identity(&self) -> Result<String> {
        self.cluster.identity().await
    }

    async fn holds(&self, runtime: RuntimeId, _container: &str) -> Result<bool> {
        let has_policy = self.cluster.get(Kind::Policy, &objects::name(runtime)).await?.is_some();
        Ok(has_policy || self.latest_claim(runtime).await?.is_some())
    }

    async fn prepare(&self, runtime: RuntimeId, image: &str, spec: &RuntimeSpec) -> Result<Layout> {
        self.vet_spec(spec)?;
        // Refuses a senseless path before any pod is made.
        Layout::plan(image.into(), ImageSettings::default(), spec)?;
        let (image, settings) = self.image(runtime, image, spec).await?;
        if spec.network != Network::Bridge {
            self.check_isolation_can_be_tested(runtime, &image, spec).await?;
        }
        // The guest gives away the paths that the image lacks as it fills the claim.
        Ok(Layout { new_paths: Vec::new(), ..Layout::plan(image, settings, spec)? })
    }

    async fn vet(&self, plan: ContainerPlan<'_>) -> Result<()> {
        self.vet_spec(plan.spec)?;
        let pod = self.objects.sandbox(&new_pod_name(plan.runtime), &Volume::default(), plan);
        match self.cluster.dry_run(Kind::Pod, &pod).await {
            // A quota still counts the pod that this one is to replace.
            Err(error) if error.code != Code::EngineUnavailable => Err(error),
            _ => Ok(()),
        }
    }

    async fn has_kept_paths(&self, runtime: RuntimeId, _: &Layout) -> Result<bool> {
        Ok(self.usable_claim(runtime).await?.is_some())
    }

    async fn volumes_of(&self, runtime: RuntimeId, image: &str, spec: &RuntimeSpec) -> Result<Vec<String>> {
        let found = self.image(runtime, image, &RuntimeSpec { as_docker: false, ..spec.clone() }).await;
        // No `create` may follow, and the next probe has the same name.
        self.delete_and_wait(Kind::Pod, &images::probe_name(runtime)).await?;
        Ok(found?.1.volumes)
    }

    async fn pin_image(&self, name: &str, _platform: Option<&str>) -> Result<String> {
        self.name_for_nodes(name).await
    }

    async fn is_stranded(&self, runtime: RuntimeId, container: &str) -> Result<bool> {
        let is_lost = self.cluster.get(Kind::Pod, container).await?.is_some_and(|pod| self.is_lost(&pod));
        Ok(is_lost || self.latest_claim(runtime).await?.is_some_and(|claim| self.is_unplaceable(&claim)))
    }

    async fn machine_of(&self, container: &str) -> Result<Option<String>> {
        Ok(self.cluster.get(Kind::Pod, container).await?.map(|pod| text(&pod["spec"]["nodeName"]).to_owned()))
    }

    async fn bare_image(&self, _: RuntimeId, configured: Option<&str>) -> Result<Option<String>> {
        self.default_image(configured).await.map(Some)
    }

    async fn current(&self, runtime: RuntimeId) -> Result<Option<String>> {
        for metadata in self.cluster.labelled(Kind::Pod, &self.objects.of_runtime(runtime)).await? {
            let pod = text(&metadata["name"]);
            let is_wanted = !pod.ends_with(BARE) && metadata["deletionTimestamp"].is_null();
            if is_wanted && self.inspect(pod).await? == ContainerState::Running {
                return Ok(Some(pod.to_owned()));
            }
        }
        Ok(None)
    }

    async fn create(&self, plan: ContainerPlan<'_>) -> Result<Created> {
        let volume = self.volume_for(&plan).await?;
        self.ensure_policy(plan.runtime, plan.spec).await?;
        if let Some(policy) = self.objects.project_policy(&plan) {
            self.cluster.create(Kind::Policy, &policy).await?;
        }
        let mut container = new_pod_name(plan.runtime);
        if plan.purpose == Purpose::Bare {
            container += BARE;
        }
        self.cluster.create(Kind::Pod, &self.objects.sandbox(&container, &volume, plan)).await?;
        self.forget_unreachable(plan.runtime);
        Ok(Created { container, workspace_lost: volume.is_new && plan.purpose != Purpose::First })
    }

    async fn start(&self, container: &str) -> Result<()> {
        let pod = self.wait_for_start(container, |pod| status::pod_state(pod) == PodState::Running).await?;
        self.note_setup(&pod);
        self.announce(&pod).await
    }

    async fn isolate(&self, plan: ContainerPlan<'_>, _container: &str) -> Result<()> {
        self.ensure_policy(plan.runtime, plan.spec).await
    }

    async fn attach(&self, container: &str) -> Result<Connection> {
        let connection = self.bridge(container).await?;
        // Its project's other pods may have been replaced while no server could tell it. A sandbox that cannot take
        // the news, as for want of memory, still needs its link.
        if let Some(pod) = self.cluster.get(Kind::Pod, container).await?
            && let Err(error) = self.refresh_hosts(&pod).await
        {
            tracing::warn!(%error, "a service may lack another's new address");
        }
        Ok(connection)
    }

    async fn attach_fallback(&self, container: &str) -> Result<Connection> {
        self.open(container, SANDBOX, &[GUEST, "serve", "--state", STATE_DIR, "--fallback"]).await
    }

    async fn inspect(&self, container: &str) -> Result<ContainerState> {
        let pod = self.cluster.get(Kind::Pod, container).await?;
        let mut unreachable = self.unreachable.lock();
        Ok(match pod.as_ref().map(status::pod_state) {
            _ if pod.is_some_and(|pod| self.is_lost(&pod)) => ContainerState::Ended(Cause::NodeLost),
            Some(PodState::Unreachable) => {
                unreachable.insert(container.into());
                let wait = self.objects.settings.node_wait_seconds;
                let why = format!("the node of the pod {container} does not answer, and is given {wait} s to");
                return Err(Code::EngineUnavailable.because(why));
            }
            Some(PodState::Running) => {
                unreachable.remove(container);
                ContainerState::Running
            }
            Some(PodState::Starting) => ContainerState::Stopped(Cause::Killed),
            _ if unreachable.contains(container) => ContainerState::Ended(Cause::NodeLost),
            Some(PodState::Ended(cause)) => ContainerState::Ended(cause),
            None => ContainerState::Ended(Cause::Removed),
        })
    }

    async fn unpause(&self, _container: &str) -> Result<()> {
        Err(Code::Unsupported.because("Kubernetes does not pause pods"))
    }

    async fn kill(&self, container: &str) -> Result<()> {
        let pod = self.cluster.get(Kind::Pod, container).await?;
        // One that has died stays, as its status holds the cause. One on a lost node cannot be stopped.
        match pod.filter(|pod| status::state_of(pod, SANDBOX)["terminated"].is_null() && !self.is_lost(pod)) {
            Some(_) => self.remove_container(container).await,
            None => Ok(()),
        }
    }

    async fn remove_container(&self, container: &str) -> Result<()> {
        self.delete_and_wait(Kind::Pod, container).await
    }

    async fn fork(&self, _: RuntimeId, _: CheckpointId, _: &Layout, _: &RuntimeSpec) -> Result<Layout> {
        Err(no_checkpoints())
    }

    async fn remove(&self, owner: Owner) -> Result<()> {
        let Owner::Runtime(runtime) = owner else { return Ok(()) };
        self.forget_unreachable(runtime);
        self.hosts.lock().remove(&runtime);
        self.set_up.lock().remove(&runtime);
        for kind in KINDS {
            self.delete_labelled(kind, &self.objects.of_runtime(runtime)).await?;
        }
        Ok(())
    }

    async fn owners(&self) -> Result<Vec<Owner>> {
        let mut owners = BTreeSet::new();
        for kind in KINDS {
            owners.extend(self.runtimes_labelled(kind, &self.objects.of_instance()).await?);
        }
        Ok(owners.into_iter().collect())
    }

    async fn mark_unused(&self, owner: Owner) -> Result<()> {
        let Owner::Runtime(runtime) = owner else { return Err(no_checkpoints()) };
        self.cluster.create(Kind::Policy, &self.objects.unused_mark(runtime)).await.map(drop)
    }

    async fn mark_used(&self, owner: Owner) -> Result<()> {
        let Owner::Runtime(runtime) = owner else { return Ok(()) };
        self.cluster.delete(Kind::Policy, &objects::unused_mark_name(runtime)).await
    }

    async fn unused(&self) -> Result<Vec<Owner>> {
        self.runtimes_labelled(Kind::Policy, &self.objects.unused_marks()).await
    }

    /// None are needed: a pod cannot be paused, and its death breaks the link.
    fn alarms(&self) -> BoxStream<'static, RuntimeId> {
        Box::pin(stream::pending())
    }

    fn images(&self) -> Result<&dyn Images> {
        self.builder()?;
        Ok(self)
    }
}
