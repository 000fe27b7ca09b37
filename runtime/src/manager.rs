//! The runtimes of one server: making them, taking them over from an earlier server, and removing them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::StreamExt;
use jiff::Timestamp;
use lifeboat_history::History;
use lifeboat_protocol::{CheckpointId, Code, ProjectId, Result, RuntimeId};
use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::{Notify, mpsc},
    task::JoinHandle,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    Blueprint, Checkpoint, JournalMark, Knowledge, Ledger, News, PendingOutcome, Record, Runtime, Settings, Submission,
    connect,
    engine::{Build, Engine, Owner, Purpose},
    memory::LinkMemory,
    pool::Pool,
    saver::Saver,
    supervisor::{Command, Supervisor, Vacancy},
    world::World,
};

const RESUBSCRIBE_PAUSE: Duration = Duration::from_secs(2);
/// A container can be killed before its guest first answers. One that dies this often never will.
const FIRST_STARTS: u32 = 3;
/// An engine that takes longer to say which one it is counts as away.
const IDENTITY_WAIT: Duration = Duration::from_secs(5);

struct Entry {
    runtime: Runtime,
    /// `None` while it is being created.
    task: Option<JoinHandle<()>>,
    record_lock: Arc<tokio::sync::Mutex<()>>,
}

pub struct Manager {
    world: Arc<World>,
    /// Ids grow with time, so this is in the order in which their first containers were made.
    entries: RwLock<BTreeMap<RuntimeId, Entry>>,
    /// Each lasts until its spares are removed.
    pools: Mutex<Vec<Weak<Pool>>>,
    deleted: Notify,
}

impl Manager {
    pub fn new(engine: Arc<dyn Engine>, ledger: Arc<dyn Ledger>, history: Arc<History>, settings: Settings) -> Self {
        let world = Arc::new(World {
            memory: LinkMemory::new(settings.spool_dir.clone()),
            engine,
            ledger,
            history,
            settings,
            identity: Default::default(),
            helpers: Default::default(),
            indexing: Default::default(),
            keepers: Default::default(),
            unrecorded_removals: Default::default(),
            started: Instant::now(),
        });
        Self { pools: Mutex::default(), world, entries: RwLock::default(), deleted: Notify::new() }
    }

    pub fn engine(&self) -> &Arc<dyn Engine> {
        &self.world.engine
    }

    pub fn history(&self) -> &Arc<History> {
        &self.world.history
    }

    /// Also keeps its context, so that the image can be built again for a runtime that outlives the engine's copy.
    pub async fn build_image(&self, build: Build<'_>, progress: mpsc::Sender<String>) -> Result<String> {
        let image = self.world.engine.images()?.build(build, progress.clone()).await?;
        if let Err(error) = self.world.history.keep_build(&image, build.options, build.context).await {
            tracing::warn!(%error, image, "could not keep a build's context");
            let _ = progress.try_send(format!("The image cannot be built again if the engine loses it: {error}\n"));
        }
        Ok(image)
    }

    pub fn find(&self, is_wanted: impl Fn(&Record) -> bool) -> Option<Runtime> {
        let entries = self.entries.read();
        entries.values().map(|entry| &entry.runtime).find(|runtime| is_wanted(&runtime.view.borrow().record)).cloned()
    }

    pub fn get(&self, id: RuntimeId) -> Result<Runtime> {
        let runtime = self.entries.read().get(&id).map(|entry| entry.runtime.clone());
        runtime.ok_or_else(|| not_found(id))
    }

    /// In the order of their ids.
    pub fn list(&self) -> Vec<Runtime> {
        self.entries.read().values().map(|entry| entry.runtime.clone()).collect()
    }

    /// Returns once the runtime can run an action. Do not cancel it.
    pub async fn create(&self, blueprint: Blueprint) -> Result<Runtime> {
        blueprint.spec.validate()?;
        let mut starts = 0;
        let mut trusts_pools = true;
        loop {
            let record = self.world.new_record(&blueprint).await?;
            let (runtime, mut supervisor, vacancy) = self.admit(record, trusts_pools)?;
            let owner = Owner::Runtime(runtime.id);
            let is_spare = vacancy.is_some();
            let launch = async {
                if let Some(vacancy) = vacancy {
                    return supervisor.move_in(vacancy).await;
                }
                self.world.mark_unused(owner).await?;
                supervisor.launch(blueprint.fork_of.as_ref()).await
            };
            let Err(error) = launch.await else {
                self.start_supervisor(&runtime, supervisor);
                return Ok(runtime);
            };
            self.entries.write().remove(&runtime.id);
            let container_died = matches!(error.code, Code::RuntimeDisconnected | Code::Conflict | Code::NotFound);
            if is_spare && container_died {
                // Finding that a spare hangs takes longer than a start, and the next may hang too.
                trusts_pools = error != connect::no_answer();
                let world = self.world.clone();
                tokio::spawn(async move { world.discard_unused(owner).await });
                continue;
            }
            self.world.discard_unused(owner).await;
            starts += 1;
            if !container_died || starts == FIRST_STARTS {
                return Err(error);
            }
        }
    }

