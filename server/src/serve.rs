//! `lifeboat serve`: listen until a signal, then drain. Containers are left running, for the next server to adopt.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use futures::FutureExt;
use lifeboat_core::{Core, housekeeping, webhooks};
use lifeboat_dialects::webhooks::Translator;
use lifeboat_http::EngineKind;
use lifeboat_protocol::{Code, api::Health};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use crate::{app::Server, config::Config, config::keys::Source};

/// For the last answers to reach callers who were sent away.
pub const LAST_ANSWERS_WAIT: Duration = Duration::from_millis(500);
const ENGINE_WAIT: Duration = Duration::from_secs(1);
const HEALTH_WAIT: Duration = Duration::from_secs(3);
/// No more, since the local engine's commands inherit it, and some programs close every possible descriptor.
const DESCRIPTORS: u64 = 65_536;

pub async fn serve(config: Config) -> anyhow::Result<()> {
    let stop = stop_signal()?;
    let listener = listen(&config).await?;
    refuse_unsupported_engine(&config).await?;
    let server = Server::open(config).await?;
    greet(&server.config, &server.key_source, reachable(listener.local_addr()?));
    tokio::spawn(warn_of_a_missing_engine(server.app.core.clone()));
    run(server, listener, stop).await
}

/// Each runtime and each subscriber takes one, and most shells start a program with 1,024.
pub fn allow_more_descriptors() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(DESCRIPTORS).min(DESCRIPTORS);
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}

pub fn address(config: &Config) -> anyhow::Result<SocketAddr> {
    let context = || "host: it is no address of this machine";
    (config.host.as_str(), config.port).to_socket_addrs().with_context(context)?.next().with_context(context)
}

pub async fn listen(config: &Config) -> anyhow::Result<TcpListener> {
    let address = address(config)?;
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; try another --port or --host"))
}

/// An address that a client on this machine can connect to.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}

pub async fn health(config: &Config) -> anyhow::Result<()> {
    let url = format!("http://{}/health", reachable(address(config)?));
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(HEALTH_WAIT).build()?;
    let answer = client.get(url).send().await?.error_for_status()?;
    answer.json::<Health>().await.context("what answers there is not Lifeboat")?;
    Ok(())
}

pub fn stop_signal() -> anyhow::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

pub async fn run(server: Server, listener: TcpListener, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let draining = server.app.core.shutdown.draining.clone();
    let answering = tokio::spawn(lifeboat_http::serve(listener, server.routes(), server.config.silence(), draining));
    work_until(&server, stop, answering.map(drop)).await;
    if let Err(error) = server.app.core.close_store().await {
        tracing::warn!(%error, "the store's latest commits are still in `lifeboat.db-wal`; keep the two files together");
    }
    Ok(())
}

/// Does the background work until `stop`, then drains. `answered` ends once no request is left.
pub async fn work_until(
    Server { app, config, .. }: &Server,
    stop: impl Future<Output = ()>,
    answered: impl Future<Output = ()>,
) {
    let mut answered = std::pin::pin!(answered);
    let housekeeping = tokio::spawn(housekeeping::run(app.core.clone()));
    tokio::spawn(webhooks::run(app.core.clone(), Arc::new(Translator(app.clone()))));
    stop.await;
    tracing::info!("stopping; containers are left running");
    housekeeping.abort();
    app.core.shutdown.draining.cancel();
    app.core.shutdown.work.close();
    let drained = async {
        app.core.shutdown.work.wait().await;
        (&mut answered).await;
    };
    if timeout(Duration::from_secs_f64(config.drain_seconds), drained).await.is_err() {
        app.core.shutdown.halted.cancel();
        let _ = timeout(LAST_ANSWERS_WAIT, answered).await;
    }
}

pub fn greet(config: &Config, source: &Source, address: SocketAddr) {
    let mut text = format!(
        "Lifeboat is listening on http://{address}\nThe console is at http://{address}/console, and the API is described at http://{address}/docs\n"
    );
    text += &match source {
        Source::Variable(_) | Source::DotEnv(_) => format!("Its key is the value of {source}.\n"),
        Source::File(_) => format!("Its key is in {source}\n"),
    };
    for sentence in config.dotenv.report() {
        text += &format!("{sentence}\n");
    }
    if config.engine == EngineKind::Local {
        text += "The engine is `local`: there is no isolation. Actions run on this machine, as this user, and can read \
                 and change whatever this user can, the server's key included.\n";
    }
    text += &format!(
        "\nTry it:\n  curl -H \"Authorization: Bearer {}\" http://{address}/api/actions \
         -d '{{\"kind\": \"run\", \"command\": \"echo hello\"}}'\n",
        source.shell_expression()
    );
    // One write that may fail: a reader that took the first line and left must not end the server.
    let _ = std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes());
}

/// One that is away or slow holds nothing up, and is refused when it first answers.
pub async fn refuse_unsupported_engine(config: &Config) -> anyhow::Result<()> {
    if config.engine == EngineKind::Docker
        && let Ok(Err(error)) = timeout(ENGINE_WAIT, lifeboat_docker::check_engine()).await
        && error.code == Code::Unsupported
    {
        return Err(error.into());
    }
    Ok(())
}

pub async fn warn_of_a_missing_engine(core: Arc<Core>) {
    if let Err(error) = core.runtimes.engine().version().await {
        tracing::warn!(
            "{error}. No runtime can start until it answers; `--engine local` needs none, and isolates nothing"
        );
    }
}
