//! Makes, starts, stops and connects to a runtime's container.

use std::{io, time::Duration};

use bollard::{
    container::{AttachContainerResults, LogOutput},
    exec::{StartExecOptions, StartExecResults},
    models::{ContainerCreateBody, ExecConfig},
    query_parameters::{AttachContainerOptions, CreateContainerOptions, RemoveContainerOptions},
};
use futures::{TryStreamExt, future::ready};
use lifeboat_protocol::{
    Code, Result,
    message::{BRIDGE_READY, LINK_SOCKET},
    state::Network,
};
use lifeboat_runtime::engine::{Connection, ContainerPlan, ContainerState, Created};
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep};
use tokio_util::io::StreamReader;

use crate::{
    Daemon,
    client::{Answer, STEP_WAIT, within},
    names,
    settings::{self, FirstNetwork, guest_command},
    volumes::{GUEST_DIR, STATE_DIR},
};

/// How often to ask while the engine finishes a kill or a removal.
const ENDING_POLL: Duration = Duration::from_millis(15);

impl Daemon {
    pub(crate) async fn create(&self, plan: ContainerPlan<'_>) -> Result<Created> {
        self.check_limits(plan.spec).await?;
        let (guest, (mut mounts, workspace_lost), cpus) = tokio::try_join!(
            self.guest_mount(plan.runtime, plan.image),
            self.runtime_mounts(&plan),
            self.cpus_for(plan.spec.cpus)
        )?;
        mounts.push(guest);
        let network = self.first_network(&plan).await?;
        let body = settings::of_container(&plan, self.names.labels(plan.runtime), mounts, cpus, network);
        let name = self.name_for(&plan).await?;
        let mut made = self.create_container(Some(&name), body.clone()).await;
        let deadline = Instant::now() + STEP_WAIT;
        while made.as_ref().is_err_and(|error| error.code == Code::Conflict) && Instant::now() < deadline {
            if !self.remove_leftover(&name).await? {
                // A name stays reserved for a moment after its container has gone, and before it appears.
                sleep(ENDING_POLL).await;
            }
            made = self.create_container(Some(&name), body.clone()).await;
        }
        let container = made?;
        self.mark_fresh(&container);
        Ok(Created { container, workspace_lost })
    }

    async fn first_network(&self, plan: &ContainerPlan<'_>) -> Result<FirstNetwork> {
        if let Some(membership) = plan.membership
            && let Some(first) = membership.networks.first()
        {
            let (name, endpoint) = self.endpoint(membership.project, first).await?;
            return Ok(FirstNetwork { name: Some(name), endpoint: Some(endpoint) });
        }
        let name = match plan.spec.network {
            Network::Bridge => self.sandbox_network().await?.map(|network| network.name.to_owned()),
            Network::None | Network::Policy(_) => Some("none".to_owned()),
        };
        Ok(FirstNetwork { name, endpoint: None })
    }

    pub(crate) async fn create_container(&self, name: Option<&str>, body: ContainerCreateBody) -> Result<String> {
        let options = CreateContainerOptions { name: name.map(Into::into), ..Default::default() };
        match self.client.api().await?.bulk.create_container(Some(options), body).await.to("create a container") {
            Err(error) if error.code == Code::NotFound => Err(Code::ImageUnavailable.because(error)),
            other => other.map(|made| made.id),
        }
    }

    /// False if no container has this name.
    pub(crate) async fn remove_leftover(&self, name: &str) -> Result<bool> {
        let Some(leftover) = self.find_container(name).await? else { return Ok(false) };
        let labels = leftover.config.and_then(|config| config.labels).unwrap_or_default();
        if labels.get(names::INSTANCE) != Some(&self.names.instance) {
            return Err(
                Code::EngineRefused.because(format!("the name {name} is taken by a container that is not ours"))
            );
        }
        self.remove_container(leftover.id.as_deref().unwrap_or(name)).await?;
        Ok(true)
    }

