//! Everything outside the server, as one state that changes only in events.
//!
//! Events run in the order of their times, and all chance comes from one generator. The world does not depend on tokio,
//! so it goes on while the server is dead.

use std::{
    collections::BTreeMap,
    fmt::Display,
    ops::RangeInclusive,
    sync::{Arc, Weak},
    time::Duration,
};

use lifeboat_core::Core;
use parking_lot::{Mutex, MutexGuard};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use tokio::{
    sync::{Notify, oneshot},
    time::Instant,
};

use crate::{
    containers::Containers, faults::Faults, guest::Guests, objects::Bucket, store::Database, volumes::Tick, work::Work,
};

/// Simulated time, from the episode's start.
pub type Millis = u64;

type Event = Box<dyn FnOnce(&mut World) + Send>;

/// Of events at one time, callers' turns go first, by the caller's number. The others follow from this number on.
const FIRST_EVENT: u64 = 1 << 32;
/// Above the number of any action.
const FIRST_OTHER_CALLER: usize = 1 << 24;

/// That time on the clock of stamps.
pub fn tick_at(time: Millis) -> Tick {
    time as Tick * 1_000_000
}

pub struct World {
    pub now: Millis,
    pub chance: Chance,
    pub server: Server,
    pub engine: Containers,
    pub guests: Guests,
    pub database: Database,
    pub bucket: Bucket,
    pub work: Work,
    pub faults: Faults,
    pub trace: Vec<String>,
    pub violation: Option<String>,
    pub is_finished: bool,
    events: BTreeMap<(Millis, u64), Event>,
    events_made: u64,
    last_tick: Tick,
    /// Numbers the callers that are no actions.
    callers: usize,
    /// Tells the task that runs events of one that is earlier than it expects.
    pub earlier_event: Arc<Notify>,
}

#[derive(Default)]
pub struct Server {
    /// Counts its deaths. What an earlier life asked for, and was not begun, is not done.
    pub life: u64,
    /// When this life began, by its paused clock and by the world's. `None` while it is dead.
    began: Option<(Instant, Millis)>,
    pub starts_at: Millis,
    pub takes_requests: bool,
    pub core: Weak<Core>,
}

pub struct Chance(Xoshiro256PlusPlus);

impl Chance {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn between(&mut self, range: RangeInclusive<u64>) -> u64 {
        self.0.random_range(range)
    }

    pub fn percent(&mut self, percent: u64) -> bool {
        self.between(1..=100) <= percent
    }

    pub fn pick<T: Clone>(&mut self, among: &[T]) -> Option<T> {
        let last = among.len().checked_sub(1)?;
        Some(among[self.between(0..=last as u64) as usize].clone())
    }

    /// Mostly up to `usual`, and now and then up to `rare`.
    pub fn duration(&mut self, usual: Millis, rare: Millis) -> Millis {
        let longest = if self.percent(5) { rare } else { usual };
        self.between(1..=longest)
    }

