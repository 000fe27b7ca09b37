//! Makes, starts, stops and connects to a runtime's container.

use std::{io, sync::Arc, time::Duration};

use bollard::{
    container::{AttachContainerResults, LogOutput},
    exec::{StartExecOptions, StartExecResults},
    models::{ContainerCreateBody, ExecConfig, HealthConfig, HostConfig, HostConfigLogConfig, Mount},
    query_parameters::{AttachContainerOptions, CreateContainerOptions, RemoveContainerOptions},
};
use futures::{TryStreamExt, future::ready};
use lifeboat_protocol::{
    Code, Result,
    message::{BRIDGE_READY, SIDE_DOOR},
    state::Network,
};
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep};
use tokio_util::io::StreamReader;

use super::{
    Core,
    client::{Answer, STEP, within},
    names::{self, Labels},
    volumes::{GUEST_DIR, STATE_DIR},
};
use crate::engine::{Connection, ContainerState, Created, Order};

/// Room for a parallel build and its threads, and far below a host's limit, so that a fork bomb stays inside.
const DEFAULT_PIDS: u64 = 2048;
/// How often to ask while the engine finishes a kill or a removal.
const ENDING_POLL: Duration = Duration::from_millis(15);

impl Core {
    pub(super) async fn create(self: &Arc<Self>, order: Order<'_>) -> Result<Created> {
        self.check_limits(order.spec).await?;
        let (guest, (mut mounts, workspace_lost), cpus) = tokio::try_join!(
            self.guest_mount(order.runtime, order.image),
            self.runtime_mounts(&order),
            self.cpus_for(order.spec.cpus)
        )?;
        mounts.push(guest);
        let body = settings(&order, self.names.labels(order.runtime), mounts, cpus);
        let name = names::container(order.runtime);
        let mut made = self.create_container(Some(&name), body.clone()).await;
        let deadline = Instant::now() + STEP;
        while made.as_ref().is_err_and(|error| error.code == Code::Conflict) && Instant::now() < deadline {
            self.remove_leftover(&name).await?;
            made = self.create_container(Some(&name), body.clone()).await;
        }
        let container = made?;
        if !order.first {
            let (core, runtime) = (self.clone(), order.runtime);
            // Deleting a large image takes seconds. Should it fail, the image goes with the runtime.
            tokio::spawn(async move { core.remove_discarded(runtime).await });
        }
        self.mark_fresh(&container);
        Ok(Created { container, workspace_lost })
    }

    pub(super) async fn create_container(&self, name: Option<&str>, body: ContainerCreateBody) -> Result<String> {
        let options = CreateContainerOptions { name: name.map(Into::into), ..Default::default() };
        match self.client.api().await?.bulk.create_container(Some(options), body).await.to("create a container") {
            Err(error) if error.code == Code::NotFound => Err(Code::ImageUnavailable.because(error)),
            other => other.map(|made| made.id),
        }
    }

    async fn remove_leftover(&self, name: &str) -> Result<()> {
        let api = self.client.api().await?;
        let Some(leftover) = api.quick.inspect_container(name, None).await.found("inspect a container")? else {
            // A name stays reserved for a moment after its container has gone, and before it appears.
            sleep(ENDING_POLL).await;
            return Ok(());
        };
        let labels = leftover.config.and_then(|config| config.labels).unwrap_or_default();
        if labels.get(names::INSTANCE) != Some(&self.names.instance) {
            return Err(
                Code::EngineRefused.because(format!("the name {name} is taken by a container that is not ours"))
            );
        }
        self.remove_container(leftover.id.as_deref().unwrap_or(name)).await
    }

    /// Returns once the container is gone. Named volumes stay.
    pub(super) async fn remove_container(&self, container: &str) -> Result<()> {
        let api = self.client.api().await?;
        let deadline = Instant::now() + STEP;
        loop {
            let options = RemoveContainerOptions { force: true, v: true, link: false };
            match api.bulk.remove_container(container, Some(options)).await.found("remove a container") {
                Err(error) if error.code == Code::Conflict && Instant::now() < deadline => sleep(ENDING_POLL).await,
                other => return other.map(drop),
            }
        }
    }

    pub(super) async fn start(&self, container: &str) -> Result<()> {
        let api = self.client.api().await?;
        let start = || async { api.quick.start_container(container, None).await.to("start the container") };
        match self.patiently(container, start).await {
            Err(error) if matches!(error.code, Code::Conflict | Code::EngineRefused) => {
                match self.state(container).await? {
                    ContainerState::Gone | ContainerState::Ended(_) => Err(Code::NotFound.because(error)),
                    ContainerState::Running | ContainerState::Paused => Ok(()),
                    ContainerState::Stopped { .. } => {
                        // One cause is a guest volume that was removed, and that Docker made again empty.
                        *self.guest_installed.lock().await = false;
                        Err(Code::EngineRefused.because(error))
                    }
                }
            }
            other => other.inspect(|()| self.mark_fresh(container)),
        }
    }

    pub(super) async fn attach(&self, container: &str) -> Result<Connection> {
        let api = self.client.api().await?;
        // Docker lets a client attach to a stopped container, and keeps it waiting. An inspection after the attach
        // could block behind the unread stream.
        let state = self.state(container).await?;
        if state != ContainerState::Running {
            let code = if state == ContainerState::Gone { Code::NotFound } else { Code::Conflict };
            return Err(code.because(format!("cannot attach to a container that is not running ({state:?})")));
        }
        let options = AttachContainerOptions { stream: true, stdin: true, stdout: true, ..Default::default() };
        let attach = || async {
            api.quick.attach_container(container, Some(options.clone())).await.to("attach to the container")
        };
        self.patiently(container, attach).await.map(connection)
    }

