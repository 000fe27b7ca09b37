//! Sandboxes as pods: one at a time for each runtime, on a claim that outlives them.
//!
//! A pod is never started twice, and its files outside the claim end with it. No pod is made while the API still has
//! another of the same runtime. One that somebody deleted by force may still run, so its guest also locks the claim.

mod client;
mod objects;
mod pods;
mod settings;
mod status;
mod tls;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use lifeboat_protocol::{
    CheckpointId, Code, Error, Result, RuntimeId,
    observation::Cause,
    state::{Network, RuntimeSpec},
};
use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::Instant};

pub use self::settings::Settings;
use self::{
    client::{Cluster, Kind, text},
    objects::{GUEST, Objects, SANDBOX, SETUP, STATE_DIR},
    status::Fate,
};
use super::{
    Connection, ContainerState, Created, Engine, Layout, Options, Order, Owner, guest::Guest, layout::ImageSettings,
};

/// How long what a probe found out is believed: a tag can come to mean another image.
const IMAGE_MEMORY: Duration = Duration::from_secs(300);
/// In the order in which they can be removed: a pod must not outlast its policy.
const KINDS: [Kind; 3] = [Kind::Pod, Kind::Claim, Kind::Policy];

/// An image by its most exact name, and its settings.
type Image = (String, ImageSettings);
type Probe = Arc<OnceCell<Image>>;

pub struct Kubernetes {
    cluster: Cluster,
    objects: Objects,
    guest: Guest,
    probes: Mutex<HashMap<String, (Instant, Probe)>>,
    /// Pods that were last seen on a node that does not answer. Once they have gone, nothing else says why.
    stranded: Mutex<BTreeSet<String>>,
}

impl Kubernetes {
    /// Uses the cluster that `KUBECONFIG` names, or the one that the server runs in. It need not be up yet.
    pub fn new(options: Options, settings: Settings) -> Result<Self> {
        Ok(Self {
            cluster: Cluster::new(settings.namespace.clone()),
            guest: Guest::load(options.guest_binary.as_deref())?,
            objects: Objects { instance: options.instance, settings },
            probes: Default::default(),
            stranded: Default::default(),
        })
    }

    /// Callers who want the same image share a probe.
    async fn image(&self, runtime: RuntimeId, image: &str, spec: &RuntimeSpec) -> Result<Image> {
        let probe = {
            let mut probes = self.probes.lock();
            let remembers = self.objects.settings.pull_policy() != Some("Always");
            probes.retain(|_, (since, _)| remembers && since.elapsed() < IMAGE_MEMORY);
            probes.entry(image.into()).or_insert_with(|| (Instant::now(), Probe::default())).1.clone()
        };
        probe.get_or_try_init(|| self.probe(runtime, image, spec)).await.cloned()
    }

    /// The pod is left for `create` to remove.
    async fn probe(&self, runtime: RuntimeId, image: &str, spec: &RuntimeSpec) -> Result<Image> {
        let name = format!("{}-probe", objects::name(runtime));
        self.isolate(runtime, spec).await?;
        self.cluster.create(Kind::Pod, &self.objects.probe(&name, runtime, image, spec)).await?;
        let pod = self.bring_up(&name, |pod| status::state_of(pod, SETUP)["terminated"]["exitCode"] == 0).await?;
        let found = serde_json::from_str(text(&status::state_of(&pod, SETUP)["terminated"]["message"]));
        let unreadable =
            |fault| Code::EngineRefused.because(format!("the settings of {image} are unreadable: {fault}"));
        Ok((status::pinned_image(&pod, image), found.map_err(unreadable)?))
    }

    async fn isolate(&self, runtime: RuntimeId, spec: &RuntimeSpec) -> Result<()> {
        if spec.network == Network::None {
            self.cluster.create(Kind::Policy, &self.objects.isolation(runtime)).await?;
        }
        Ok(())
    }

    /// True if the claim had to be made.
    async fn ensure_claim(&self, runtime: RuntimeId) -> Result<bool> {
        let name = objects::name(runtime);
        match self.cluster.get(Kind::Claim, &name).await? {
            Some(claim) if claim["metadata"]["deletionTimestamp"].is_null() => return Ok(false),
            // Somebody deleted it, and only the old pod kept it.
            Some(_) => self.dismiss(Kind::Claim, &name).await?,
            None => {}
        }
        self.cluster.create(Kind::Claim, &self.objects.claim(runtime)).await
    }

    fn forget_stranded(&self, runtime: RuntimeId) {
        let name = objects::name(runtime);
        self.stranded.lock().retain(|pod| !pod.starts_with(&name));
    }
}

fn new_pod_name(runtime: RuntimeId) -> String {
    format!("{}-{:08x}", objects::name(runtime), rand::random::<u32>())
}

fn refuse_pids(spec: &RuntimeSpec) -> Result<()> {
    let why = "pids: Kubernetes has no such limit for one pod; set the kubelet's `podPidsLimit`";
    spec.pids.map_or(Ok(()), |_| Err(Code::Unsupported.because(why)))
}

fn no_checkpoints() -> Error {
    Code::Unsupported.because("the kubernetes engine has no checkpoints, as it cannot commit a container")
}

