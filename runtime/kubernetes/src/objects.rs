//! The objects that make up a runtime. Nothing here has its `env`: anybody who can read a pod would see it.
//!
//! A claim holds the guest's `state`, a copy of the guest in `bin`, and a folder under `kept` for each kept path.

use lifeboat_protocol::{
    RuntimeId,
    state::{Network, RuntimeSpec},
};
use lifeboat_runtime::engine::{ContainerPlan, Purpose, short_hash};
use serde_json::{Value, json};

use crate::{Settings, claims::Volume, client::items, options, projects, settings::pairs};

pub const RUNTIME: &str = "lifeboat.runtime";
const INSTANCE: &str = "lifeboat.instance";
const UNUSED: &str = "lifeboat.unused";
const OPEN: &str = "lifeboat.open";
/// For a policy of the operator's, which must not open a closed sandbox.
const NETWORK: &str = "lifeboat.network";

pub const SANDBOX: &str = "sandbox";
/// The init container that receives the guest and fills the claim.
pub const SETUP: &str = "setup";

const BIN_DIR: &str = "/.lifeboat/bin";
pub const GUEST: &str = "/.lifeboat/bin/guest";
pub const STATE_DIR: &str = "/.lifeboat/state";
/// In memory, so that a full claim cannot keep the guest from listening.
const RUN_DIR: &str = "/.lifeboat/run";
pub const SOCKET: &str = "/.lifeboat/run/guest.sock";
const CLAIM_DIR: &str = "/.lifeboat/claim";
/// What a container writes here is in its status once it has ended.
const REPORT: &str = "/dev/termination-log";

/// Runs its arguments once the first of them exists. Not every `sleep` takes fractions.
const AWAIT_GUEST: &str = r#"trap exit TERM; until [ -x "$0" ]; do sleep 0.05 || sleep 1; done; exec "$0" "$@""#;

pub struct Objects {
    pub instance: String,
    pub settings: Settings,
}

/// Of the first claim and the policy, and the start of each pod's.
pub fn name(runtime: RuntimeId) -> String {
    format!("lifeboat-{runtime}")
}

/// Its own comes first, and then the one that its project shares.
pub fn claims_of(pod: &Value) -> impl Iterator<Item = &str> {
    items(&pod["spec"]["volumes"]).iter().filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
}

/// Where a kept path is on its claim.
pub fn kept_folder(path: &str) -> String {
    format!("kept/{}", short_hash(path))
}

pub fn unused_mark_name(runtime: RuntimeId) -> String {
    format!("{}-unused", name(runtime))
}

impl Objects {
    pub fn of_instance(&self) -> String {
        format!("{INSTANCE}={}", self.instance)
    }

    pub fn of_runtime(&self, runtime: RuntimeId) -> String {
        format!("{},{RUNTIME}={runtime}", self.of_instance())
    }

    fn labels(&self, runtime: RuntimeId) -> Value {
        json!({INSTANCE: self.instance, RUNTIME: runtime})
    }

