//! Waits for pods to start and to go, and connects to them.

use std::time::Duration;

use lifeboat_protocol::{Code, Result, message::BRIDGE_READY};
use lifeboat_runtime::engine::{Connection, ContainerState, Engine};
use serde_json::Value;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    time::{Instant, sleep, timeout},
};

use crate::{
    Kubernetes,
    client::{Kind, text},
    exec::Process,
    objects::{self, GUEST, SANDBOX, SETUP, SOCKET},
    status,
};

/// For a deleted object to go, which for a pod takes its node's word.
const DELETION_WAIT: Duration = Duration::from_secs(60);
/// A pod's status follows its container's death by a second or so, and by more on a busy node.
const STATUS_LAG: Duration = Duration::from_secs(15);
/// Kubernetes marks the pods of a silent node after 50 s or so. Until then one must not be taken for hung.
pub const NODE_MARKING: Duration = Duration::from_secs(75);
/// A volume or a pod's network may fail a few times and then work.
const SETUP_WAIT: Duration = Duration::from_secs(60);
/// For a few megabytes through the API server.
const DELIVERY_WAIT: Duration = Duration::from_secs(120);

/// What the cluster autoscaler and Karpenter say of a pod for which they are adding a node.
const SCALING_UP: [&str; 2] = ["TriggeredScaleUp", "Nominated"];

/// Stores `$1` bytes of stdin as the program `$0`, whole or not at all.
const RECEIVE_GUEST: &str = r#"{ head -c "$1" >"$0.part" && [ $(wc -c <"$0.part") -eq "$1" ] &&
    chmod 755 "$0.part" && mv "$0.part" "$0"; } 2>&1 && echo received"#;
/// An image's `sh` can say anything.
const ERROR_TEXT_BYTES: u64 = 1024;

/// Asks often at first, and ever less as the wait goes on.
pub async fn pause(since: Instant) {
    sleep((since.elapsed() / 20).clamp(Duration::from_millis(100), Duration::from_secs(2))).await;
}

impl Kubernetes {
    /// Sees a new pod through to the point at which it is `ready`, or says why it will not get there.
    pub(crate) async fn wait_for_start(&self, name: &str, ready: fn(&Value) -> bool) -> Result<Value> {
        let settings = &self.objects.settings;
        let since = Instant::now();
        let mut has_guest = settings.guest_image.is_some();
        let mut delivery_fault = None;
        let mut held_up = false;
        loop {
            let pod = self.cluster.get(Kind::Pod, name).await?;
            let pod = pod.filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
            let pod = pod.ok_or_else(|| {
                Code::RuntimeDisconnected.because(format!("the pod {name} was deleted as it started"))
            })?;
            if ready(&pod) {
                return Ok(pod);
            }
            held_up = status::is_held_up(&pod, held_up);
            if let Some(error) = status::failure(&pod).filter(|_| !held_up) {
                return Err(error);
            }
            if !has_guest && status::state_of(&pod, SETUP)["running"].is_object() {
                // The container may end, with the guest in place, before the delivery has been confirmed.
                let fault = self.deliver_guest(name).await.err();
                has_guest = fault.is_none();
                let failing_since = *delivery_fault.get_or_insert_with(Instant::now);
                if let Some(error) = fault.filter(|_| failing_since.elapsed() > STATUS_LAG) {
                    return Err(error);
                }
            }
            self.check_start_time(name, &pod, since.elapsed()).await?;
            pause(since).await;
        }
    }

    async fn check_start_time(&self, name: &str, pod: &Value, waited: Duration) -> Result<()> {
        let settings = &self.objects.settings;
        if let Some(reason) = status::unschedulable(pod) {
            return self.check_wait_for_node(name, pod, &reason, waited).await;
        }
        let too_late = waited.as_secs_f64() > settings.start_seconds;
        if waited < SETUP_WAIT && !too_late {
            return Ok(());
        }
        // What goes wrong before there is a container is told only in events.
        let warning = self.cluster.events(name).await?.into_iter().rfind(|event| event["type"] == "Warning");
        let has_no_sandbox =
            |event: &Value| event["reason"] == "FailedCreatePodSandBox" && pod["status"]["podIP"].is_null();
        if too_late || warning.as_ref().is_some_and(has_no_sandbox) {
            let why = warning.as_ref().map_or_else(|| "see `[kubernetes] start_seconds`".into(), status::reason_text);
            return Err(Code::EngineRefused.because(format!("the pod did not start in {} s; {why}", waited.as_secs())));
        }
        Ok(())
    }