    /// Lists a runtime as being created, in a spare's container if a pool has one for it.
    fn admit(&self, mut record: Record, trusts_pools: bool) -> Result<(Runtime, Box<Supervisor>, Option<Vacancy>)> {
        let settings = &self.world.settings;
        // Held while a spare changes hands, so that a sweep finds it in one place or the other.
        let mut entries = self.entries.write();
        if entries.len() >= settings.max_runtimes {
            let full = format!("the server already has {} runtimes, its `runtimes.max`", entries.len());
            return Err(Code::AtCapacity.because(full));
        }
        let (mut saver, mut vacancy) = (None, None);
        if let Some(spare) = self.pools().iter().filter(|_| trusts_pools).find_map(|pool| pool.take(&record)) {
            let Record { created_at, request_key, owner, spec, .. } = record;
            record = Record { created_at, request_key, owner, spec, ..spare.record };
            saver = Some(spare.saver);
            vacancy = Some(Vacancy { link: spare.link, first_copy: spare.first_copy });
        }
        let (runtime, supervisor) = self.supervise(record, saver);
        entries
            .insert(runtime.id, Entry { runtime: runtime.clone(), task: None, record_lock: supervisor.record_lock() });
        Ok((runtime, supervisor, vacancy))
    }

    /// The caller runs its `keep`. Spares count against no limit.
    pub fn open_pool(&self, blueprint: Blueprint, size: usize, stop: CancellationToken) -> Arc<Pool> {
        let pool = Arc::new(Pool::new(self.world.clone(), blueprint, size, stop));
        let mut pools = self.pools.lock();
        pools.retain(|pool| pool.strong_count() > 0);
        pools.push(Arc::downgrade(&pool));
        pool
    }