    pub fn claim(&self, runtime: RuntimeId, name: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": name, "labels": self.labels(runtime)},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": self.settings.storage_class,
                "resources": {"requests": {"storage": format!("{}Gi", self.settings.volume_gb)}},
            },
        })
    }

    /// Lets nothing in, and with no network nothing out. The link goes through the kubelet, so it needs neither.
    pub fn isolation(&self, runtime: RuntimeId, network: &Network) -> Value {
        let closed = match network {
            Network::Bridge => json!(["Ingress"]),
            Network::None | Network::Policy(_) => json!(["Ingress", "Egress"]),
        };
        json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": {"name": name(runtime), "labels": self.labels(runtime)},
            "spec": {"podSelector": {"matchLabels": self.labels(runtime)}, "policyTypes": closed},
        })
    }

    /// A second policy that changes nothing. Of the kinds that the server's role may make, it alone costs nothing.
    pub fn unused_mark(&self, runtime: RuntimeId) -> Value {
        let mut mark = self.isolation(runtime, &Network::Bridge);
        mark["metadata"]["name"] = unused_mark_name(runtime).into();
        mark["metadata"]["labels"][UNUSED] = "true".into();
        mark
    }

    pub fn unused_marks(&self) -> String {
        format!("{},{UNUSED}", self.of_instance())
    }

    pub fn sandbox(&self, name: &str, volume: &Volume, plan: ContainerPlan<'_>) -> Value {
        let ContainerPlan { runtime, image, layout, spec, purpose, membership } = plan;
        let is_closed = spec.network != Network::Bridge && purpose != Purpose::Bare;
        // Each init container adds a second or more to a start.
        let needs_setup = !volume.is_set_up || is_closed;
        let state_folder = if purpose == Purpose::Bare { "bare-state" } else { "state" };
        let mut mounts = vec![
            match needs_setup {
                true => json!({"name": "bin", "mountPath": BIN_DIR, "readOnly": true}),
                false => json!({"name": "claim", "mountPath": BIN_DIR, "subPath": "bin", "readOnly": true}),
            },
            json!({"name": "run", "mountPath": RUN_DIR}),
            json!({"name": "claim", "mountPath": STATE_DIR, "subPath": state_folder}),
        ];
        let kept = |path: &String| json!({"name": "claim", "mountPath": path, "subPath": kept_folder(path)});
        mounts.extend(layout.kept_paths.iter().map(kept));
        let volumes = vec![
            json!({"name": "run", "emptyDir": {"medium": "Memory"}}),
            match &volume.claim {
                Some(name) => json!({"name": "claim", "persistentVolumeClaim": {"claimName": name}}),
                None => json!({"name": "claim", "emptyDir": {"sizeLimit": format!("{}Gi", self.settings.volume_gb)}}),
            },
        ];
        let serve = [GUEST, "serve", "--state", STATE_DIR, "--socket", SOCKET, "--exclusive"];
        let mut sandbox = as_root(self.container(SANDBOX, image, spec, &serve));
        sandbox["volumeMounts"] = mounts.into();
        sandbox["securityContext"]["readOnlyRootFilesystem"] = spec.read_only.into();
        // Root could otherwise have its own words taken for Kubernetes'.
        sandbox["terminationMessagePolicy"] = "File".into();

        let mut command = vec![GUEST.to_owned()];
        command.extend(is_closed.then(|| "isolated".into()));
        command.extend(projects::seeding(&plan));
        if volume.claim.is_some() && !is_closed && purpose != Purpose::Bare {
            command.extend(["keep".into(), format!("{CLAIM_DIR}/bin"), REPORT.into()]);
        }
        command.extend(["fill".into(), format!("{CLAIM_DIR}/{state_folder}"), layout.user.clone().unwrap_or_default()]);
        command
            .extend(layout.kept_paths.iter().flat_map(|it| [it.clone(), format!("{CLAIM_DIR}/{}", kept_folder(it))]));
        let mut setup = as_root(self.setup(image, spec, &command));
        push(&mut setup["volumeMounts"], json!({"name": "claim", "mountPath": CLAIM_DIR}));

        let mut pod = self.pod(name, runtime, spec, Some(setup), sandbox, volumes);
        if !needs_setup {
            pod["spec"]["initContainers"] = Value::Null;
        }
        options::apply(&mut pod, &plan);
        if let Some(membership) = membership {
            projects::join_networks(&mut pod, membership);
            if let Some((keeper, claim)) = &volume.shared {
                projects::share_claim(&mut pod, membership, *keeper, claim);
            }
        }
        pod
    }

    /// Starts as the image would, and leaves what it finds in its termination log. Kubernetes shows no image's settings.
    pub fn probe(&self, pod: &str, runtime: RuntimeId, image: &str, spec: &RuntimeSpec) -> Value {
        let describe = [GUEST, "describe", REPORT].map(String::from);
        self.pod(pod, runtime, spec, None, self.setup(image, spec, &describe), Vec::new())
    }

    /// A policy that lets one pod out, and that pod, which succeeds once it reaches the API server. It has neither the
    /// runtime's files nor its `env`.
    pub fn open_probe(&self, name: &str, runtime: RuntimeId, image: &str, spec: &RuntimeSpec) -> (Value, Value) {
        let image = self.settings.guest_image.as_deref().unwrap_or(image);
        let setup = self.setup(image, spec, &[GUEST, "open"].map(String::from));
        let mut pod = self.pod(name, runtime, spec, None, setup, Vec::new());
        pod["metadata"]["labels"][OPEN] = "true".into();
        let mut policy = self.isolation(runtime, &Network::None);
        policy["metadata"]["name"] = name.into();
        policy["spec"]["podSelector"]["matchLabels"] = pod["metadata"]["labels"].clone();
        policy["spec"]["egress"] = json!([{}]);
        (policy, pod)
    }

    /// Runs a command of the guest's, which it first waits to be sent unless an image brings it.
    fn setup(&self, image: &str, spec: &RuntimeSpec, command: &[String]) -> Value {
        let waiting = if self.settings.guest_image.is_some() { &[][..] } else { &["sh", "-c", AWAIT_GUEST] };
        let command: Vec<_> = waiting.iter().copied().chain(command.iter().map(String::as_str)).collect();
        self.container(SETUP, image, spec, &command)
    }

    fn container(&self, name: &str, image: &str, spec: &RuntimeSpec, command: &[&str]) -> Value {
        let memory = spec.memory_mb.map(|mb| ("memory", format!("{mb}Mi")));
        let cpu = spec.cpus.map(|cpus| ("cpu", format!("{:.0}m", cpus * 1000.0)));
        json!({
            "name": name,
            "image": image,
            "imagePullPolicy": self.settings.pull_policy(),
            // Kubernetes expands `$(NAME)` and `$$` in a command.
            "command": command.iter().map(|word| word.replace('$', "$$")).collect::<Value>(),
            "resources": {"limits": memory.into_iter().chain(cpu).collect::<Value>()},
            "securityContext": {"allowPrivilegeEscalation": spec.allows_sudo()},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [{"name": "bin", "mountPath": BIN_DIR}],
        })
    }

    fn pod(
        &self,
        pod: &str,
        runtime: RuntimeId,
        spec: &RuntimeSpec,
        setup: Option<Value>,
        main: Value,
        mut volumes: Vec<Value>,
    ) -> Value {
        let settings = &self.settings;
        let install = |image: &String| self.container("guest", image, spec, &["lifeboat", "guest", GUEST]);
        volumes.push(json!({"name": "bin", "emptyDir": {}}));
        // Not the runtime's own labels: a caller could join a service, or leave a policy, by choosing them.
        let mut labels = self.labels(runtime);
        labels[NETWORK] = if spec.network == Network::Bridge { "open" } else { "closed" }.into();
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": pod, "labels": labels, "annotations": pairs(&settings.annotations)},
            "spec": {
                // A container that the kubelet started again would have lost its files with nobody told.
                "restartPolicy": "Never",
                // The guest ends at once on SIGTERM, so only a hung one uses this up.
                "terminationGracePeriodSeconds": 2,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                // The end of a UUID is its random part.
                "hostname": runtime.to_string().rsplit('-').next(),
                "runtimeClassName": spec.runtime_class.as_ref().or(settings.runtime_class.as_ref()),
                "nodeSelector": pairs(&settings.node_selector),
                "tolerations": settings.tolerations.iter().map(|taint| toleration(taint)).collect::<Value>(),
                "priorityClassName": settings.priority_class,
                "imagePullSecrets": settings.image_pull_secrets.iter().map(|name| json!({"name": name})).collect::<Value>(),
                "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
                "initContainers": settings.guest_image.iter().map(install).chain(setup).collect::<Value>(),
                "containers": [main],
                "volumes": volumes,
            },
        })
    }
}

/// Of a taint as `kubectl taint` takes it, `key=value:Effect`, in which the value and the effect may be left out.
fn toleration(taint: &str) -> Value {
    let (pair, effect) = taint.trim().split_once(':').unwrap_or((taint.trim(), ""));
    match pair.split_once('=') {
        Some((key, value)) => json!({"key": key, "operator": "Equal", "value": value, "effect": effect}),
        None => json!({"key": pair, "operator": "Exists", "effect": effect}),
    }
}

fn as_root(mut container: Value) -> Value {
    container["workingDir"] = "/".into();
    container["securityContext"]["runAsUser"] = 0.into();
    container["securityContext"]["runAsGroup"] = 0.into();
    container
}

pub fn push(list: &mut Value, item: Value) {
    if let Value::Array(list) = list {
        list.push(item);
    }
}
