//! A project's pods: which may reach which, what they call each other, and the volumes that they share.
//!
//! A network is a label, and a policy that lets the pods with that label talk. A Service would need its ports listed and
//! the cluster's DNS, which a closed pod must not reach. So each pod's hosts file names the others instead.
//!
//! Shared volumes are on the keeper's claim, and all pods that mount it stay on one node.

use std::{collections::BTreeMap, time::Duration};

use lifeboat_protocol::{Code, Result, RuntimeId, state::Network};
use lifeboat_runtime::engine::{ContainerPlan, Membership, Purpose, short_hash};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use crate::{
    Kubernetes,
    client::{Kind, text},
    objects::{self, GUEST, Objects, RUNTIME, SANDBOX, kept_folder, push},
    pods::{NODE_MARKING, pause},
    status::{self, PodState},
};

const PROJECT: &str = "lifeboat.project";
/// On the keeper's pod, and on those that mount its claim.
pub const KEEPER: &str = "lifeboat.keeper";
/// Stands for that claim. The scheduler still counts a pod on a lost node, so pods on a later claim have another value.
const SHARED_CLAIM: &str = "lifeboat.shared-claim";
/// An annotation: the pod's names on each of its networks.
const NAMES: &str = "lifeboat.names";
const SHARED_VOLUME: &str = "shared";
/// Where the init container has the keeper's claim.
const SHARED_DIR: &str = "/.lifeboat/shared";
/// For a process to start in a pod, and write one file.
const WRITE_WAIT: Duration = Duration::from_secs(15);

type Names = BTreeMap<String, Vec<String>>;

fn network_labels(membership: &Membership) -> impl Iterator<Item = String> {
    let label = |network| format!("lifeboat.network.{}", short_hash(format!("{}/{network}", membership.project)));
    membership.networks.iter().map(move |attachment| label(&attachment.network))
}

impl Objects {
    /// Adds to the runtime's own policy, which lets nothing in. `None` if it is on no network of a project.
    pub fn project_policy(&self, plan: &ContainerPlan<'_>) -> Option<Value> {
        let membership = plan.membership.filter(|membership| !membership.networks.is_empty())?;
        let peers: Value =
            network_labels(membership).map(|it| json!({"podSelector": {"matchLabels": {it: "true"}}})).collect();
        let mut policy = self.isolation(plan.runtime, &plan.spec.network);
        policy["metadata"]["name"] = format!("{}-project", objects::name(plan.runtime)).into();
        policy["spec"]["ingress"] = json!([{"from": peers}]);
        if plan.spec.network != Network::Bridge {
            policy["spec"]["egress"] = json!([{"to": peers}]);
        }
        Some(policy)
    }
}

/// The guest's commands that fill shared volumes from the image, to go before its others.
pub fn seeding(plan: &ContainerPlan<'_>) -> Vec<String> {
    let shared = plan.membership.iter().flat_map(|membership| &membership.shared);
    let seeded = shared.filter(|mount| mount.is_filled_from_image && plan.purpose == Purpose::First);
    seeded
        .flat_map(|it| ["seed".into(), it.path.clone(), format!("{SHARED_DIR}/{}", kept_folder(&it.source))])
        .collect()
}

pub fn join_networks(pod: &mut Value, membership: &Membership) {
    if membership.networks.is_empty() {
        return;
    }
    let metadata = &mut pod["metadata"];
    metadata["labels"][PROJECT] = membership.project.to_string().into();
    for label in network_labels(membership) {
        metadata["labels"][label] = "true".into();
    }
    let names: Names = membership.networks.iter().map(|it| (it.network.clone(), it.names.clone())).collect();
    metadata["annotations"][NAMES] = json!(names).to_string().into();
}

