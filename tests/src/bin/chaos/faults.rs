//! The servers under test, and how each fault is done to them.

use std::time::Duration;

use anyhow::{bail, ensure};
use lifeboat_tests::{
    Api, EngineProxy, Replicas, Result, TestServer,
    docker::{Sweeper, docker},
    eventually, json,
    kubernetes::{self, kubectl},
    list, output, text,
};
use reqwest::Method;
use tokio::{
    sync::{Mutex, RwLock},
    time::sleep,
};

use crate::{
    labelled, nodes,
    plan::{ContainerFault, Fault, ServerFault},
    rewinds,
    stream::Stream,
};

/// Longer than a recovery takes, and than the server's pause between looks for the engine.
const ENGINE_OUTAGE: Duration = Duration::from_millis(1500);
/// For a restored server's first sweep of the engine.
const SWEEP: Duration = Duration::from_secs(1);
const FLOOD_BYTES: usize = 50 << 20;
const FLOOD_LINE: &str = "0123456789012345678901234567890123456789";

enum Servers {
    One(Box<TestServer>),
    Two(Box<Replicas>),
}

pub struct System {
    pub apis: Vec<Api>,
    pub instance: String,
    servers: Mutex<Servers>,
    /// Only on Docker.
    proxy: Mutex<Option<EngineProxy>>,
    /// Held by a restore, and by the faults whose conversations, runtimes or steps it would bring back or take away.
    store: Mutex<()>,
    /// Written while a node is cut off. A pod that was deleted by force meanwhile would rightly wait for that node.
    nodes: RwLock<()>,
}

impl Servers {
    fn all(&self) -> Vec<&TestServer> {
        match self {
            Self::One(server) => vec![server],
            Self::Two(replicas) => vec![&replicas.holder, &replicas.standby],
        }
    }

    async fn inflict(&mut self, fault: ServerFault) -> Result<()> {
        let replicas = match self {
            Self::One(server) => return server.restart().await,
            Self::Two(replicas) => replicas,
        };
        replicas.settle().await?;
        match fault {
            ServerFault::KillServer => replicas.holder.kill().await?,
            ServerFault::FreezeServer => replicas.freeze_holder().await?,
            ServerFault::StopServer => ensure!(replicas.holder.terminate().await?.success(), "the holder ended badly"),
            ServerFault::KillStandby => return replicas.standby.restart().await,
            ServerFault::RestartDatabase => {
                return replicas.postgres.stop().await.and(replicas.postgres.resume().await);
            }
            ServerFault::CrashDatabase => return replicas.postgres.crash().await.and(replicas.postgres.resume().await),
        }
        replicas.takeover().await?;
        if fault == ServerFault::FreezeServer { replicas.thaw().await } else { replicas.standby.restart().await }
    }
}

impl System {
    pub async fn start(replicas: bool) -> Result<Self> {
        let proxy = if kubernetes::selected() { None } else { Some(EngineProxy::start().await?) };
        let settings = match &proxy {
            Some(proxy) => TestServer::docker().env("DOCKER_HOST", proxy.host()),
            None => kubernetes::add_second_node(TestServer::builder().engine("kubernetes")).await?,
        };
        let settings = settings.env("LIFEBOAT_HISTORY_MAX_GB", rewinds::MAX_GB);
        let servers = match replicas {
            true => Servers::Two(Replicas::start(settings.env("LIFEBOAT_LEASE_SECONDS", 3)).await?.into()),
            false => Servers::One(settings.start().await?.into()),
        };
        Ok(Self {
            apis: servers.all().iter().map(|server| server.api.clone()).collect(),
            instance: servers.all()[0].instance.clone(),
            servers: Mutex::new(servers),
            proxy: Mutex::new(proxy),
            store: Mutex::default(),
            nodes: RwLock::default(),
        })
    }

    /// All that the servers have printed.
    pub async fn output(&self) -> String {
        self.servers.lock().await.all().iter().map(|server| server.output()).collect()
    }

    pub async fn inflict(&self, fault: Fault, target: &Stream, streams: &[Stream]) -> Result<()> {
        match fault {
            Fault::Container(fault) => {
                let _nodes = self.nodes.read().await;
                hit_container(fault, &target.sandbox.runtime_id).await
            }
            Fault::CutNode => {
                let _alone = (self.store.lock().await, self.nodes.write().await);
                nodes::cut_off(target, streams).await
            }
            Fault::Server(fault) => self.servers.lock().await.inflict(fault).await,
            Fault::CutEngine => self.cut_engine().await,
            Fault::Flood => self.flood(target).await,
            Fault::Wipe => self.wipe(target).await,
            Fault::Rewind => self.rewind(target).await,
            Fault::RestoreBackup => self.restore_backup(streams).await,
        }
    }

    async fn cut_engine(&self) -> Result<()> {
        let Some(proxy) = &mut *self.proxy.lock().await else { bail!("only Docker can be cut off") };
        proxy.cut().await;
        sleep(ENGINE_OUTAGE).await;
        proxy.restore()
    }

