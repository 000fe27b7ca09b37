//! Keeps one runtime supplied with a working container.
//!
//!   Creating -> Ready <-> Recovering -> Failed
//!                 |           ^           |
//!              Stopped -------+-----------+     (an action wakes either)
//!
//! Only this task changes the record. No step of recovery deletes a kept path, or removes a container before its
//! successor works.

mod answers;
mod bare;
mod conclude;
mod files;
mod inbox;
mod large_actions;
mod recover;
mod replace;
mod requests;
mod serve;
mod steps;

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    panic::AssertUnwindSafe,
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use jiff::Timestamp;
use lifeboat_history::{PinnedStep, wire::Facts};
use lifeboat_protocol::{
    ActionId, Code, Error, Observation, Result, Scope,
    api::Rewound,
    message::{Attendance, Drawn, Screen, ToGuest, Typing},
    observation::Cause,
    state::{Migration, RuntimeStatus, Switch},
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep},
};
use tokio_util::{sync::DropGuard, task::AbortOnDropHandle};
use tracing::Instrument;

use self::{
    answers::HeldAnswer,
    bare::Rescue,
    inbox::{ServerAction, Waiter},
    large_actions::LargeActions,
    recover::{OUTAGE_POLL, Symptom},
};
use crate::{
    Record, Submission,
    link::{Link, pipe::Pipes, tails::Tails},
    policy::{
        ladder::{Ladder, Rules},
        pending::Pending,
    },
    saver::Saver,
    submission::Answer,
    usage::History,
    world::World,
};

/// Before a supervisor that has panicked starts again.
const PANIC_PAUSE: Duration = Duration::from_secs(1);
/// After this many panics in a row, the actions that wait are ended with an error.
const PANICS_BORNE: u32 = 3;

/// Taken at any time, even in the middle of a recovery.
pub enum Command {
    Submit(Box<Submission>, oneshot::Sender<Answer>),
    /// Dropping the guard cancels it.
    BeginServerAction(Box<Submission>, DropGuard, oneshot::Sender<Answer>),
    EndServerAction(Box<Observation>),
    Acknowledge(ActionId),
    Cancel(ActionId),
    CloseScope(Scope),
    /// For the guest, as soon as there is one.
    Pass(Box<ToGuest>),
    /// For the guest, if there is one now.
    Look(ActionId, Option<Typing>, oneshot::Sender<Option<Screen>>),
    Attend(ActionId, Attendance, oneshot::Sender<Option<Drawn>>),
    /// The engine saw something happen to the container.
    Alarm,
    /// Gives up the engine that the runtime lives in, for the one that this server uses.
    BringOver(oneshot::Sender<Result<()>>),
    Request(Request),
}

/// Served one at a time, while the guest works.
pub enum Request {
    Pipes(oneshot::Sender<Result<Arc<Pipes>>>),
    /// Like `Pipes`, only to read files.
    Download(oneshot::Sender<Result<Arc<Pipes>>>),
    StartEntrypoint(oneshot::Sender<Result<()>>),
    /// Its answer says whether it cut actions off.
    Stop(oneshot::Sender<Result<bool>>),
    Migrate(Migration, oneshot::Sender<Result<()>>),
    Save(oneshot::Sender<Result<Arc<PinnedStep>>>),
    Rewind(Arc<PinnedStep>, Option<uuid::Uuid>, oneshot::Sender<Result<Rewound>>),
}

pub struct View {
    pub record: Arc<Record>,
    /// Why the engine cannot be reached, while recovery waits for it.
    pub outage: Option<Error>,
    /// The latest fault, and when it was understood.
    pub fault: Option<(Instant, Cause)>,
    pub usage: History,
    pub last_used: Timestamp,
    /// How many notices the stored record has.
    pub stored_notices: u64,
}

/// A started container that no caller has yet.
pub struct Spare {
    pub record: Record,
    pub link: Link,
    pub saver: Arc<Saver>,
    pub first_copy: Option<FirstCopy>,
}

