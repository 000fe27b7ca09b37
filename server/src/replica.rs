//! `lifeboat serve` on PostgreSQL: a replica from its start to its end. `lifeboat_cluster` describes its states.

use std::{os::fd::AsFd, sync::Arc, time::Duration};

use futures::FutureExt;
use lifeboat_cluster::{Destination, Election, Front, LocalServer, StandbyProbes, reexec};
use lifeboat_http::{client_rules::ClientRules, keys::Keys};
use lifeboat_protocol::Code;
use lifeboat_runtime::Fence;
use lifeboat_store::{Database, DatabaseUrl, Replica, lock_directory};
use sha2::{Digest, Sha256};
use tokio::{
    net::TcpListener,
    task::JoinHandle,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

use crate::{
    app::{self, Server, Term},
    config::Config,
    config::keys,
    serve,
};

/// For letting go of the lease, and at least this for handing the last requests to the next holder.
const HANDOVER: Duration = Duration::from_millis(700);
/// For requests that arrived while the process was frozen to be read, before idle connections are closed.
const READ_AFTER_FREEZE: Duration = Duration::from_millis(250);
/// Between tries of a replica that has started afresh, and must not end because the database is away.
const RECONNECT: Duration = Duration::from_secs(1);

pub async fn serve(config: Config, url: DatabaseUrl) -> anyhow::Result<()> {
    let stop = serve::stop_signal()?.map(|()| Instant::now()).shared();
    let shared_keys = [keys::shared_key(&config)?.0, keys::shared_secret_key(&config)?.0];
    config.make_data_dir()?;
    let _lock = lock_directory(&config.data_dir)?;
    serve::refuse_unsupported_engine(&config).await?;
    let inherited = reexec::inherited_listener()?.map(TcpListener::from_std).transpose()?;
    let restarted = inherited.is_some();
    let listener = match inherited {
        Some(listener) => listener,
        None => serve::listen(&config).await?,
    };
    let address = serve::reachable(listener.local_addr()?);
    let socket = listener.as_fd().try_clone_to_owned()?;
    let database = tokio::select! {
        database = connect(&config, url, restarted) => database?,
        _ = stop.clone() => return Ok(()),
    };
    let (key, key_source) = keys::server_key(&config)?;
    let keys = Keys::new(&key, &database.salt);
    let url = config.advertise_url.as_ref().map_or(format!("http://{address}"), |url| url.trim_end_matches('/').into());
    let candidate = Replica {
        // With its address, so that a server on a copy of the data directory does not pass for this one.
        name: format!("{} {url}", keys::stored_secret(&config.data_dir.join("replica-id"))?),
        url,
        keys: hex::encode(Sha256::new().chain_update(shared_keys.join("\n")).chain_update(&database.salt).finalize()),
    };
    let length = Duration::from_secs_f64(config.lease_seconds);
    let patience = config.store.patience();
    let election = Election { database, candidate, length, patience };
    if restarted {
        tracing::info!("this replica has started afresh");
    } else {
        election.check_keys(&election.database.lease().await?)?;
        serve::greet(&config, &key_source, address);
    }
    let probes = StandbyProbes::new(election.database.instance.clone(), keys);
    let front = Front::new(probes, app::routes(&config).table(), patience + length, config.silence());
    let closing = CancellationToken::new();
    let service = ClientRules::new(&config.browser, config.public_url.as_deref())
        .around(lifeboat_cluster::service(front.clone()));
    let server = tokio::spawn(lifeboat_http::serve(listener, service, config.silence(), closing.clone()));

    let drain = Duration::from_secs_f64(config.drain_seconds);
    tokio::select! {
        won = election.stand_by(&front) => lead(config, &election, &front, won?, stop.clone().map(drop).shared()).await?,
        _ = stop.clone() => {}
    }
    front.leaving.cancel();
    let stopped_at = stop.clone().now_or_never();
    // With no copy left, a stopping replica refuses connections, and callers turn to another.
    let socket = stopped_at.is_none().then_some(socket);
    let last_requests = async {
        if stopped_at.is_none() {
            tracing::warn!("this replica's term is over; it starts afresh");
            sleep(READ_AFTER_FREEZE).await;
        }
        closing.cancel();
        finish_requests(&front, server, stopped_at.unwrap_or_else(Instant::now) + drain).await;
    };
    tokio::select! {
        () = last_requests => {}
        Err(error) = election.stand_by(&front) => return Err(error),
    }
    match socket.filter(|_| stop.now_or_never().is_none()) {
        Some(socket) => Err(reexec::start_afresh(socket)),
        None => Ok(()),
    }
}

async fn connect(config: &Config, url: DatabaseUrl, restarted: bool) -> anyhow::Result<Database> {
    loop {
        match Database::connect(url.clone(), config.store.patience()).await {
            Err(error) if restarted => tracing::warn!(%error, "waiting for the database"),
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
    front.set_destination(term, Destination::Opening);
    let open = async {
        let store = election.database.open(term, fence.over.clone()).await?;
        Server::open_on(config, store, Some(Term { number: term, fence: fence.clone() })).await
    };
    let serving = async {
        let server = tokio::select! {
            server = open => server?,
            () = stop.clone() => return Ok(()),
        };
        let local = Arc::new(LocalServer {
            routes: server.routes(),
            fence: fence.clone(),
            requests: Default::default(),
            draining: server.app.core.shutdown.draining.clone(),
            patience: election.patience,
        });
        front.set_destination(term, Destination::Here(local.clone()));
        tokio::spawn(serve::warn_of_a_missing_engine(server.app.core.clone()));
        let stop = stop.map(|()| {
            front.leaving.cancel();
            front.set_destination(term, Destination::Nowhere);
            local.requests.close();
        });
        serve::work_until(&server, stop, local.requests.wait()).await;
        anyhow::Ok(())
    };
    let served = tokio::select! {
        biased;
        () = fence.over.cancelled() => Ok(()),
        () = election.hold(term, &fence) => Ok(()),
        served = serving => served,
    };
    let lost = fence.over.is_cancelled();
    front.set_destination(term, Destination::Nowhere);
    fence.over.cancel();
    if !matches!(timeout(HANDOVER, election.database.release_lease(term)).await, Ok(Ok(()))) {
        tracing::warn!("could not let go of the lease; another replica takes it when it expires");
    }
    served.or_else(|error| match error.downcast_ref::<lifeboat_protocol::Error>() {
        Some(error) if lost && error.code == Code::StoreFailed => Ok(()),
        _ => Err(error),
    })
}

async fn finish_requests(front: &Front, mut server: JoinHandle<()>, deadline: Instant) {
    if timeout_at(deadline.max(Instant::now() + HANDOVER), &mut server).await.is_err() {
        front.halted.cancel();
        let _ = timeout(serve::LAST_ANSWERS_WAIT, server).await;
    }
}