    /// Returns once the container is gone. Named volumes stay.
    pub(crate) async fn remove_container(&self, container: &str) -> Result<()> {
        let api = self.client.api().await?;
        let deadline = Instant::now() + STEP_WAIT;
        loop {
            let options = RemoveContainerOptions { force: true, v: true, link: false };
            match api.bulk.remove_container(container, Some(options)).await.found("remove a container") {
                Err(error) if error.code == Code::Conflict && Instant::now() < deadline => sleep(ENDING_POLL).await,
                other => return other.map(drop),
            }
        }
    }

    pub(crate) async fn start(&self, container: &str) -> Result<()> {
        let api = self.client.api().await?;
        let start = || async { api.quick.start_container(container, None).await.to("start the container") };
        match self.retry_if_fresh(container, start).await {
            Err(error) if matches!(error.code, Code::Conflict | Code::EngineRefused) => {
                match self.state(container).await? {
                    ContainerState::Gone | ContainerState::Ended(_) => Err(Code::NotFound.because(error)),
                    ContainerState::Running | ContainerState::Paused => Ok(()),
                    ContainerState::Stopped(_) => {
                        // One cause is a guest volume that was removed, and that Docker made again empty.
                        *self.guest_installed.lock().await = false;
                        Err(Code::EngineRefused.because(error))
                    }
                }
            }
            other => other.inspect(|()| self.mark_fresh(container)),
        }
    }

    pub(crate) async fn attach(&self, container: &str) -> Result<Connection> {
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
        self.retry_if_fresh(container, attach).await.map(connection)
    }

    /// All attach streams of a container share its standard streams, and one that is not read ends up blocking the
    /// others. A bridge to the guest's socket takes the guest off them.
    ///
    /// `None` if nobody else can be attached, or if no bridge starts, as at the limit of processes.
    pub(crate) async fn bridge(&self, container: &str) -> Option<Connection> {
        if self.is_fresh(container) {
            return None;
        }
        let command = vec![format!("{GUEST_DIR}/guest"), "bridge".into(), format!("{STATE_DIR}/{LINK_SOCKET}")];
        let mut connection = self.exec(container, command).await.ok()?;
        let first = tokio::time::timeout(STEP_WAIT, connection.reader.read_u8()).await.ok()?.ok()?;
        (first == BRIDGE_READY).then_some(connection)
    }

    pub(crate) async fn attach_fallback(&self, container: &str) -> Result<Connection> {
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
        let exec = self.retry_if_fresh(container, create).await?;
        match api.quick.start_exec(&exec.id, Some(StartExecOptions::default())).await.to(step)? {
            StartExecResults::Attached { output, input } => Ok(connection(AttachContainerResults { output, input })),
            StartExecResults::Detached => Err(Code::Internal.because("Docker started the second guest detached")),
        }
    }

    pub(crate) async fn unpause(&self, container: &str) -> Result<()> {
        match self.client.api().await?.quick.unpause_container(container).await.to("unpause the container") {
            // Somebody else was quicker.
            Err(_) if self.state(container).await? == ContainerState::Running => Ok(()),
            other => other,
        }
    }

    pub(crate) async fn kill(&self, container: &str) -> Result<()> {
        let api = self.client.api().await?;
        let running_since = || async {
            let found = api.quick.inspect_container(container, None).await.found("inspect the container")?;
            let state = found.and_then(|found| found.state).filter(|state| state.running == Some(true));
            Result::<_>::Ok(state.map(|state| state.started_at))
        };
        let Some(since) = running_since().await? else { return Ok(()) };
        let killed = api.quick.kill_container(container, None).await.to("kill the container");
        // Not Docker's `wait`, which would wait for the next death if somebody has started the container again.
        within(STEP_WAIT, "stop the container", async {
            while running_since().await?.as_ref() == Some(&since) {
                killed.clone()?;
                sleep(ENDING_POLL).await;
            }
            Ok(())
        })
        .await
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
