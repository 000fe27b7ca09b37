//! The runtimes of one server: making them, taking them over from an earlier server, and removing them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use lifeboat_protocol::{
    CheckpointId, Code, ConversationId, Result, RuntimeId,
    state::{RuntimeSpec, RuntimeStatus},
};
use parking_lot::RwLock;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use uuid::Uuid;

use crate::{
    Checkpoint, Ledger, Origin, Record, Runtime, Submission, Ticket,
    engine::{Engine, Owner},
    link::Link,
    policy::{commands::Timeouts, ladder::Rules},
    pool::Pool,
    supervisor::{Command, Supervisor, World},
};

const RESUBSCRIBE: Duration = Duration::from_secs(2);
/// A container can be killed before its guest first answers. One that dies this often never will.
const FIRST_STARTS: u32 = 3;

#[derive(Debug, Clone)]
pub struct Settings {
    pub default_image: String,
    pub recovery: Rules,
    pub timeouts: Timeouts,
    /// For a runtime with no `idle_seconds` of its own.
    pub idle_seconds: Option<f64>,
    pub max_runtimes: usize,
    /// Of this server's lease, where there is one; else 0.
    pub term: u64,
}

/// What to make a runtime from.
#[derive(Debug, Default)]
pub struct Blueprint {
    pub spec: RuntimeSpec,
    pub fork_of: Option<Checkpoint>,
    pub origin: Option<Origin>,
    pub owner: Option<ConversationId>,
}

impl Record {
    pub(crate) fn new(Blueprint { spec, fork_of, origin, owner }: &Blueprint, default_image: &str) -> Self {
        let image = fork_of.as_ref().map(|checkpoint| &checkpoint.image).or(spec.image.as_ref());
        Self {
            id: Uuid::now_v7().into(),
            created_at: Timestamp::now(),
            origin: *origin,
            owner: *owner,
            image: image.map_or(default_image, String::as_str).to_owned(),
            spec: spec.clone(),
            layout: Default::default(),
            status: RuntimeStatus::Creating,
            container: String::new(),
            generation: 0,
            life: String::new(),
            epoch: String::new(),
            saved_image: None,
            checkpoint_due: false,
            unreported_losses: Vec::new(),
            notices: Default::default(),
            recoveries: 0,
            last_recovery: None,
        }
    }
}

struct Entry {
    runtime: Runtime,
    /// `None` while it is being created.
    task: Option<JoinHandle<()>>,
}

pub struct Manager {
    world: Arc<World>,
    /// Ids grow with time, so this is in the order in which their first containers were made.
    entries: RwLock<BTreeMap<RuntimeId, Entry>>,
    pool: Pool,
}

impl Manager {
    pub fn new(engine: Arc<dyn Engine>, ledger: Arc<dyn Ledger>, settings: Settings) -> Self {
        let world = Arc::new(World { engine, ledger, settings });
        Self { pool: Pool::new(world.clone()), world, entries: RwLock::default() }
    }

    pub fn engine(&self) -> &Arc<dyn Engine> {
        &self.world.engine
    }

