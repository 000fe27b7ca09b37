//! Keeps one runtime supplied with a working container.
//!
//!   Creating -> Ready <-> Recovering -> Failed
//!                 |           ^           |
//!              Stopped -------+-----------+     (an action wakes either)
//!
//! Only this task changes the record. No step of recovery deletes a kept path.

mod connect;
mod recover;
mod requests;
mod serve;
mod steps;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;
use lifeboat_protocol::{
    ActionId, CheckpointId, Code, Error, Observation, Result, Scope, Status,
    message::{Attendance, Drawn, FromGuest, Screen, Start, ToGuest, Typing, Vitals},
    observation::Cause,
    state::{Migration, RuntimeStatus, Switch},
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::Instant,
};
use tokio_util::sync::DropGuard;

use self::recover::Symptom;
use crate::{
    Checkpoint, Ledger, Record, Settings, Submission,
    engine::{Engine, Owner},
    link::{Link, pipe::Pipes, tails::Tails},
    policy::{
        ladder::{Ladder, Rules},
        pending::{Pending, Settled},
    },
    usage::History,
};

/// What all supervisors share.
pub struct World {
    pub engine: Arc<dyn Engine>,
    pub ledger: Arc<dyn Ledger>,
    pub settings: Settings,
}

impl World {
    pub async fn purge(&self, owner: Owner) {
        if let Err(error) = self.engine.remove(owner).await {
            tracing::warn!(%error, ?owner, "left containers or volumes to be collected later");
        }
    }
}

/// Taken at any time, even in the middle of a recovery.
pub enum Command {
    Submit(Box<Submission>, oneshot::Sender<Observation>),
    /// Dropping the guard cancels it.
    BeginErrand(Box<Submission>, DropGuard, oneshot::Sender<Observation>),
    EndErrand(Box<Observation>),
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
    Request(Request),
}

/// Served one at a time, while the guest works.
pub enum Request {
    Pipes(oneshot::Sender<Result<Arc<Pipes>>>),
    Stop(oneshot::Sender<Result<()>>),
    Migrate(Migration, oneshot::Sender<Result<()>>),
    Checkpoint(CheckpointId, oneshot::Sender<Result<Checkpoint>>),
}

pub struct View {
    pub record: Arc<Record>,
    /// Why the engine cannot be reached, while recovery waits for it.
    pub outage: Option<Error>,
    /// The latest fault, and when it was understood.
    pub fault: Option<(Instant, Cause)>,
    pub usage: History,
}

struct Waiter {
    reply: oneshot::Sender<Observation>,
    scope: Scope,
    joined: Timestamp,
    unseen: bool,
    notices_before: u64,
}

/// An action that the server carries out itself.
struct Errand {
    waiter: Waiter,
    wanted: Option<DropGuard>,
}