/// What a spare leaves to the supervisor that takes it, besides its record and its saver.
pub struct Vacancy {
    pub link: Link,
    pub first_copy: Option<FirstCopy>,
}

/// A fork's step, until it is stored as its first.
pub type FirstCopy = (Arc<Facts>, Arc<PinnedStep>);

pub struct Supervisor {
    world: Arc<World>,
    rules: Rules,
    record: Record,
    /// The record has changes that the ledger lacks.
    unsaved: bool,
    claims_unsaved: bool,
    /// The store has been compared with a journal, and is not behind it or has been reported to be.
    store_checked: bool,
    /// The engine may have containers of this runtime besides the record's.
    may_have_others: bool,
    may_be_marked_unused: bool,
    /// The store was found to be behind in this recovery, so the history may be too.
    is_store_behind: bool,
    saver: Arc<Saver>,
    held_answers: VecDeque<HeldAnswer>,
    /// Processes are frozen, or are about to be.
    is_dispatch_held: bool,
    /// A restore has begun, and has not ended.
    is_restoring: bool,
    /// It has a limit of memory, or has run out.
    is_short_of_memory: bool,
    first_copy: Option<FirstCopy>,
    /// Who waits for the runtime to be brought over from another engine.
    bringing_over: Vec<oneshot::Sender<Result<()>>>,
    rescue: Option<Rescue>,
    /// Since the guest last worked.
    panics: u32,
    pongs: u64,
    /// Held for each save, and by whoever deletes the runtime.
    record_lock: Arc<tokio::sync::Mutex<()>>,
    view: watch::Sender<View>,
    commands: mpsc::UnboundedReceiver<Command>,
    requests: VecDeque<Request>,
    pending: Pending<Waiter>,
    large_actions: LargeActions,
    server_actions: BTreeMap<ActionId, ServerAction>,
    /// Who waits for each watched command's screen.
    looks: HashMap<ActionId, oneshot::Sender<Option<Screen>>>,
    /// Who waits for what one has drawn, by the question's nonce.
    attendants: HashMap<u64, oneshot::Sender<Option<Drawn>>>,
    ladder: Ladder,
    link: Option<Link>,
    /// Messages that wait for a link.
    unsent: Vec<ToGuest>,
    /// While the link leads to a fallback guest: the actions that it was started for.
    fallback_for: Option<Vec<ActionId>>,
    /// A fault that was noticed and not yet acted on.
    symptom: Option<Symptom>,
    /// With recovery off, a failure that no caller has had yet.
    untold_failure: Option<Error>,
    /// When an action, a pipe or a job was last at work.
    last_active: Instant,
    next_heartbeat: Instant,
    /// Those of the latest link, which they outlive.
    tails: Arc<Tails>,
}

impl Supervisor {
    pub fn new(saver: Arc<Saver>, record: Record, commands: mpsc::UnboundedReceiver<Command>) -> Self {
        let world = saver.world.clone();
        let defaults = world.settings.recovery;
        let rules = Rules {
            enabled: record.spec.recovery.map_or(defaults.enabled, |switch| switch == Switch::On),
            replay: record.spec.replay.unwrap_or(defaults.replay),
            ..defaults
        };
        Self {
            view: watch::Sender::new(View {
                record: Arc::new(record.clone()),
                outage: None,
                fault: None,
                usage: History::default(),
                last_used: record.last_used.unwrap_or_else(Timestamp::now),
                stored_notices: record.notices.count(),
            }),
            pending: Pending::new(&rules),
            large_actions: LargeActions::default(),
            world,
            rules,
            record,
            unsaved: false,
            claims_unsaved: false,
            store_checked: false,
            may_have_others: true,
            may_be_marked_unused: true,
            is_store_behind: false,
            saver,
            held_answers: VecDeque::new(),
            is_dispatch_held: false,
            is_restoring: false,
            is_short_of_memory: false,
            first_copy: None,
            bringing_over: Vec::new(),
            rescue: None,
            panics: 0,
            pongs: 0,
            record_lock: Arc::default(),
            commands,
            requests: VecDeque::new(),
            server_actions: BTreeMap::new(),
            looks: HashMap::new(),
            attendants: HashMap::new(),
            ladder: Ladder::default(),
            link: None,
            unsent: Vec::new(),
            fallback_for: None,
            symptom: None,
            untold_failure: None,
            last_active: Instant::now(),
            next_heartbeat: Instant::now(),
            tails: Arc::default(),
        }
    }