/// For the keeper's own pod too, which mounts nothing more.
pub fn share_claim(pod: &mut Value, membership: &Membership, keeper: RuntimeId, claim: &str) {
    let together = json!({SHARED_CLAIM: short_hash(claim)});
    pod["metadata"]["labels"][KEEPER] = keeper.to_string().into();
    pod["metadata"]["labels"][SHARED_CLAIM] = together[SHARED_CLAIM].clone();
    let pod = &mut pod["spec"];
    pod["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
        json!([{"labelSelector": {"matchLabels": together}, "topologyKey": "kubernetes.io/hostname"}]);
    if membership.shared.is_empty() {
        return;
    }
    push(&mut pod["volumes"], json!({"name": SHARED_VOLUME, "persistentVolumeClaim": {"claimName": claim}}));
    if let Some(setup) = pod["initContainers"].as_array_mut().and_then(|containers| containers.last_mut()) {
        push(&mut setup["volumeMounts"], json!({"name": SHARED_VOLUME, "mountPath": SHARED_DIR}));
    }
    for it in &membership.shared {
        let mount = json!({
            "name": SHARED_VOLUME, "mountPath": it.path, "subPath": kept_folder(&it.source), "readOnly": it.read_only,
        });
        push(&mut pod["containers"][0]["volumeMounts"], mount);
    }
}

fn names_of(pod: &Value) -> Names {
    serde_json::from_str(text(&pod["metadata"]["annotations"][NAMES])).unwrap_or_default()
}

fn is_running(pod: &Value) -> bool {
    status::pod_state(pod) == PodState::Running
}

/// A line for each running pod that shares a network with this one.
fn host_lines(own: &Value, pods: &[Value]) -> Vec<String> {
    let networks = names_of(own);
    let line = |pod: &Value| {
        let shared = names_of(pod).into_iter().filter(|(network, _)| networks.contains_key(network));
        let names: Vec<_> = shared.flat_map(|(_, names)| names).collect();
        let address = pod["status"]["podIP"].as_str().filter(|_| !names.is_empty())?;
        Some(format!("{address}\t{}", names.join(" ")))
    };
    pods.iter().filter(|pod| is_running(pod)).filter_map(line).collect()
}

impl Kubernetes {
    async fn project_pods(&self, member: &Value) -> Result<Vec<Value>> {
        let Some(project) = member["metadata"]["labels"][PROJECT].as_str() else { return Ok(Vec::new()) };
        self.cluster.whole(Kind::Pod, &format!("{},{PROJECT}={project}", self.objects.of_instance())).await
    }

    /// Gives the address of a pod that has just started to the rest of its project. One that is out of reach meanwhile
    /// gets it with its next link.
    pub(crate) async fn announce(&self, pod: &Value) -> Result<()> {
        let since = Instant::now();
        let tell = async |member: &Value| {
            while let Err(error) = self.refresh_hosts(member).await {
                if since.elapsed() > NODE_MARKING {
                    tracing::warn!(%error, "a service has not been given another's new address");
                    break;
                }
                pause(since).await;
            }
        };
        futures::future::join_all(self.project_pods(pod).await?.iter().map(tell)).await;
        Ok(())
    }

    /// Brings a pod's hosts file up to date, if it is a project's and is running.
    pub(crate) async fn refresh_hosts(&self, pod: &Value) -> Result<()> {
        let labels = &pod["metadata"]["labels"];
        let Some(runtime) = text(&labels[RUNTIME]).parse().ok().filter(|_| labels[PROJECT].is_string()) else {
            return Ok(());
        };
        let name = text(&pod["metadata"]["name"]);
        let written = self.hosts.lock().entry(runtime).or_default().clone();
        // Held from the list to the write, so that no older list is written last.
        let mut written = written.lock().await;
        let pods = self.project_pods(pod).await?;
        let Some(own) = pods.iter().find(|it| it["metadata"]["name"] == name && is_running(it)) else { return Ok(()) };
        let wanted = (name.to_owned(), host_lines(own, &pods));
        if written.as_ref() != Some(&wanted) {
            *written = None;
            let command: Vec<_> = [GUEST, "hosts"].into_iter().chain(wanted.1.iter().map(String::as_str)).collect();
            let failed = || Code::RuntimeDisconnected.because(format!("the hosts file of {name} could not be written"));
            let succeeded = timeout(WRITE_WAIT, self.run(name, SANDBOX, &command)).await.map_err(|_| failed())??;
            *written = Some(succeeded.then_some(wanted).ok_or_else(failed)?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_told_of_the_running_pods_on_its_own_networks_alone() {
        let pod = |address: &str, state: &str, names: Value| {
            let containers = json!([{"name": SANDBOX, "state": {state: {}}}]);
            json!({"metadata": {"annotations": {NAMES: names.to_string()}},
                   "status": {"podIP": address, "containerStatuses": containers}})
        };
        let pods = [
            pod("10.0.0.1", "running", json!({"front": ["main"]})),
            pod("10.0.0.2", "running", json!({"front": ["store", "shop"], "back": ["client"]})),
            pod("10.0.0.3", "running", json!({"back": ["db"]})),
            pod("10.0.0.4", "terminated", json!({"front": ["shop"]})),
        ];
        assert_eq!(host_lines(&pods[0], &pods), ["10.0.0.1\tmain", "10.0.0.2\tstore shop"]);
    }
}
