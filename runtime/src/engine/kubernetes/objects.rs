//! The objects that make up a runtime. Nothing here has its `env`: anybody who can read a pod would see it.
//!
//! A claim holds the guest's `state` and a folder under `kept` for each kept path.

use lifeboat_protocol::{RuntimeId, state::RuntimeSpec};
use serde_json::{Value, json};

use super::Settings;
use crate::engine::{Order, short_hash};

pub const RUNTIME: &str = "lifeboat.runtime";
const INSTANCE: &str = "lifeboat.instance";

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

/// Runs its arguments once the first of them exists. Not every `sleep` takes fractions.
const AWAIT_GUEST: &str = r#"trap exit TERM; until [ -x "$0" ]; do sleep 0.05 || sleep 1; done; exec "$0" "$@""#;

pub struct Objects {
    pub instance: String,
    pub settings: Settings,
}

/// Of the claim and the policy, and the start of each pod's.
pub fn name(runtime: RuntimeId) -> String {
    format!("lifeboat-{runtime}")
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

    pub fn claim(&self, runtime: RuntimeId) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": name(runtime), "labels": self.labels(runtime)},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": self.settings.storage_class,
                "resources": {"requests": {"storage": format!("{}Gi", self.settings.volume_gb)}},
            },
        })
    }

    /// Allows nothing. The link goes through the kubelet, so it needs no network.
    pub fn isolation(&self, runtime: RuntimeId) -> Value {
        json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": {"name": name(runtime), "labels": self.labels(runtime)},
            "spec": {"podSelector": {"matchLabels": self.labels(runtime)}, "policyTypes": ["Ingress", "Egress"]},
        })
    }

    pub fn sandbox(&self, pod: &str, Order { runtime, image, layout, spec, .. }: Order<'_>) -> Value {
        let (state, user) = (format!("{CLAIM_DIR}/state"), layout.user.as_deref().unwrap_or_default());
        let mut fill = [GUEST, "fill", &state, user].map(String::from).to_vec();
        let mut mounts = vec![
            json!({"name": "bin", "mountPath": BIN_DIR, "readOnly": true}),
            json!({"name": "run", "mountPath": RUN_DIR}),
            json!({"name": "claim", "mountPath": STATE_DIR, "subPath": "state"}),
        ];
        let mut volumes = vec![
            json!({"name": "run", "emptyDir": {"medium": "Memory"}}),
            json!({"name": "claim", "persistentVolumeClaim": {"claimName": name(runtime)}}),
        ];
        for path in &layout.kept_paths {
            let folder = format!("kept/{}", short_hash(path));
            fill.extend([path.clone(), format!("{CLAIM_DIR}/{folder}")]);
            mounts.push(json!({"name": "claim", "mountPath": path, "subPath": folder}));
        }
        if spec.read_only && !layout.kept_paths.iter().any(|path| path == "/tmp") {
            volumes.push(json!({"name": "tmp", "emptyDir": {"medium": "Memory"}}));
            mounts.push(json!({"name": "tmp", "mountPath": "/tmp"}));
        }
        let mut setup = as_root(self.setup(image, spec, &fill));
        push(&mut setup["volumeMounts"], json!({"name": "claim", "mountPath": CLAIM_DIR}));
        let serve = [GUEST, "serve", "--state", STATE_DIR, "--socket", SOCKET, "--exclusive"];
        let mut sandbox = as_root(self.container(SANDBOX, image, spec, &serve));
        sandbox["volumeMounts"] = mounts.into();
        sandbox["securityContext"]["readOnlyRootFilesystem"] = spec.read_only.into();
        // Root could otherwise have its own words taken for Kubernetes'.
        sandbox["terminationMessagePolicy"] = "File".into();
        self.pod(pod, runtime, spec, Some(setup), sandbox, volumes)
    }

    /// Starts as the image would, and leaves what it finds as its last words. Kubernetes shows no image's settings.
    pub fn probe(&self, pod: &str, runtime: RuntimeId, image: &str, spec: &RuntimeSpec) -> Value {
        let describe = [GUEST, "describe", "/dev/termination-log"].map(String::from);
        self.pod(pod, runtime, spec, None, self.setup(image, spec, &describe), Vec::new())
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
            "securityContext": {"allowPrivilegeEscalation": false},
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
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            // Not the runtime's own labels: a caller could join a service, or leave a policy, by choosing them.
            "metadata": {"name": pod, "labels": self.labels(runtime)},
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
                "nodeSelector": settings.node_labels(),
                "imagePullSecrets": settings.image_pull_secrets.iter().map(|name| json!({"name": name})).collect::<Value>(),
                "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
                "initContainers": settings.guest_image.iter().map(install).chain(setup).collect::<Value>(),
                "containers": [main],
                "volumes": volumes,
            },
        })
    }
}

fn as_root(mut container: Value) -> Value {
    container["workingDir"] = "/".into();
    container["securityContext"]["runAsUser"] = 0.into();
    container["securityContext"]["runAsGroup"] = 0.into();
    container
}

fn push(list: &mut Value, item: Value) {
    if let Value::Array(list) = list {
        list.push(item);
    }
}