#[async_trait]
impl Engine for Kubernetes {
    fn name(&self) -> &'static str {
        "kubernetes"
    }

    fn keeps_containers(&self) -> bool {
        false
    }

    async fn version(&self) -> Result<String> {
        self.cluster.version().await
    }

    async fn prepare(&self, runtime: RuntimeId, image: &str, spec: &RuntimeSpec) -> Result<Layout> {
        refuse_pids(spec)?;
        // Refuses a senseless path before any pod is made.
        Layout::plan(image.into(), ImageSettings::default(), spec)?;
        let (image, settings) = self.image(runtime, image, spec).await?;
        // The guest gives away the paths that the image lacks as it fills the claim.
        Ok(Layout { new_paths: Vec::new(), ..Layout::plan(image, settings, spec)? })
    }

    async fn vet(&self, order: Order<'_>) -> Result<()> {
        refuse_pids(order.spec)?;
        self.cluster.rehearse(Kind::Pod, &self.objects.sandbox(&new_pod_name(order.runtime), order)).await
    }

    async fn create(&self, order: Order<'_>) -> Result<Created> {
        self.clear(Kind::Pod, &self.objects.of_runtime(order.runtime)).await?;
        let workspace_lost = self.ensure_claim(order.runtime).await? && !order.first;
        self.isolate(order.runtime, order.spec).await?;
        let container = new_pod_name(order.runtime);
        self.cluster.create(Kind::Pod, &self.objects.sandbox(&container, order)).await?;
        self.forget_stranded(order.runtime);
        Ok(Created { container, workspace_lost })
    }

    async fn start(&self, container: &str) -> Result<()> {
        self.bring_up(container, |pod| status::fate(pod) == Fate::Running).await.map(drop)
    }

    async fn attach(&self, container: &str) -> Result<Connection> {
        self.bridge(container).await
    }

    async fn attach_fallback(&self, container: &str) -> Result<Connection> {
        self.open(container, SANDBOX, &[GUEST, "serve", "--state", STATE_DIR, "--fallback"]).await
    }

    async fn inspect(&self, container: &str) -> Result<ContainerState> {
        let fate = self.cluster.get(Kind::Pod, container).await?.as_ref().map(status::fate);
        let mut stranded = self.stranded.lock();
        Ok(match fate {
            Some(Fate::Stranded) => {
                stranded.insert(container.into());
                return Err(Code::EngineUnavailable.because(format!(
                    "the node of the pod {container} does not answer; the pod is replaced once Kubernetes knows that it \
                     has stopped"
                )));
            }
            Some(Fate::Running) => {
                stranded.remove(container);
                ContainerState::Running
            }
            Some(Fate::Starting) => ContainerState::Stopped { oom: false },
            _ if stranded.contains(container) => ContainerState::Ended(Cause::NodeLost),
            Some(Fate::Ended(cause)) => ContainerState::Ended(cause),
            None => ContainerState::Ended(Cause::Removed),
        })
    }

    async fn unpause(&self, _container: &str) -> Result<()> {
        Err(Code::Unsupported.because("Kubernetes does not pause pods"))
    }

    async fn kill(&self, container: &str) -> Result<()> {
        let pod = self.cluster.get(Kind::Pod, container).await?;
        // One that has died stays, as its status holds the cause.
        match pod.filter(|pod| status::state_of(pod, SANDBOX)["terminated"].is_null()) {
            Some(_) => self.remove_container(container).await,
            None => Ok(()),
        }
    }

    async fn remove_container(&self, container: &str) -> Result<()> {
        self.dismiss(Kind::Pod, container).await
    }

    async fn commit(&self, _runtime: RuntimeId, _container: &str) -> Result<String> {
        Err(no_checkpoints())
    }

    async fn discard(&self, _image: &str) -> Result<()> {
        Err(no_checkpoints())
    }

    async fn checkpoint(&self, _: CheckpointId, _: RuntimeId, _: &str, _: &Layout) -> Result<Layout> {
        Err(no_checkpoints())
    }

    async fn fork(&self, _: RuntimeId, _: CheckpointId, _: &Layout, _: &RuntimeSpec) -> Result<Layout> {
        Err(no_checkpoints())
    }

    async fn remove(&self, owner: Owner) -> Result<()> {
        let Owner::Runtime(runtime) = owner else { return Ok(()) };
        self.forget_stranded(runtime);
        for kind in KINDS {
            self.clear(kind, &self.objects.of_runtime(runtime)).await?;
        }
        Ok(())
    }

    async fn owners(&self) -> Result<Vec<Owner>> {
        let mut owners = BTreeSet::new();
        for kind in KINDS {
            let found = self.cluster.labelled(kind, &self.objects.of_instance()).await?;
            let runtimes = found.iter().filter_map(|metadata| text(&metadata["labels"][objects::RUNTIME]).parse().ok());
            owners.extend(runtimes.map(Owner::Runtime));
        }
        Ok(owners.into_iter().collect())
    }

    /// None are needed: a pod cannot be paused, and its death breaks the link.
    fn alarms(&self) -> BoxStream<'static, RuntimeId> {
        Box::pin(stream::pending())
    }
}