pub struct Supervisor {
    world: Arc<World>,
    rules: Rules,
    record: Record,
    /// The record has changes that the ledger lacks.
    unsaved: bool,
    view: watch::Sender<View>,
    commands: mpsc::UnboundedReceiver<Command>,
    requests: VecDeque<Request>,
    pending: Pending<Waiter>,
    errands: HashMap<ActionId, Errand>,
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
    pub fn new(world: Arc<World>, record: Record, commands: mpsc::UnboundedReceiver<Command>) -> Self {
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
            }),
            pending: Pending::new(&rules),
            world,
            rules,
            record,
            unsaved: false,
            commands,
            requests: VecDeque::new(),
            errands: HashMap::new(),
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

    /// Ends only by being dropped.
    pub async fn run(&mut self) {
        loop {
            let symptom = match self.record.status {
                RuntimeStatus::Stopped | RuntimeStatus::Failed => Some(self.rest().await),
                _ if self.link.is_none() => Some(self.symptom.take().unwrap_or(Symptom::Adopted)),
                _ => self.serve().await,
            };
            if let Some(symptom) = symptom {
                self.recover(symptom).await;
            }
        }
    }

    /// Waits, with no container running, until somebody needs one.
    async fn rest(&mut self) -> Symptom {
        loop {
            if let Some(Request::Stop(reply)) = self.requests.pop_front_if(|first| matches!(first, Request::Stop(_))) {
                let _ = reply.send(Ok(()));
            } else if self.pending.is_empty() && self.requests.is_empty() {
                self.attend().await;
            } else if let Some(error) = self.untold_failure.take() {
                self.fail_all(&error);
            } else {
                return if self.record.status == RuntimeStatus::Stopped { Symptom::Asleep } else { Symptom::Failed };
            }
        }
    }

    /// `sent_in` is the journal's epoch, for an action that an earlier server accepted.
    pub fn accept(&mut self, submission: Submission, sent_in: Option<String>, reply: oneshot::Sender<Observation>) {
        let waiter = self.waiter(&submission, reply);
        let Submission { id, scope, action, working_dir, .. } = submission;
        let mut plan = self.world.settings.timeouts.plan(&action);
        plan.working_dir = working_dir;
        let term = self.world.settings.term;
        self.pending.accept(Start { id, attempt: 1, term, scope, action, plan }, sent_in, waiter);
    }

    fn waiter(&self, submission: &Submission, reply: oneshot::Sender<Observation>) -> Waiter {
        let &Submission { scope, joined, unseen, .. } = submission;
        Waiter { reply, scope, joined, unseen, notices_before: self.record.notices.count() }
    }

    fn has_actions(&self) -> bool {
        !self.pending.is_empty() || !self.errands.is_empty()
    }

    /// Handles the next command or message. Safe to cancel.
    async fn attend(&mut self) {
        let message = async {
            match &mut self.link {
                Some(link) => link.receive().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            message = message => self.hear(message),
            Some(command) = self.commands.recv() => self.obey(command),
        }
        self.dispatch();
    }

    /// Goes on attending during a long wait.
    async fn meanwhile<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return done,
                () = self.attend() => {}
            }
        }
    }

    fn obey_backlog(&mut self) {
        while let Ok(command) = self.commands.try_recv() {
            self.obey(command);
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Submit(submission, reply) => {
                self.accept(*submission, None, reply);
                self.listen_closely();
            }
            Command::BeginErrand(submission, wanted, reply) => {
                let errand = Errand { waiter: self.waiter(&submission, reply), wanted: Some(wanted) };
                self.errands.insert(submission.id, errand);
                self.listen_closely();
            }
            Command::EndErrand(observation) => {
                if let Some(errand) = self.errands.remove(&observation.action_id) {
                    if observation.status == Status::Completed {
                        self.ladder.count_afresh();
                    }
                    self.deliver((errand.waiter, *observation));
                }
            }
            Command::Cancel(id) if let Some(errand) = self.errands.get_mut(&id) => drop(errand.wanted.take()),
            Command::Acknowledge(id) => {
                self.pending.acknowledge(id);
                if self.unsaved {
                    self.next_heartbeat = Instant::now();
                }
                // Without a link there is no need: the next guest offers the outcome again, and is answered then.
                if let Some(link) = &self.link {
                    link.send(&ToGuest::Acknowledge(id));
                }
            }
            Command::Cancel(id) => match self.pending.cancel(id) {
                Some(settled) => self.deliver(settled),
                // Each new link is told again.
                None if self.pending.contains(id) => self.link.iter().for_each(|link| link.send(&ToGuest::Cancel(id))),
                None => {}
            },
            Command::CloseScope(scope) => {
                self.record.notices.forget(scope);
                self.pass(ToGuest::CloseScope(scope));
            }
            Command::Pass(message) => self.pass(*message),
            Command::Look(run, typing, reply) => match (&self.link, self.record.status) {
                (Some(link), _) if self.fallback_for.is_none() => {
                    link.send(&ToGuest::Look(run, typing));
                    self.looks.insert(run, reply);
                }
                (_, RuntimeStatus::Stopped | RuntimeStatus::Failed) => drop(reply.send(None)),
                _ => {}
            },
            Command::Attend(run, attendance, reply) => match (&self.link, self.record.status) {
                (Some(link), _) if self.fallback_for.is_none() => {
                    let nonce = uuid::Uuid::now_v7().as_u64_pair().1;
                    link.send(&ToGuest::Attend { nonce, run, attendance });
                    self.attendants.retain(|_, waiting| !waiting.is_closed());
                    self.attendants.insert(nonce, reply);
                }
                (_, RuntimeStatus::Stopped | RuntimeStatus::Failed) => drop(reply.send(None)),
                _ => {}
            },
            Command::Alarm => self.next_heartbeat = Instant::now(),
            Command::Request(request) => {
                self.requests.push_back(request);
                self.listen_closely();
            }
        }
    }

    fn hear(&mut self, message: Option<FromGuest>) {
        match message {
            None => self.notice(Symptom::LinkBroke),
            Some(FromGuest::Finished(observation)) => {
                let (id, succeeded) = (observation.action_id, observation.status != Status::Interrupted);
                if let Some(settled) = self.pending.finish(*observation) {
                    if succeeded {
                        self.ladder.count_afresh();
                    }
                    self.deliver(settled);
                } else if self.pending.may_forget(id) {
                    self.pass(ToGuest::Acknowledge(id));
                }
            }
            Some(FromGuest::Pong(vitals)) => self.hear_vitals(vitals),
            Some(FromGuest::Epoch(epoch)) => {
                self.record.epoch = epoch;
                self.publish();
            }
            Some(FromGuest::Screen(run, screen)) => drop(self.looks.remove(&run).map(|reply| reply.send(screen))),
            Some(FromGuest::Drawn(nonce, drawn)) => drop(self.attendants.remove(&nonce).map(|reply| reply.send(drawn))),
            Some(FromGuest::Installed) if self.world.engine.keeps_containers() => {
                (self.record.checkpoint_due, self.unsaved) = (true, true)
            }
            // The link deals with the rest.
            Some(_) => {}
        }
    }

    fn hear_vitals(&mut self, Vitals { busy, fault, usage }: Vitals) {
        if let Some(usage) = usage {
            // Nobody waits for a sample, so nobody is woken.
            self.view.send_if_modified(|view| {
                view.usage.note(Timestamp::now(), self.record.generation, usage);
                false
            });
        }
        match fault {
            Some(fault) => self.notice(Symptom::Broken(fault)),
            None if busy => self.last_active = Instant::now(),
            None => {}
        }
    }

    fn show_fault(&self, cause: Cause) {
        self.view.send_modify(|view| view.fault = Some((Instant::now(), cause)));
    }

    fn notice(&mut self, symptom: Symptom) {
        self.link = None;
        self.looks.clear();
        self.attendants.clear();
        self.symptom = Some(symptom);
    }

    fn pass(&mut self, message: ToGuest) {
        // Only a scope's latest secrets wait, so that they neither pile up nor arrive after newer ones.
        if let ToGuest::SetSecrets(scope, _) = &message {
            self.unsent.retain(|waiting| !matches!(waiting, ToGuest::SetSecrets(of, _) if of == scope));
        }
        match &self.link {
            Some(link) => link.send(&message),
            None => self.unsent.push(message),
        }
    }

    fn dispatch(&mut self) {
        let Some(link) = &self.link else { return };
        let admitted = |id| self.fallback_for.as_ref().is_none_or(|ids| ids.contains(&id));
        for start in self.pending.dispatch(&self.record.epoch, admitted) {
            link.send(&ToGuest::Start(Box::new(start)));
        }
    }

    fn deliver(&mut self, (waiter, mut observation): Settled<Waiter>) {
        let notices = &mut self.record.notices;
        observation.recoveries = match waiter.unseen {
            true => notices.during(waiter.notices_before),
            false => notices.tell(waiter.scope, waiter.joined, waiter.notices_before),
        };
        // Saved once the outcome is stored: a dying server repeats a notice rather than lose it.
        self.unsaved |= !observation.recoveries.is_empty();
        self.last_active = Instant::now();
        let _ = waiter.reply.send(observation);
    }

    /// Nobody is left waiting.
    fn fail_all(&mut self, error: &Error) {
        self.obey_backlog();
        for mut settled in self.pending.abandon(error) {
            self.tails.fill(&mut settled.1);
            self.deliver(settled);
        }
        for request in self.requests.drain(..) {
            request.refuse(error.clone());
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
        match self.world.ledger.save(&self.record).await {
            Ok(()) => self.unsaved = false,
            Err(error) => tracing::error!(%error, "could not save the runtime's record"),
        }
    }
}

fn is_outage(error: &Error) -> bool {
    error.code == Code::EngineUnavailable
}