    /// All attach streams of a container share its standard streams, and one that is not read ends up blocking the
    /// others. A bridge to the guest's socket takes the guest off them.
    ///
    /// `None` if nobody else can be attached, or if no bridge starts, as at the limit of processes.
    pub(super) async fn bridge(&self, container: &str) -> Option<Connection> {
        if self.is_fresh(container) {
            return None;
        }
        let command = vec![format!("{GUEST_DIR}/guest"), "bridge".into(), format!("{STATE_DIR}/{SIDE_DOOR}")];
        let mut connection = self.exec(container, command).await.ok()?;
        let first = tokio::time::timeout(STEP, connection.reader.read_u8()).await.ok()?.ok()?;
        (first == BRIDGE_READY).then_some(connection)
    }

    pub(super) async fn attach_fallback(&self, container: &str) -> Result<Connection> {
        self.exec(container, [guest_command(), vec!["--fallback".into()]].concat()).await
    }

    async fn exec(&self, container: &str, command: Vec<String>) -> Result<Connection> {
        let api = self.client.api().await?;
        let config = ExecConfig {
            cmd: Some(command),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            ..Default::default()
        };
        let step = "start a second guest";
        let create = || async { api.quick.create_exec(container, config.clone()).await.to(step) };
        let exec = self.patiently(container, create).await?;
        match api.quick.start_exec(&exec.id, Some(StartExecOptions::default())).await.to(step)? {
            StartExecResults::Attached { output, input } => Ok(connection(AttachContainerResults { output, input })),
            StartExecResults::Detached => Err(Code::Internal.because("Docker started the second guest detached")),
        }
    }

    pub(super) async fn unpause(&self, container: &str) -> Result<()> {
        match self.client.api().await?.quick.unpause_container(container).await.to("unpause the container") {
            // Somebody else was quicker.
            Err(_) if self.state(container).await? == ContainerState::Running => Ok(()),
            other => other,
        }
    }

    pub(super) async fn kill(&self, container: &str) -> Result<()> {
        let api = self.client.api().await?;
        let running_since = || async {
            let found = api.quick.inspect_container(container, None).await.found("inspect the container")?;
            let state = found.and_then(|found| found.state).filter(|state| state.running == Some(true));
            Result::<_>::Ok(state.map(|state| state.started_at))
        };
        let Some(since) = running_since().await? else { return Ok(()) };
        let killed = api.quick.kill_container(container, None).await.to("kill the container");
        // Not Docker's `wait`, which would wait for the next death if somebody has started the container again.
        within(STEP, "stop the container", async {
            while running_since().await?.as_ref() == Some(&since) {
                killed.clone()?;
                sleep(ENDING_POLL).await;
            }
            Ok(())
        })
        .await
    }
}

fn guest_command() -> Vec<String> {
    vec![format!("{GUEST_DIR}/guest"), "serve".into(), "--state".into(), STATE_DIR.into()]
}

/// Has no `env`: anybody who can inspect the container, or gets an image of it, would read it.
fn settings(order: &Order<'_>, ours: Labels, mounts: Vec<Mount>, cpus: Option<f64>) -> ContainerCreateBody {
    let spec = order.spec;
    let memory = spec.memory_mb.map(|mb| i64::try_from(mb.saturating_mul(1 << 20)).unwrap_or(i64::MAX));
    let needs_tmp = spec.read_only && !order.layout.kept_paths.iter().any(|path| path == "/tmp");
    ContainerCreateBody {
        image: Some(order.image.into()),
        // An entrypoint also cancels the image's command.
        entrypoint: Some(guest_command()),
        user: Some("0:0".into()),
        working_dir: Some("/".into()),
        // The same in each of the runtime's containers. The end of a UUID is its random part.
        hostname: order.runtime.to_string().rsplit('-').next().map(Into::into),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        stop_signal: Some("SIGTERM".into()),
        open_stdin: Some(true),
        // Stdin stays open when the server detaches.
        stdin_once: Some(false),
        labels: Some(spec.labels.clone().into_iter().chain(ours).collect()),
        host_config: Some(HostConfig {
            mounts: Some(mounts),
            init: Some(false),
            // Any other driver would record the protocol, secrets included.
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            security_opt: Some(vec!["no-new-privileges".into()]),
            memory,
            memory_swap: memory,
            nano_cpus: cpus.map(|cpus| (cpus * 1e9).round() as i64),
            pids_limit: spec.pids.unwrap_or(DEFAULT_PIDS).try_into().ok(),
            network_mode: (spec.network == Network::None).then(|| "none".into()),
            runtime: spec.runtime_class.clone(),
            readonly_rootfs: Some(spec.read_only),
            tmpfs: needs_tmp.then(|| [("/tmp".into(), "rw,exec,mode=1777".into())].into()),
            ..Default::default()
        }),
        ..Default::default()
    }
}

fn connection(attached: AttachContainerResults) -> Connection {
    let stdout = attached.output.map_err(io::Error::other).try_filter_map(|chunk| {
        ready(Ok(match chunk {
            LogOutput::StdOut { message } => Some(message),
            LogOutput::StdErr { .. } | LogOutput::StdIn { .. } | LogOutput::Console { .. } => None,
        }))
    });
    Connection { reader: Box::pin(StreamReader::new(stdout)), writer: attached.input }
}
