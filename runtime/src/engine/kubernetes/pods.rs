//! Waits for pods to start and to go, and connects to them.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use kube::api::AttachedProcess;
use lifeboat_protocol::{Code, Result, message::BRIDGE_READY};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadBuf},
    time::{Instant, sleep, timeout},
};

use super::{
    Kubernetes,
    client::{Kind, text},
    objects::{GUEST, SANDBOX, SETUP, SOCKET},
    status,
};
use crate::engine::{Connection, ContainerState, Engine};

/// For a deleted object to go, which for a pod takes its node's word.
const DEPARTURE: Duration = Duration::from_secs(60);
/// A pod's status follows its container's death by a second or so, and by more on a busy node.
const STATUS_LAG: Duration = Duration::from_secs(15);
/// A volume or a pod's network may fail a few times and then work.
const SETTLING: Duration = Duration::from_secs(60);
/// For a few megabytes through the API server.
const DELIVERY: Duration = Duration::from_secs(120);

/// Stores `$1` bytes of stdin as the program `$0`, whole or not at all.
const RECEIVE_GUEST: &str = r#"{ head -c "$1" >"$0.part" && [ $(wc -c <"$0.part") -eq "$1" ] &&
    chmod 755 "$0.part" && mv "$0.part" "$0"; } 2>&1 && echo received"#;
/// An image's `sh` can say anything.
const COMPLAINT_BYTES: u64 = 1024;

/// Asks often at first, and ever less as the wait goes on.
async fn pause(since: Instant) {
    sleep((since.elapsed() / 20).clamp(Duration::from_millis(100), Duration::from_secs(2))).await;
}

impl Kubernetes {
    /// Sees a new pod through to the point at which it is `ready`, or says why it will not get there.
    pub(super) async fn bring_up(&self, name: &str, ready: fn(&Value) -> bool) -> Result<Value> {
        let (settings, since) = (&self.objects.settings, Instant::now());
        let (mut has_guest, mut delivery_fault, mut held_up) = (settings.guest_image.is_some(), None, false);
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
            self.check_patience(name, &pod, since.elapsed()).await?;
            pause(since).await;
        }
    }

    async fn check_patience(&self, name: &str, pod: &Value, waited: Duration) -> Result<()> {
        let settings = &self.objects.settings;
        if let Some(reason) = status::unschedulable(pod) {
            let awaits_volume = reason.contains("unbound") && waited < SETTLING;
            if waited.as_secs_f64() > settings.schedule_seconds && !awaits_volume {
                return Err(Code::EngineRefused.because(format!("the pod cannot be scheduled: {reason}")));
            }
            return Ok(());
        }
        let too_late = waited.as_secs_f64() > settings.start_seconds;
        if waited < SETTLING && !too_late {
            return Ok(());
        }
        // What goes wrong before there is a container is told only in events.
        let warning = self.cluster.last_warning(name).await?;
        let has_no_sandbox =
            |event: &Value| event["reason"] == "FailedCreatePodSandBox" && pod["status"]["podIP"].is_null();
        if too_late || warning.as_ref().is_some_and(has_no_sandbox) {
            let why = warning.as_ref().map_or_else(|| "see `[kubernetes] start_seconds`".into(), status::words);
            return Err(Code::EngineRefused.because(format!("the pod did not start in {} s; {why}", waited.as_secs())));
        }
        Ok(())
    }

    async fn deliver_guest(&self, pod: &str) -> Result<()> {
        let (bytes, mut said) = (&self.guest.bytes, Vec::new());
        let Connection { reader, mut writer } =
            self.open(pod, SETUP, &["sh", "-c", RECEIVE_GUEST, GUEST, &bytes.len().to_string()]).await?;
        let send = async {
            // If the script gives up, its own words say why.
            let _ = writer.write_all(bytes).await;
            std::future::pending().await
        };
        let mut reader = reader.take(COMPLAINT_BYTES);
        tokio::select! {
            () = send => {}
            _ = timeout(DELIVERY, reader.read_to_end(&mut said)) => {}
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
    pub(super) async fn bridge(&self, pod: &str) -> Result<Connection> {
        let since = Instant::now();
        loop {
            let attempt = async {
                let mut connection = self.open(pod, SANDBOX, &[GUEST, "bridge", SOCKET]).await?;
                match timeout(STATUS_LAG, connection.reader.read_u8()).await {
                    Ok(Ok(BRIDGE_READY)) => Ok(connection),
                    _ => Err(Code::RuntimeDisconnected.because("no guest listens in the pod")),
                }
            };
            let error = match attempt.await {
                Ok(connection) => return Ok(connection),
                Err(error) => error,
            };
            if self.inspect(pod).await? != ContainerState::Running {
                return Err(Code::RuntimeDisconnected.because(format!("the pod {pod} has ended")));
            }
            if since.elapsed() > STATUS_LAG {
                return Err(error);
            }
            pause(since).await;
        }
    }

    pub(super) async fn open(&self, pod: &str, container: &str, command: &[&str]) -> Result<Connection> {
        let mut process = self.cluster.exec(pod, container, command).await?;
        let streams = process.stdin().zip(process.stdout());
        let (stdin, stdout) = streams.ok_or_else(|| Code::Internal.because("an exec has no streams"))?;
        Ok(Connection { reader: Box::pin(Output { stdout, _process: process }), writer: Box::pin(stdin) })
    }

    /// Deletes the objects of a kind that have these labels, and returns once they have gone.
    pub(super) async fn clear(&self, kind: Kind, selector: &str) -> Result<()> {
        let names = self.cluster.labelled(kind, selector).await?;
        for metadata in &names {
            self.dismiss(kind, text(&metadata["name"])).await?;
        }
        Ok(())
    }

    /// Deletes an object, and returns once it has gone.
    pub(super) async fn dismiss(&self, kind: Kind, name: &str) -> Result<()> {
        let since = Instant::now();
        self.cluster.delete(kind, name).await?;
        while self.cluster.get(kind, name).await?.is_some() {
            if since.elapsed() > DEPARTURE {
                return Err(Code::EngineUnavailable.because(format!("Kubernetes has yet to finish deleting {name}")));
            }
            pause(since).await;
        }
        Ok(())
    }
}

/// A process's output, which keeps the connection to it open.
struct Output<R> {
    stdout: R,
    _process: AttachedProcess,
}

impl<R: AsyncRead + Unpin> AsyncRead for Output<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<std::io::Result<()>> {
        Pin::new(&mut self.stdout).poll_read(cx, buffer)
    }
}