    pub fn get(&self, id: RuntimeId) -> Result<Runtime> {
        let runtime = self.entries.read().get(&id).map(|entry| entry.runtime.clone());
        runtime.ok_or_else(|| not_found(id))
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<Runtime> {
        self.entries.read().values().map(|entry| entry.runtime.clone()).collect()
    }

    /// Returns once the runtime can run an action. Do not cancel it.
    pub async fn create(&self, blueprint: Blueprint) -> Result<Runtime> {
        blueprint.spec.validate()?;
        let mut starts = 0;
        loop {
            let (runtime, mut supervisor, spare_link) = self.admit(&blueprint)?;
            let is_spare = spare_link.is_some();
            let launched = match spare_link {
                Some(link) => supervisor.move_in(link).await,
                None => supervisor.launch(blueprint.fork_of.as_ref()).await,
            };
            let Err(error) = launched else {
                self.set_going(&runtime, supervisor);
                return Ok(runtime);
            };
            self.entries.write().remove(&runtime.id);
            let container_died = matches!(error.code, Code::RuntimeDisconnected | Code::Conflict | Code::NotFound);
            if is_spare && container_died {
                self.pool.discard(runtime.id);
                continue;
            }
            self.purge(Owner::Runtime(runtime.id)).await;
            starts += 1;
            if !container_died || starts == FIRST_STARTS {
                return Err(error);
            }
        }
    }

    /// Lists a runtime as being created. The link is that of a spare from the pool.
    fn admit(&self, blueprint: &Blueprint) -> Result<(Runtime, Box<Supervisor>, Option<Link>)> {
        let settings = &self.world.settings;
        // Held while a spare changes hands, so that it never passes for an orphan.
        let mut entries = self.entries.write();
        if entries.len() >= settings.max_runtimes {
            let full = format!("the server already has {} runtimes, its `runtimes.max`", entries.len());
            return Err(Code::AtCapacity.because(full));
        }
        let mut record = Record::new(blueprint, &settings.default_image);
        let link = self.pool.take(&blueprint.spec).map(|spare| {
            (record.id, record.layout, record.container) = (spare.id, spare.layout, spare.container);
            spare.link
        });
        let (runtime, supervisor) = self.supervise(record);
        entries.insert(runtime.id, Entry { runtime: runtime.clone(), task: None });
        Ok((runtime, supervisor, link))
    }

    /// Keeps `size` containers of the default image started until `stop`, then removes them. They count against no limit.
    pub async fn keep_pool(&self, size: usize, stop: &CancellationToken) {
        if size > 0 {
            self.pool.keep(size, stop).await;
        }
    }

    /// How many containers of the pool are ready.
    pub fn spares(&self) -> usize {
        self.pool.ready()
    }

    /// Takes over a stored runtime, with the actions that were accepted, each with the epoch of its intent. They must
    /// all be given here, because the guest is told to forget any other.
    pub fn adopt(&self, record: Record, unfinished: Vec<(Submission, String)>) -> Vec<Ticket> {
        let (runtime, mut supervisor) = self.supervise(record);
        let resume = |(submission, epoch): (Submission, String)| {
            let (reply, outcome) = oneshot::channel();
            let ticket = Ticket(submission.id, outcome);
            supervisor.accept(submission, Some(epoch), reply);
            ticket
        };
        let tickets = unfinished.into_iter().map(resume).collect();
        self.set_going(&runtime, supervisor);
        tickets
    }

    /// Ends a runtime's supervisor, so that it writes nothing more. One that is being created is waited for. Its
    /// container stays until `purge`.
    pub async fn retire(&self, id: RuntimeId) -> Result<()> {
        self.get(id)?.created().await;
        let entry = self.entries.write().remove(&id);
        let task = entry.and_then(|entry| entry.task).ok_or_else(|| not_found(id))?;
        task.abort();
        let _ = task.await;
        Ok(())
    }

    /// What cannot be removed now is an orphan, for `collect_orphans`.
    pub async fn purge(&self, owner: Owner) {
        self.world.purge(owner).await;
    }

    /// Removes what this instance has in the engine that belongs to no runtime and no checkpoint.
    pub async fn collect_orphans(&self, is_checkpoint: impl Fn(CheckpointId) -> bool) -> Result<()> {
        for owner in self.world.engine.owners().await? {
            let known = match owner {
                Owner::Runtime(id) => self.pool.holds(id) || self.entries.read().contains_key(&id),
                Owner::Checkpoint(id) => is_checkpoint(id),
            };
            if !known {
                tracing::info!(?owner, "removing an orphan");
                self.purge(owner).await;
            }
        }
        Ok(())
    }

    /// Passes the engine's events to the supervisors, for ever.
    pub async fn relay_alarms(&self) {
        loop {
            let mut alarms = self.world.engine.alarms();
            while let Some(id) = alarms.next().await {
                if let Ok(runtime) = self.get(id) {
                    runtime.tell(Command::Alarm);
                }
            }
            tokio::time::sleep(RESUBSCRIBE).await;
        }
    }

    fn supervise(&self, record: Record) -> (Runtime, Box<Supervisor>) {
        let (id, (commands, inbox)) = (record.id, mpsc::unbounded_channel());
        let supervisor = Box::new(Supervisor::new(self.world.clone(), record, inbox));
        let engine_wait = Duration::from_secs_f64(self.world.settings.recovery.engine_wait_seconds);
        (Runtime { id, commands, view: supervisor.watch(), engine_wait }, supervisor)
    }

    fn set_going(&self, runtime: &Runtime, mut supervisor: Box<Supervisor>) {
        // Under the lock, so that whoever sees the runtime as created also finds its task.
        let mut entries = self.entries.write();
        supervisor.show();
        let span = tracing::info_span!(parent: None, "runtime", id = %runtime.id);
        let task = tokio::spawn(async move { supervisor.run().await }.instrument(span));
        entries.insert(runtime.id, Entry { runtime: runtime.clone(), task: Some(task) });
    }
}

fn not_found(id: RuntimeId) -> lifeboat_protocol::Error {
    Code::NotFound.because(format!("there is no runtime {id}"))
}