    /// A lack of room is the cluster's outage, and not the runtime's fault.
    async fn check_wait_for_node(&self, name: &str, pod: &Value, reason: &str, waited: Duration) -> Result<()> {
        let settings = &self.objects.settings;
        let misplaced_claim = objects::claims_of(pod).next().filter(|_| status::blames_volumes_node(reason));
        let patience = match misplaced_claim {
            Some(_) => settings.node_wait_seconds,
            None if reason.contains("unbound") => SETUP_WAIT.as_secs_f64().max(settings.schedule_seconds),
            None => settings.schedule_seconds,
        };
        if waited.as_secs_f64() <= patience {
            return Ok(());
        }
        let is_scaling = |event: &Value| SCALING_UP.contains(&text(&event["reason"]));
        if waited.as_secs_f64() <= settings.start_seconds && self.cluster.events(name).await?.iter().any(is_scaling) {
            return Ok(());
        }
        // One that has no volume yet is on no node, so it is a shared claim that holds the pod back.
        if let Some(claim) = misplaced_claim
            && self.cluster.get(Kind::Claim, claim).await?.is_some_and(|claim| claim["spec"]["volumeName"].is_string())
        {
            self.note_unplaceable(claim);
        }
        Err(Code::EngineUnavailable.because(format!("the pod cannot be scheduled: {reason}")))
    }

    async fn deliver_guest(&self, pod: &str) -> Result<()> {
        let bytes = &self.guest.bytes;
        let mut said = Vec::new();
        let Connection { reader, mut writer } =
            self.open(pod, SETUP, &["sh", "-c", RECEIVE_GUEST, GUEST, &bytes.len().to_string()]).await?;
        let send = async {
            // If the script gives up, its own words say why.
            let _ = writer.write_all(bytes).await.and(writer.flush().await);
            std::future::pending().await
        };
        let mut reader = reader.take(ERROR_TEXT_BYTES);
        tokio::select! {
            () = send => {}
            _ = timeout(DELIVERY_WAIT, reader.read_to_end(&mut said)) => {}
        }
        match String::from_utf8_lossy(&said).trim() {
            "received" => Ok(()),
            said => Err(Code::EngineRefused.because(format!(
                "the guest could not be sent into the pod ({said}); an image without sh, sleep, head, wc, chmod and mv \
                 needs `[kubernetes] guest_image`"
            ))),
        }
    }

    /// Does not fail until the pod's status explains the failure, or has had the time to: recovery would otherwise take
    /// a dead guest for a hung one.
    pub(crate) async fn bridge(&self, pod: &str) -> Result<Connection> {
        let since = Instant::now();
        loop {
            let (error, patience) = match self.try_bridge(pod).await {
                Ok(Some(connection)) => return Ok(connection),
                Ok(None) => (Code::RuntimeDisconnected.because("the pod's node does not answer for it"), NODE_MARKING),
                Err(error) => (error, STATUS_LAG),
            };
            if self.inspect(pod).await? != ContainerState::Running {
                return Err(Code::RuntimeDisconnected.because(format!("the pod {pod} has ended")));
            }
            if since.elapsed() > patience {
                return Err(error);
            }
            pause(since).await;
        }
    }

    /// `None` if the API server did not get through to the node. It accepts an `exec` before it has tried.
    async fn try_bridge(&self, pod: &str) -> Result<Option<Connection>> {
        let Process { mut connection, ending } = self.cluster.exec(pod, SANDBOX, &[GUEST, "bridge", SOCKET]).await?;
        match timeout(STATUS_LAG, connection.reader.read_u8()).await {
            Ok(Ok(BRIDGE_READY)) => return Ok(Some(connection)),
            Err(_) => return Ok(None),
            Ok(_) => {}
        }
        match timeout(STATUS_LAG, ending).await {
            Ok(Ok(status)) if text(&status["message"]).contains("dial") => Ok(None),
            _ => Err(Code::RuntimeDisconnected.because("no guest listens in the pod")),
        }
    }

    pub(crate) async fn open(&self, pod: &str, container: &str, command: &[&str]) -> Result<Connection> {
        Ok(self.cluster.exec(pod, container, command).await?.connection)
    }

    /// Whether the command succeeded.
    pub(crate) async fn run(&self, pod: &str, container: &str, command: &[&str]) -> Result<bool> {
        let Process { mut connection, mut ending } = self.cluster.exec(pod, container, command).await?;
        let _ = io::copy(&mut connection.reader, &mut io::sink()).await;
        Ok(ending.try_recv().is_ok_and(|status| status["status"] == "Success"))
    }

    /// Deletes the objects of a kind that have these labels, and returns once they have gone.
    pub(crate) async fn delete_labelled(&self, kind: Kind, selector: &str) -> Result<()> {
        let names = self.cluster.labelled(kind, selector).await?;
        // One on a lost node must not keep the others from going.
        for metadata in names.iter().skip(1) {
            self.cluster.delete(kind, text(&metadata["name"])).await?;
        }
        for metadata in &names {
            self.delete_and_wait(kind, text(&metadata["name"])).await?;
        }
        Ok(())
    }

    /// Deletes an object, and returns once it has gone.
    pub(crate) async fn delete_and_wait(&self, kind: Kind, name: &str) -> Result<()> {
        let since = Instant::now();
        self.cluster.delete(kind, name).await?;
        while self.cluster.get(kind, name).await?.is_some() {
            if since.elapsed() > DELETION_WAIT {
                return Err(Code::EngineUnavailable.because(format!("Kubernetes has yet to finish deleting {name}")));
            }
            pause(since).await;
        }
        Ok(())
    }
}