    pub fn watch(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    pub fn record_lock(&self) -> Arc<tokio::sync::Mutex<()>> {
        self.record_lock.clone()
    }

    /// Ends only by being dropped. After a panic it keeps the actions that it has accepted, and takes the container
    /// over as a new server would.
    pub async fn run(&mut self) {
        let _saving = AbortOnDropHandle::new(tokio::spawn(self.saver.clone().run().in_current_span()));
        while AssertUnwindSafe(self.supervise()).catch_unwind().await.is_err() {
            tracing::error!("the runtime's supervisor panicked, and starts again");
            self.panics += 1;
            self.ladder = Ladder::default();
            self.may_have_others = true;
            self.fallback_for = None;
            self.lose_link(Symptom::Adopted);
            self.show_outage(None);
            sleep(PANIC_PAUSE).await;
        }
    }

    async fn supervise(&mut self) {
        if self.panics >= PANICS_BORNE {
            self.panics = 0;
            self.record.status = RuntimeStatus::Failed;
            self.publish();
            // What is about to be recorded as interrupted must not go on.
            _ = AssertUnwindSafe(self.world.engine.kill(&self.record.container)).catch_unwind().await;
            self.fail_all(&Code::Internal.because("the runtime's supervisor keeps failing; see the server's log"));
        }
        loop {
            let symptom = match self.record.status {
                RuntimeStatus::Stopped | RuntimeStatus::Failed => Some(self.rest().await),
                _ if self.link.is_none() => Some(self.symptom.take().unwrap_or(Symptom::Adopted)),
                _ => self.serve().await,
            };
            if let Some(symptom) = symptom {
                // What is large and rare is boxed, or each idle runtime would hold room for it.
                Box::pin(self.recover(symptom)).await;
            }
        }
    }

    /// Waits, with no container running, until somebody needs one.
    async fn rest(&mut self) -> Symptom {
        loop {
            if self.unsaved {
                self.save().await;
            }
            self.serve_downloads();
            if let Some(Request::Stop(reply)) = self.requests.pop_front_if(|first| matches!(first, Request::Stop(_))) {
                let _ = reply.send(Ok(self.pending.has_sent()));
            } else if self.pending.is_empty() && self.requests.is_empty() && self.held_answers.is_empty() {
                self.attend_at_rest().await;
            } else if let Some(error) = self.untold_failure.take() {
                self.fail_all(&error);
            } else {
                self.end_rescue().await;
                return if self.record.status == RuntimeStatus::Stopped { Symptom::Asleep } else { Symptom::Failed };
            }
        }
    }

    fn publish(&mut self) {
        self.unsaved = true;
        self.show();
    }

    /// Lets callers see the record as it is now.
    pub fn show(&self) {
        self.view.send_modify(|view| view.record = Arc::new(self.record.clone()));
    }

    /// A failing store does not stop a recovery; the next heartbeat tries again.
    async fn save(&mut self) {
        self.publish();
        let record_lock = self.record_lock.clone();
        let _saving = record_lock.lock().await;
        if let Err(error) = self.world.ledger.save(&self.record).await {
            return tracing::error!(%error, "could not save the runtime's record");
        }
        self.unsaved = false;
        self.claims_unsaved = false;
        self.view.send_modify(|view| view.stored_notices = self.record.notices.count());
    }

    /// For a record that must be stored before something is done that cannot be undone.
    async fn save_before_going_on(&mut self) {
        self.save().await;
        while self.unsaved {
            self.meanwhile(sleep(OUTAGE_POLL)).await;
            self.save().await;
        }
    }
}

fn is_outage(error: &Error) -> bool {
    error.code == Code::EngineUnavailable
}