    fn pools(&self) -> Vec<Arc<Pool>> {
        self.pools.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Takes over a stored runtime, with the actions that were accepted, each with the mark in its intent. They must
    /// all be given here, because the guest is told to forget any other.
    pub fn adopt(&self, record: Record, unfinished: Vec<(Submission, JournalMark)>) -> Vec<PendingOutcome> {
        let (runtime, mut supervisor) = self.supervise(record, None);
        let resume = |(submission, mark): (Submission, JournalMark)| {
            let (reply, outcome) = runtime.expect_outcome(submission.id);
            supervisor.accept(submission, Some(mark), reply);
            outcome
        };
        let outcomes = unfinished.into_iter().map(resume).collect();
        self.start_supervisor(&runtime, supervisor);
        outcomes
    }

    /// Deletes a runtime from the store, and only then ends its supervisor: if the store refuses, nothing has changed.
    /// One that is being created is waited for. Its container and files stay until `purge`. Do not cancel it.
    pub async fn delete(&self, id: RuntimeId) -> Result<()> {
        self.get(id)?.created().await;
        let record_lock = self.entries.read().get(&id).map(|entry| entry.record_lock.clone());
        // Held to the end, so that the supervisor cannot store the record again.
        let _no_saves = record_lock.ok_or_else(|| not_found(id))?.lock_owned().await;
        let runtime = self.get(id)?;
        self.world.record_deletion(Owner::Runtime(id)).await?;
        runtime.deleted.cancel();
        self.world.keepers.lock().remove(&id);
        let entry = self.entries.write().remove(&id);
        if let Some(task) = entry.and_then(|entry| entry.task) {
            task.abort();
            let _ = task.await;
        }
        self.deleted.notify_one();
        Ok(())
    }

    /// Resolves once a runtime or a checkpoint has been deleted since it last did.
    pub async fn next_deletion(&self) {
        self.deleted.notified().await;
    }

    /// Saves the runtime's files as the checkpoint's step. Storing the checkpoint itself is left to the caller.
    pub async fn take_checkpoint(&self, runtime: &Runtime, id: CheckpointId) -> Result<Checkpoint> {
        self.check_engine(runtime).await?;
        let step = runtime.save_now().await?;
        self.world.history.keep_for(id.0, &step).await?;
        let record = runtime.record();
        Ok(Checkpoint {
            id,
            runtime: record.id,
            created_at: Timestamp::now(),
            image: record.image.clone(),
            spec: record.spec.clone(),
            layout: record.layout.clone(),
            history_space: Some(step.space),
            has_own_root: record.has_own_root(),
            labels: BTreeMap::new(),
            expires_at: None,
            project: None,
            part_of: None,
        })
    }

    /// Logs it in its runtime's conversations.
    pub async fn announce_checkpoint(&self, checkpoint: &Checkpoint) {
        self.world.ledger.report(checkpoint.runtime, News::Checkpoint(checkpoint.id)).await;
    }

    /// Deletes a checkpoint from the store. Its files stay until `purge`.
    pub async fn delete_checkpoint(&self, id: CheckpointId) -> Result<()> {
        self.world.record_deletion(Owner::Checkpoint(id)).await.inspect(|()| self.deleted.notify_one())
    }

    /// Deletes a project from the store, once its runtimes have gone. Its networks stay until `purge`.
    pub async fn delete_project(&self, id: ProjectId) -> Result<()> {
        self.world.record_deletion(Owner::Project(id)).await
    }

    /// Removes what a deleted owner has in the engine. What cannot go now is left to `sweep`.
    pub async fn purge(&self, owner: Owner) {
        self.world.purge(owner).await;
    }

    /// Removes from the engine what the store has recorded as deleted, spare or half made, and nothing else.
    pub async fn sweep(
        &self,
        checkpoint: impl Fn(CheckpointId) -> Knowledge,
        has_project: impl Fn(ProjectId) -> bool,
    ) -> Result<()> {
        let knowledge = |owner| match owner {
            Owner::Project(id) if has_project(id) => Knowledge::Stored,
            Owner::Project(_) => Knowledge::Unknown,
            Owner::Checkpoint(id) => checkpoint(id),
            Owner::Runtime(id) if self.pools().iter().any(|pool| pool.holds(id)) => Knowledge::Unfinished,
            Owner::Runtime(id) if self.world.helpers.lock().contains(&id) => Knowledge::Unfinished,
            Owner::Runtime(id) => match self.entries.read().get(&id) {
                Some(Entry { task: Some(_), .. }) => Knowledge::Stored,
                Some(Entry { task: None, .. }) => Knowledge::Unfinished,
                None => Knowledge::Unknown,
            },
        };
        self.world.sweep(knowledge).await
    }

    /// `wrong_engine` if the runtime is known to live in another engine. An engine that is away cannot say.
    pub async fn check_engine(&self, runtime: &Runtime) -> Result<()> {
        match timeout(IDENTITY_WAIT, self.world.check_engine(&runtime.record())).await {
            Ok(Err(error)) if error.code == Code::WrongEngine => Err(error),
            _ => Ok(()),
        }
    }

    /// False unless the engine answers, and is the runtime's own.
    pub async fn is_in_this_engine(&self, runtime: &Runtime) -> bool {
        matches!(timeout(IDENTITY_WAIT, self.world.check_engine(&runtime.record())).await, Ok(Ok(())))
    }

    /// Cuts an adopted runtime off from other sandboxes, if it is not yet. That may break its open connections.
    pub async fn isolate(&self, runtime: &Runtime) -> Result<()> {
        let record = runtime.record();
        self.world.check_engine(&record).await?;
        self.world.engine.isolate(record.plan(&record.layout.image, Purpose::First), &record.container).await
    }

    /// Passes the engine's events to the supervisors and the pools, for ever.
    pub async fn relay_alarms(&self) {
        loop {
            let mut alarms = self.world.engine.alarms();
            while let Some(id) = alarms.next().await {
                match self.get(id) {
                    Ok(runtime) => runtime.tell(Command::Alarm),
                    Err(_) => self.pools().iter().for_each(|pool| pool.give_up(id)),
                }
            }
            self.world.identity.clear();
            tokio::time::sleep(RESUBSCRIBE_PAUSE).await;
        }
    }

    /// `saver` is that of a spare.
    fn supervise(&self, record: Record, saver: Option<Arc<Saver>>) -> (Runtime, Box<Supervisor>) {
        let id = record.id;
        let (commands, inbox) = mpsc::unbounded_channel();
        let saver = saver.unwrap_or_else(|| Saver::new(self.world.clone(), &record));
        let supervisor = Box::new(Supervisor::new(saver.clone(), record, inbox));
        let engine_wait = Duration::from_secs_f64(self.world.settings.recovery.engine_wait_seconds);
        let deleted = CancellationToken::new();
        (Runtime { id, commands, view: supervisor.watch(), saver, engine_wait, deleted }, supervisor)
    }

    fn start_supervisor(&self, runtime: &Runtime, mut supervisor: Box<Supervisor>) {
        // Under the lock, so that whoever sees the runtime as created also finds its task.
        let mut entries = self.entries.write();
        supervisor.show();
        if runtime.record().keeps_shared_volumes() {
            self.world.keepers.lock().insert(runtime.id, runtime.clone());
        }
        let record_lock = supervisor.record_lock();
        let span = tracing::info_span!(parent: None, "runtime", id = %runtime.id);
        let task = tokio::spawn(async move { supervisor.run().await }.instrument(span));
        entries.insert(runtime.id, Entry { runtime: runtime.clone(), task: Some(task), record_lock });
    }
}

fn not_found(id: RuntimeId) -> lifeboat_protocol::Error {
    Code::NotFound.because(format!("there is no runtime {id}"))
}
