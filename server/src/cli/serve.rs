//! `lifeboat serve`: listen until a signal, then drain. Containers are left running, for the next server to adopt.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use axum::serve::ListenerExt;
use futures::FutureExt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use crate::{
    app::App,
    cluster,
    config::{Config, EngineKind},
    housekeeping, http,
    keys::Source,
};

/// For the last answers to reach callers who were sent away.
pub const FAREWELL: Duration = Duration::from_millis(500);
const HEALTH_WAIT: Duration = Duration::from_secs(3);
/// No more, since the local engine's commands inherit it, and some programs close every possible descriptor.
const DESCRIPTORS: u64 = 65_536;

pub async fn serve(config: Config) -> anyhow::Result<()> {
    allow_more_descriptors();
    if let Some(url) = config.database_url.clone() {
        return cluster::serve(config, url).await;
    }
    let stop = stop_signal()?;
    let listener = listen(&config).await?;
    let app = App::open(config).await?;
    greet(&app.config, &app.keys.source, reachable(listener.local_addr()?));
    tokio::spawn(warn_of_a_missing_engine(app.clone()));
    run(app, listener, stop).await
}

/// Each runtime and each subscriber takes one, and most shells start a program with 1,024.
fn allow_more_descriptors() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(DESCRIPTORS).min(DESCRIPTORS);
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}

pub async fn address(config: &Config) -> anyhow::Result<SocketAddr> {
    let context = || format!("host: `{}` is no address of this machine", config.host);
    tokio::net::lookup_host((config.host.as_str(), config.port))
        .await
        .with_context(context)?
        .next()
        .with_context(context)
}

pub async fn listen(config: &Config) -> anyhow::Result<TcpListener> {
    let address = address(config).await?;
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
    let url = format!("http://{}/health", reachable(address(config).await?));
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(HEALTH_WAIT).build()?;
    let health: serde_json::Value = client.get(url).send().await?.error_for_status()?.json().await?;
    anyhow::ensure!(health["instance"].is_string(), "what answers there is not Lifeboat");
    Ok(())
}

pub fn stop_signal() -> anyhow::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

pub async fn run(app: Arc<App>, listener: TcpListener, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    let server = axum::serve(listener, http::service(app.clone()));
    let server = tokio::spawn(server.with_graceful_shutdown(app.draining.clone().cancelled_owned()).into_future());
    work_until(app, stop, server.map(drop)).await;
    Ok(())
}

/// Does the background work until `stop`, then drains. `answered` ends once no request is left.
pub async fn work_until(app: Arc<App>, stop: impl Future<Output = ()>, answered: impl Future<Output = ()>) {
    let mut answered = std::pin::pin!(answered);
    let housekeeping = tokio::spawn(housekeeping::run(app.clone()));
    let shared = app.clone();
    app.work.spawn(async move { shared.runtimes.keep_pool(shared.config.pool.size, &shared.draining).await });
    stop.await;
    tracing::info!("stopping; containers are left running");
    housekeeping.abort();
    app.draining.cancel();
    app.work.close();
    let drained = async {
        app.work.wait().await;
        (&mut answered).await;
    };
    if timeout(Duration::from_secs_f64(app.config.drain_seconds), drained).await.is_err() {
        app.halted.cancel();
        let _ = timeout(FAREWELL, answered).await;
    }
}

pub fn greet(config: &Config, source: &Source, address: SocketAddr) {
    let mut text = format!(
        "Lifeboat is listening on http://{address}\nThe console is at http://{address}/console, and the API is described at http://{address}/docs\n"
    );
    text += &match source {
        Source::Variable(_) => format!("Its key is the value of {source}.\n"),
        Source::File(_) => format!("Its key is in {source}\n"),
    };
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

pub async fn warn_of_a_missing_engine(app: Arc<App>) {
    if let Err(error) = app.runtimes.engine().version().await {
        tracing::warn!(
            "{error}. No runtime can start until it answers; `--engine local` needs none, and isolates nothing"
        );
    }
}
