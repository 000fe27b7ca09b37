//! Replicas on one PostgreSQL database. The holder of the one lease is an ordinary server; the others forward to it.
//!
//!   standby --takes the lease--> holder --SIGTERM--> drains, lets go, exits
//!      ^                            |
//!      +------ starts afresh <------+ finds that its term is over
//!
//! A process holds at most one term, and begins it as a restarted server does. Three things keep one whose term has
//! ended unnoticed from doing harm: the database refuses its commits, a [`Fence`] holds back its calls to the engine
//! and to guests, and a guest ignores what it had already written.

mod election;
mod forward;
mod front;
mod own;
mod parcel;
mod rebirth;
mod streams;

use std::{os::fd::AsFd, sync::Arc, time::Duration};

use axum::serve::ListenerExt;
use futures::FutureExt;
use lifeboat_protocol::Code;
use lifeboat_runtime::Fence;
use lifeboat_store::{Claim, Database, DatabaseUrl, lock_directory};
use sha2::{Digest, Sha256};
use tokio::{
    net::TcpListener,
    task::JoinHandle,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

use self::{
    election::Election,
    front::{Front, Home, Route},
    own::OwnRoutes,
};
use crate::{
    app::{App, Tenure},
    cli::serve,
    config::Config,
    http,
    keys::{self, Keys},
    vault,
};

/// For letting go of the lease, and at least this for handing the last requests to the next holder.
const HANDOVER: Duration = Duration::from_millis(700);
/// For requests that arrived while the process was frozen to be read, before idle connections are closed.
const WAKING: Duration = Duration::from_millis(250);
/// Between tries of a replica that has started afresh, and must not end because the database is away.
const RECONNECT: Duration = Duration::from_secs(1);

pub async fn serve(config: Config, url: DatabaseUrl) -> anyhow::Result<()> {
    let stop = serve::stop_signal()?.map(|()| Instant::now()).shared();
    let shared_keys = [keys::shared_key()?.0, vault::shared_key()?.0];
    config.make_data_dir()?;
    let _lock = lock_directory(&config.data_dir)?;
    let inherited = rebirth::inherited_listener()?.map(TcpListener::from_std).transpose()?;
    let reborn = inherited.is_some();
    let listener = match inherited {
        Some(listener) => listener,
        None => serve::listen(&config).await?,
    };
    let (address, socket) = (serve::reachable(listener.local_addr()?), listener.as_fd().try_clone_to_owned()?);
    let database = tokio::select! {
        database = connect(&config, url, reborn) => database?,
        _ = stop.clone() => return Ok(()),
    };
    let keys = Keys::load(&config.data_dir, &database.salt)?;
    let claim = Claim {
        replica: keys::stored_secret(&config.data_dir.join("replica-id"))?,
        url: config.advertise_url.as_ref().map_or(format!("http://{address}"), |url| url.trim_end_matches('/').into()),
        keys: hex::encode(Sha256::new().chain_update(shared_keys.join("\n")).chain_update(&database.salt).finalize()),
    };
    let (length, patience) = (Duration::from_secs_f64(config.lease_seconds), config.store.patience());
    let election = Election { database, claim, length, patience };
    if reborn {
        tracing::info!("this replica has started afresh");
    } else {
        election.check_keys(&election.database.lease().await?)?;
        serve::greet(&config, &keys.source, address);
    }
    let front = Front::new(OwnRoutes::new(election.database.instance.clone(), keys), patience + length);
    let closing = CancellationToken::new();
    let service = http::edge::Edge::new(&config).around(front.service());
    let server = axum::serve(listener.tap_io(|connection| drop(connection.set_nodelay(true))), service);
    let server = tokio::spawn(server.with_graceful_shutdown(closing.clone().cancelled_owned()).into_future());

    let drain = Duration::from_secs_f64(config.drain_seconds);
    tokio::select! {
        won = election.stand_by(&front) => lead(config, &election, &front, won?, stop.clone().map(drop).shared()).await?,
        _ = stop.clone() => {}
    }
    front.leaving.cancel();
    let stopped_at = stop.clone().now_or_never();
    // With no copy left, a stopping replica refuses connections, and callers turn to another.
    let socket = stopped_at.is_none().then_some(socket);
    let farewell = async {
        if stopped_at.is_none() {
            tracing::warn!("this replica's term is over; it starts afresh");
            sleep(WAKING).await;
        }
        closing.cancel();
        see_callers_off(&front, server, stopped_at.unwrap_or_else(Instant::now) + drain).await;
    };
    tokio::select! {
        () = farewell => {}
        Err(error) = election.stand_by(&front) => return Err(error),
    }
    match socket.filter(|_| stop.now_or_never().is_none()) {
        Some(socket) => Err(rebirth::start_afresh(socket)),
        None => Ok(()),
    }
}

async fn connect(config: &Config, url: DatabaseUrl, reborn: bool) -> anyhow::Result<Database> {
    loop {
        match Database::connect(url.clone(), config.store.patience()).await {
            Err(error) if reborn => tracing::warn!(%error, "waiting for the database"),
            database => return Ok(database?),
        }
        sleep(RECONNECT).await;
    }
}

/// Serves until `stop` and the drain after it, or until the term is found to be over.
async fn lead(
    config: Config,
    election: &Election,
    front: &Front,
    (term, fence): (u64, Fence),
    stop: impl Future<Output = ()> + Clone,
) -> anyhow::Result<()> {
    tracing::info!(term, "this replica holds the lease");
    front.direct(term, Route::Opening);
    let open = async {
        let store = election.database.open(term, fence.over.clone()).await?;
        App::open_on(config, store, Some(Tenure { term, fence: fence.clone() })).await
    };
    let serving = async {
        let app = tokio::select! {
            app = open => app?,
            () = stop.clone() => return Ok(()),
        };
        let (routes, requests) = (http::service(app.clone()), Default::default());
        let home = Arc::new(Home { app: app.clone(), routes, fence: fence.clone(), requests });
        front.direct(term, Route::Here(home.clone()));
        tokio::spawn(serve::warn_of_a_missing_engine(app.clone()));
        let stop = stop.map(|()| {
            front.leaving.cancel();
            front.direct(term, Route::Nowhere);
            home.requests.close();
        });
        serve::work_until(app, stop, home.requests.wait()).await;
        anyhow::Ok(())
    };
    let served = tokio::select! {
        biased;
        () = fence.over.cancelled() => Ok(()),
        () = election.hold(term, &fence) => Ok(()),
        served = serving => served,
    };
    let lost = fence.over.is_cancelled();
    front.direct(term, Route::Nowhere);
    fence.over.cancel();
    if !matches!(timeout(HANDOVER, election.database.release_lease(term)).await, Ok(Ok(()))) {
        tracing::warn!("could not let go of the lease; another replica takes it when it expires");
    }
    served.or_else(|error| match error.downcast_ref::<lifeboat_protocol::Error>() {
        Some(error) if lost && error.code == Code::StoreFailed => Ok(()),
        _ => Err(error),
    })
}

async fn see_callers_off(front: &Front, mut server: JoinHandle<std::io::Result<()>>, deadline: Instant) {
    if timeout_at(deadline.max(Instant::now() + HANDOVER), &mut server).await.is_err() {
        front.halted.cancel();
        let _ = timeout(serve::FAREWELL, server).await;
    }
}