    /// The engine is cut off meanwhile, or recovery would take the volumes before they could be removed.
    async fn wipe(&self, target: &Stream) -> Result<()> {
        let _store = self.store.lock().await;
        let first_unsaved = target.first_unsaved_line().await?;
        let Some(proxy) = &mut *self.proxy.lock().await else { bail!("only Docker is wiped") };
        proxy.cut().await;
        let label = format!("lifeboat.runtime={}", target.sandbox.runtime_id);
        eventually("the runtime is wiped", async || {
            let sweeper = Sweeper { label: label.clone() };
            tokio::task::spawn_blocking(move || drop(sweeper)).await?;
            Ok(labelled(&label).await?.is_empty())
        })
        .await?;
        target.wiped.borrow_mut().push(first_unsaved..=target.position());
        proxy.restore()?;
        // A backup from before the runtime is told of its loss would rightly know nothing of it.
        target.first_unsaved_line().await.map(drop)
    }

    async fn rewind(&self, client: &Stream) -> Result<()> {
        let _store = self.store.lock().await;
        rewinds::outgrow_and_rewind(client).await
    }

    /// Fails unless every step of the history can be read.
    pub async fn verify_history(&self) -> Result<()> {
        let Servers::One(server) = &*self.servers.lock().await else { return Ok(()) };
        output(&mut server.command(&["doctor"])).await.map(drop)
    }

    /// In a conversation of its own, which takes the output out of the store with it.
    async fn flood(&self, target: &Stream) -> Result<()> {
        let _store = self.store.lock().await;
        let key = uuid::Uuid::new_v4().to_string();
        let join = json!({"runtime_id": target.sandbox.runtime_id});
        let joined = target.resend(&key, |api| api.request(Method::POST, "/api/conversations").json(&join)).await?;
        let path = format!("/api/conversations/{}", text(&joined.ok()?, "id"));
        let script = format!("yes {FLOOD_LINE} | head -c {FLOOD_BYTES}");
        let action = json!({"kind": "exec", "argv": ["sh", "-c", script], "max_output_bytes": FLOOD_BYTES});
        let send = |api: Api| api.request(Method::POST, &format!("{path}/actions")).json(&action);
        let mut outcome = target.resend(&key, send).await?.ok()?;
        let printed = outcome["stdout"].take();
        let printed = printed.as_str().unwrap_or_default();
        outcome["output"].take();
        // The runtime's previous fault may still have been under way.
        if outcome["status"] != "interrupted" {
            ensure!(outcome["status"] == "completed" && outcome["exit_code"] == 0, "the flood ended with {outcome}");
            let is_whole = printed.len() == FLOOD_BYTES && printed.lines().all(|line| FLOOD_LINE.starts_with(line));
            ensure!(is_whole || outcome["truncated"] == true, "{} bytes came back, with {outcome}", printed.len());
        }
        let deleted = target.resend(&key, |api| api.request(Method::DELETE, &path)).await?;
        ensure!(matches!(deleted.status, 200..300 | 404), "the flood's conversation stays: {}", deleted.text());
        Ok(())
    }

    async fn restore_backup(&self, streams: &[Stream]) -> Result<()> {
        let _store = self.store.lock().await;
        let Servers::One(server) = &mut *self.servers.lock().await else { bail!("only SQLite is backed up") };
        let backed_up_at: Vec<_> = streams.iter().map(Stream::position).collect();
        let backup = server.back_up().await?;
        let engine = self.proxy.lock().await;
        let newer = server.runtime(json!({})).await?;
        drop(engine);
        let label = format!("lifeboat.runtime={}", newer.id);
        let before = labelled(&label).await?;
        server.restore(&backup).await?;
        for (stream, first) in streams.iter().zip(backed_up_at) {
            stream.rolled_back.borrow_mut().push(first..=stream.position());
        }
        sleep(SWEEP).await;
        let after = labelled(&label).await?;
        ensure!(
            after.len() == before.len(),
            "a runtime that is newer than the backup had {before:?}, and has {after:?}"
        );
        let _engine = self.proxy.lock().await;
        output(&mut server.command(&["prune", &newer.id])).await.map(drop)
    }
}

/// A fault counts only once it has met a running container.
async fn hit_container(fault: ContainerFault, runtime: &str) -> Result<()> {
    let label = format!("lifeboat.runtime={runtime}");
    eventually(&format!("runtime {runtime} has a container for {fault:?}"), async || {
        if kubernetes::selected() { hit_on_kubernetes(fault, &label).await } else { hit_on_docker(fault, &label).await }
    })
    .await
}

async fn hit_on_docker(fault: ContainerFault, label: &str) -> Result<bool> {
    let command: &[&str] = match fault {
        ContainerFault::Kill => &["kill"],
        ContainerFault::Pause => &["pause"],
        ContainerFault::Remove | ContainerFault::RemoveByForce => &["rm", "--force"],
    };
    let running =
        docker(&["ps", "--quiet", "--filter", &format!("label={label}"), "--filter", "status=running"]).await?;
    let Some(container) = running.lines().next() else { return Ok(false) };
    docker(&[command, &[container]].concat()).await.map(|_| true)
}

async fn hit_on_kubernetes(fault: ContainerFault, label: &str) -> Result<bool> {
    let pods = kubernetes::get(&["pods", "--selector", label, "--field-selector=status.phase=Running"]).await?;
    let Some(pod) = list(&pods, "items").iter().find(|pod| pod["metadata"]["deletionTimestamp"].is_null()) else {
        return Ok(false);
    };
    let how = match fault {
        ContainerFault::Kill => return kubernetes::signal_container(pod, "KILL").await.map(|()| true),
        ContainerFault::Pause => bail!("a pod cannot be paused"),
        ContainerFault::RemoveByForce => "--force",
        ContainerFault::Remove => "--wait=false",
    };
    kubectl(&["delete", "pod", text(&pod["metadata"], "name"), how]).await.map(|_| true)
}