    pub fn id(&mut self) -> uuid::Uuid {
        uuid::Builder::from_random_bytes(self.0.random()).into_uuid()
    }
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut chance = Chance::new(seed);
        Self {
            // First, so that they can be drawn without the rest.
            faults: Faults::new(&mut chance),
            now: 0,
            server: Server::default(),
            engine: Containers::new(&mut chance),
            guests: Guests::default(),
            database: Database::new(),
            bucket: Bucket::new(&mut chance),
            work: Work::default(),
            chance,
            trace: Vec::new(),
            violation: None,
            is_finished: false,
            events: BTreeMap::new(),
            events_made: 0,
            last_tick: 0,
            callers: FIRST_OTHER_CALLER,
            earlier_event: Arc::default(),
        }
    }

    pub fn tick(&mut self) -> Tick {
        self.last_tick = tick_at(self.now).max(self.last_tick) + 1;
        self.last_tick
    }

    pub fn log(&mut self, line: impl Display) {
        if self.violation.is_none() {
            self.trace.push(format!("{:>4}.{:03}  {line}", self.now / 1000, self.now % 1000));
        }
    }

    /// Only the first one counts.
    pub fn violate(&mut self, invariant: impl Display) {
        self.violation.get_or_insert_with(|| invariant.to_string());
    }

    pub fn is_over(&self) -> bool {
        self.is_finished || self.violation.is_some()
    }

    pub fn after(&mut self, delay: Millis, event: impl FnOnce(&mut Self) + Send + 'static) {
        self.events_made += 1;
        self.schedule(self.now + delay, FIRST_EVENT + self.events_made, Box::new(event));
    }

    fn schedule(&mut self, time: Millis, order: u64, event: Event) {
        if self.next_event_at().is_none_or(|next| time < next) {
            self.earlier_event.notify_one();
        }
        self.events.insert((time, order), event);
    }

    pub fn next_event_at(&self) -> Option<Millis> {
        self.events.keys().next().map(|(time, _)| *time)
    }

    /// False if there is none up to that time.
    pub fn run_event_due_by(&mut self, time: Millis) -> bool {
        let Some(entry) = self.events.first_entry().filter(|entry| entry.key().0 <= time) else { return false };
        self.now = self.now.max(entry.key().0);
        entry.remove()(self);
        self.count_down_to_fault();
        true
    }

    pub fn server_is_alive(&self) -> bool {
        self.server.began.is_some()
    }

    /// Call it inside the new server's tokio runtime.
    pub fn begin_life(&mut self) {
        self.server.began = Some((Instant::now(), self.now));
        self.log("the server starts");
    }

    pub fn kill_server(&mut self) {
        if self.server.began.take().is_some() {
            self.server.life += 1;
            self.server.starts_at = self.now + self.chance.duration(300, 5000);
            self.server.takes_requests = false;
            self.log("the server is dead");
        }
    }

    /// That time by the living server's clock.
    pub fn instant_of(&self, time: Millis) -> Option<Instant> {
        self.server.began.map(|(instant, began)| instant + Duration::from_millis(time.saturating_sub(began)))
    }
}

#[derive(Clone)]
pub struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub fn new(world: World) -> Self {
        Self(Arc::new(Mutex::new(world)))
    }

    pub fn lock(&self) -> MutexGuard<'_, World> {
        let mut world = self.0.lock();
        if let Some((instant, began)) = world.server.began {
            world.now = began + instant.elapsed().as_millis() as Millis;
        }
        world
    }

    /// For another thread than the server's, which has no paused clock.
    pub fn lock_without_clock(&self) -> MutexGuard<'_, World> {
        self.0.lock()
    }

    /// Has the world do something for the server, after `delay`. The server may die before it is done, or before the
    /// answer is back.
    pub async fn ask<T: Send + 'static>(
        &self,
        delay: impl FnOnce(&mut World) -> Millis,
        work: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> T {
        let (reply, answer) = oneshot::channel();
        {
            let mut world = self.lock();
            let life = world.server_is_alive().then_some(world.server.life);
            let delay = delay(&mut world);
            world.after(delay, move |world| {
                if Some(world.server.life) == life {
                    let result = work(world);
                    let delay = world.chance.between(0..=1);
                    world.after(delay, |_| drop(reply.send(result)));
                }
            });
        }
        match answer.await {
            Ok(result) => result,
            Err(_) => std::future::pending().await,
        }
    }

    /// tokio wakes the tasks that watch one channel in an order of its own choosing. A caller waits for this before it
    /// does anything, which puts them back in order.
    pub async fn turn_of(&self, caller: usize) {
        let (reply, turn) = oneshot::channel();
        {
            let mut world = self.lock();
            let time = world.now + 1;
            world.schedule(time, caller as u64, Box::new(|_: &mut World| _ = reply.send(())));
        }
        _ = turn.await;
    }

    /// The same for a caller that is no action.
    pub async fn in_turn<T>(&self, request: impl Future<Output = T>) -> T {
        let caller = {
            let mut world = self.lock();
            world.callers += 1;
            world.callers
        };
        let answer = request.await;
        self.turn_of(caller).await;
        answer
    }
}
