//! One episode: servers that live and die in one world, until its audit is over.
//!
//! Each life of the server is a tokio runtime of its own, with one thread and a paused clock. Dropping that is the
//! server's death: every task ends at whatever `await` it had reached.

use std::{
    sync::{
        Arc, OnceLock,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use lifeboat_core::{Core, Settings, housekeeping, vault::Vault};
use lifeboat_protocol::Result;
use tokio::time::sleep_until;

use crate::{
    callers,
    containers::IMAGE_NAME,
    engine::FakeEngine,
    faults::{Fault, Faults},
    objects::FakeObjects,
    store,
    world::{Chance, Millis, Shared, World},
};

pub const SWEEP: Duration = Duration::from_secs(15);
/// No episode's faults, and the recovery from them, take nearly this long.
const LONGEST: Millis = 3 * 3600 * 1000;
/// In real time. An episode takes a fraction of a second.
const STUCK: Duration = Duration::from_secs(60);

pub struct Episode {
    pub trace: Vec<String>,
    pub violation: Option<String>,
    pub actions: u64,
    pub hits: Vec<Fault>,
    pub next_seed: u64,
}

/// The first episode from this one on that has all of these kinds of fault.
pub fn first_with(mut seed: u64, kinds: &[Fault]) -> u64 {
    loop {
        let mut chance = Chance::new(seed);
        let faults = Faults::new(&mut chance);
        if kinds.iter().all(|kind| faults.kinds.contains(kind)) {
            return seed;
        }
        seed = chance.between(0..=u64::MAX);
    }
}

pub fn play(seed: u64) -> Episode {
    let mut world = World::new(seed);
    let next_seed = world.chance.between(0..=u64::MAX);
    world.after(LONGEST, |world| world.violate("the episode does not end"));
    world.begin_work();
    let shared = Shared::new(world);

    // On a thread of its own, so that a panic or an endless loop is reported with its seed like any violation.
    let (done, ended) = mpsc::channel();
    let played = shared.clone();
    thread::spawn(move || {
        run_servers(&played);
        done.send(())
    });
    let ended = ended.recv_timeout(STUCK);

    let mut world = shared.lock_without_clock();
    match ended {
        Ok(()) => {}
        Err(RecvTimeoutError::Timeout) => world.violate("a task of the server is busy for ever"),
        Err(RecvTimeoutError::Disconnected) => world.violate("the simulation panicked"),
    }
    Episode {
        trace: std::mem::take(&mut world.trace),
        violation: world.violation.clone(),
        actions: world.work.jobs.len() as u64,
        hits: std::mem::take(&mut world.faults.hits),
        next_seed,
    }
}

fn run_servers(shared: &Shared) {
    while !shared.lock().is_over() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.expect("a runtime with no I/O needs nothing of the system").block_on(live(shared));
        let mut world = shared.lock();
        let starts_at = world.server.starts_at;
        while !world.is_over() && world.run_event_due_by(starts_at) {}
        world.now = world.now.max(starts_at);
    }
}

/// Runs the world's events and the callers' requests, until the server dies or the episode is over.
async fn live(shared: &Shared) {
    shared.lock().begin_life();
    let core = Arc::new(OnceLock::<Arc<Core>>::new());
    tokio::spawn(start_server(shared.clone(), core.clone()));
    let earlier_event = shared.lock().earlier_event.clone();
    loop {
        let next = {
            let mut world = shared.lock();
            let now = world.now;
            while world.server_is_alive() && !world.is_over() && world.run_event_due_by(now) {}
            if world.is_over() {
                world.kill_server();
            }
            if let Some(core) = core.get().filter(|_| world.server.takes_requests) {
                for request in world.work.requests.drain(..) {
                    tokio::spawn(callers::serve(core.clone(), shared.clone(), request));
                }
            }
            world.next_event_at().and_then(|time| world.instant_of(time))
        };
        let Some(next) = next else { return };
        tokio::select! {
            biased;
            () = earlier_event.notified() => {}
            () = sleep_until(next) => {}
        }
    }
}

async fn start_server(shared: Shared, opened: Arc<OnceLock<Arc<Core>>>) {
    let core = open(&shared).await;
    let mut world = shared.lock();
    match core {
        Ok(core) => {
            tokio::spawn(housekeeping::run(core.clone()));
            world.server.core = Arc::downgrade(&core);
            _ = opened.set(core);
            world.server.takes_requests = true;
            world.work.resend();
        }
        Err(error) => {
            world.log(format_args!("the server cannot start: {:?}", error.code));
            world.kill_server();
        }
    }
    world.earlier_event.notify_one();
}

async fn open(shared: &Shared) -> Result<Arc<Core>> {
    let engine = FakeEngine { shared: shared.clone(), keeps_containers: shared.lock().engine.keeps_containers };
    let mut history = lifeboat_history::Settings::default();
    history.max_gb = shared.lock().bucket.max_gb.unwrap_or(history.max_gb);
    let settings = Settings {
        network: Default::default(),
        runtimes: lifeboat_runtime::Settings {
            default_image: Some(IMAGE_NAME.into()),
            recovery: Default::default(),
            timeouts: Default::default(),
            idle_seconds: None,
            max_runtimes: 1000,
            term: 0,
            // No outcome here is large enough to be spooled.
            spool_dir: std::env::temp_dir(),
            guest: Default::default(),
        },
        history,
        packs: Some(Arc::new(FakeObjects(shared.clone()))),
        privileges: Default::default(),
        built_image_lifetime: Duration::ZERO,
        max_checkpoints: 1000,
        provider_policy: lifeboat_provider::Settings::default().resolve().expect("the defaults are valid"),
        sweep: SWEEP,
        retention: None,
    };
    Core::open(store::open(shared), vault(), Arc::new(engine), settings).await
}

pub fn vault() -> Vault {
    Vault::new("key", "salt", "the simulation".into())
}
