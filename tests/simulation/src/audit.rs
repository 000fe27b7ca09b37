//! The invariants. Each answer is checked as it arrives, and everything once the faults are over.
//!
//! Two more are checked by the engine, as it removes things: see `containers`. Files are checked as each action
//! starts: see `expected`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::TryStreamExt;
use lifeboat_core::{Core, history_store::StoredCatalog, lifecycle};
use lifeboat_history::History;
use lifeboat_protocol::{
    ActionId, Code, ConversationId, Observation, Remark, RuntimeId, Status,
    event::EventBody,
    observation::{Cause, Loss, Method, Recovery},
};
use tokio::time::{Instant, sleep};

use crate::{
    callers,
    containers::{Fact, Name},
    episode::{self, SWEEP},
    expected::{Disappearance, Lost, Place, Writer},
    objects::FakeObjects,
    store,
    work::{Job, command_of},
    world::{Shared, World},
};

/// For whatever was under way when the faults stopped.
const PROGRESS: Duration = Duration::from_secs(300);
/// An action may still meet a recovery that gives up. The one after it starts afresh.
const TRIES: usize = 3;

/// The words of a broken invariant.
type Verdict<T = ()> = Result<T, String>;

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise()) }
}

/// Whether the notices name the action whose change went, or count it among those that they do not list.
fn names(notices: &[&Recovery], writer: Writer) -> bool {
    let Writer::Action(job) = writer else { return true };
    notices.iter().any(|notice| notice.message.contains(&command_of(job)) || notice.message.contains("earlier actions"))
}

impl World {
    pub fn receive(&mut self, job: usize, outcome: &Observation) {
        let code = outcome.error.as_ref().map(|error| error.code);
        let notices: Vec<_> =
            outcome.recoveries.iter().map(|notice| (notice.cause, notice.method, &notice.lost)).collect();
        self.log(format_args!(
            "action{job} is answered: {:?} {code:?}, attempts {}, notices {notices:?}",
            outcome.status, outcome.attempts
        ));
        self.work.unfinished.remove(&job);
        self.work.jobs[job].answer = Some((self.now, outcome.clone()));
        self.note_saved_by_answer(job, outcome);
        if let Err(words) = self.check_answer(&self.work.jobs[job], outcome) {
            self.violate(format_args!("action{job}: {words}"));
        }
    }

    /// A conversation's working directory is safe from the answer on, even if it is no volume, unless that says not.
    fn note_saved_by_answer(&mut self, job: usize, outcome: &Observation) {
        let project = &self.work.projects[self.work.jobs[job].project];
        let is_promised = project.spec.keep_working_dir == Some(false)
            && project.users[self.work.jobs[job].user].conversation.is_some()
            && outcome.status == Status::Completed
            && !outcome.remarks.iter().any(|remark| matches!(remark, Remark::Unsaved { .. }));
        if let Some(runtime) = project.runtime.filter(|_| is_promised) {
            self.engine.sandbox(runtime).expected.note_saved(|other| (other == job).then_some(self.now));
        }
    }

    pub fn receive_not_found(&mut self, job: usize) {
        self.log(format_args!("action{job} is answered: not found"));
        self.work.unfinished.remove(&job);
        self.note_gone(self.work.jobs[job].project, self.work.jobs[job].user);
    }

    /// The server knows no such runtime or conversation.
    pub fn note_gone(&mut self, number: usize, user: usize) {
        let rolled_back = self.has_happened(number, &[Fact::RolledBack]);
        let project = &mut self.work.projects[number];
        project.users[user].is_gone = true;
        project.is_gone |= user == 0;
        if !project.is_deleted && !project.users[user].is_deleted && !rolled_back {
            self.violate(format_args!("user{user} of project{number} is gone, though nobody deleted it"));
        }
    }

    fn has_happened(&self, project: usize, any_of: &[Fact]) -> bool {
        self.has_befallen(self.work.projects[project].runtime.unwrap_or_default(), any_of)
    }

    pub fn has_befallen(&self, runtime: RuntimeId, any_of: &[Fact]) -> bool {
        let sandbox = self.engine.sandboxes.get(&runtime);
        any_of.iter().any(|fact| self.engine.facts.contains(fact) || sandbox.is_some_and(|it| it.facts.contains(fact)))
    }

    fn is_deleted(&self, job: &Job) -> bool {
        let project = &self.work.projects[job.project];
        project.is_deleted || project.users[job.user].is_deleted
    }

    /// An answer says nothing that has not happened.
    fn check_answer(&self, job: &Job, outcome: &Observation) -> Verdict {
        let happened = |facts: &[Fact]| self.has_happened(job.project, facts);
        let has_cause = match outcome.error.as_ref().map(|error| error.code) {
            None => outcome.status == Status::Completed && job.starts > 0,
            Some(Code::CutOff) => true,
            Some(Code::Cancelled) => job.is_cancelled || self.is_deleted(job),
            Some(Code::Internal) => happened(&[Fact::Panic]),
            // An engine that is away, or starts nothing, is waited for.
            Some(Code::RuntimeDisconnected) => happened(&[Fact::ContainerFault, Fact::WrongAnswer, Fact::ImagePruned]),
            Some(_) => false,
        };
        require(has_cause, || format!("nothing has happened that explains {:?}", outcome.error))?;
        match outcome.recoveries.iter().find(|notice| !self.is_true(job.project, notice)) {
            Some(notice) => Err(format!("this is not true: {}", notice.message)),
            None => Ok(()),
        }
    }

    fn is_true(&self, number: usize, notice: &Recovery) -> bool {
        let happened = |facts: &[Fact]| self.has_happened(number, facts);
        let project = &self.work.projects[number];
        let Some(sandbox) = project.runtime.and_then(|runtime| self.engine.sandboxes.get(&runtime)) else {
            return false;
        };
        let cause_is_true = match notice.cause {
            Cause::Oom => happened(&[Fact::OutOfMemory]),
            Cause::Removed => {
                !self.engine.keeps_containers || happened(&[Fact::Removed, Fact::RolledBack, Fact::WrongAnswer])
            }
            Cause::EngineRestart => happened(&[Fact::EngineAway, Fact::WrongAnswer]),
            Cause::StoreRollback => happened(&[Fact::RolledBack]),
            Cause::NodeLost => false,
            Cause::Killed | Cause::Unresponsive | Cause::Requested => true,
        };
        let has_changed = self.work.jobs.iter().any(|job| job.project == number && job.writes.is_some());
        let restore_may_fail = happened(&[Fact::HistoryAway, Fact::ImagePruned, Fact::RolledBack]);
        let is_rewound = sandbox.expected.last_rewind.is_some();
        cause_is_true
            && (notice.method != Method::Rewind || is_rewound)
            && notice.lost.iter().all(|loss| match loss {
                Loss::Processes => sandbox.guests_started > 1 && (has_changed || happened(&[Fact::RolledBack])),
                Loss::ShellState => happened(&[Fact::JournalDamaged]) || (is_rewound && restore_may_fail),
                Loss::FilesOutsideWorkspace => {
                    sandbox.containers_made > 1 || project.spec.read_only || restore_may_fail
                }
                Loss::Workspace => happened(&[Fact::WorkspaceRemoved]) || (is_rewound && restore_may_fail),
                Loss::RecentWrites => happened(&[Fact::Rebooted]),
                Loss::Log => happened(&[Fact::RolledBack]),
            })
    }

    /// No start goes uncounted. `stored` is the outcome that the store has now.
    fn check_starts(&self, job: &Job, stored: Option<&Observation>) -> Verdict {
        let happened = |fact| self.has_happened(job.project, &[fact]);
        // With both the store and the journal behind, nobody is left who knows.
        if happened(Fact::RolledBack) && !job.has_sound_journal {
            return Ok(());
        }
        let outcomes: Vec<_> = job.answer.iter().map(|(_, answer)| answer).chain(stored).collect();
        let counted = outcomes.iter().map(|outcome| outcome.attempts).max().unwrap_or(0);
        let admits_doubt = outcomes.iter().any(|outcome| outcome.remarks.contains(&Remark::StartsUncounted));
        let count_was_lost = self.is_deleted(job)
            || (happened(Fact::RolledBack) && stored.is_none_or(|outcome| outcome.status == Status::Interrupted));
        let allowed = match job.may_be_replayed() {
            true if admits_doubt || count_was_lost => u32::MAX,
            true => counted,
            false => counted.max(count_was_lost.into()).min(1),
        };
        require(job.starts <= allowed, || format!("it started {} times, and `attempts` is {counted}", job.starts))
    }

    /// Whatever the action found lost was named to its user by the time of its answer, and did not go without cause.
    fn check_losses(&self, job: &Job, stored: &BTreeMap<ActionId, Observation>) -> Verdict {
        let project = &self.work.projects[job.project];
        let can_be_told = project.usable_users().contains(&job.user);
        let Some((answered_at, answer)) = job.answer.as_ref().filter(|_| can_be_told) else { return Ok(()) };
        // An action that is cancelled or given up in the middle of a recovery leaves the notice to the next.
        let due = if answer.status == Status::Completed { *answered_at } else { u64::MAX };
        let happened = |facts: &[Fact]| self.has_happened(job.project, facts);
        let told_since = |since: u64| {
            let mut notices = Vec::new();
            for other in self.work.jobs.iter().filter(|other| other.project == job.project && other.user == job.user) {
                let Some((at, answer)) = other.answer.as_ref().filter(|_| other.sent_at <= due) else { continue };
                if *at > since {
                    notices.extend(&answer.recoveries);
                }
                // A store that went back gives an action a second outcome, which its user finds in the log.
                let second = stored.get(&other.id).filter(|outcome| *outcome != answer);
                notices.extend(second.into_iter().flat_map(|outcome| &outcome.recoveries));
            }
            notices
        };
        for &Disappearance { lost, last_there } in &job.found_lost {
            let notices = told_since(last_there);
            let was_told = |any_of: &[Loss]| notices.iter().flat_map(|it| &it.lost).any(|loss| any_of.contains(loss));
            let is_named = match lost {
                // With both the store and the journal behind, nobody is left who knows.
                _ if happened(&[Fact::RolledBack]) && !job.has_sound_journal => true,
                // An action's intent goes with its conversation, so a later server knows nothing of what it did.
                Lost::Process(other) | Lost::File(_, _, Writer::Action(other) | Writer::Process(other))
                    if self.is_deleted(&self.work.jobs[other]) && self.work.jobs[other].answer.is_none() =>
                {
                    true
                }
                Lost::Process(_) => was_told(&[Loss::Processes]),
                Lost::Rewound if happened(&[Fact::RolledBack, Fact::HistoryAway]) => true,
                Lost::Rewound => notices.iter().any(|notice| notice.method == Method::Rewind),
                // The store alone knew that the volume had been made again.
                Lost::File(_, Place::Workspace, _) if happened(&[Fact::RolledBack]) => true,
                Lost::File(path, place, writer) => {
                    self.check_loss_has_cause(job.project, path, place)?;
                    let loss = match place {
                        Place::Workspace => Loss::Workspace,
                        Place::Outside | Place::Memory => Loss::FilesOutsideWorkspace,
                        Place::Shells => Loss::ShellState,
                    };
                    let is_of_process = matches!(writer, Writer::Process(_)) && was_told(&[Loss::Processes]);
                    // Of a user who was away for more notices than are kept, the earlier ones are merged.
                    let is_vague =
                        notices.len() >= 16 || place == Place::Shells || self.may_lose_more_than_unsaved(job.project);
                    is_of_process || (was_told(&[loss, Loss::RecentWrites]) && (is_vague || names(&notices, writer)))
                }
            };
            require(is_named, || format!("its user was never told of {lost:?}, last there at {last_there}"))?;
        }
        Ok(())
    }

    /// Then no list of actions can say what has gone.
    fn may_lose_more_than_unsaved(&self, project: usize) -> bool {
        use Fact::{Broken, HistoryAway, ImagePruned, OutOfMemory, Rebooted, RolledBack};
        self.has_happened(project, &[Broken, HistoryAway, ImagePruned, OutOfMemory, Rebooted, RolledBack])
    }

    fn check_loss_has_cause(&self, project: usize, path: &str, place: Place) -> Verdict {
        use Fact::{Broken, FaultInRecovery, HistoryAway, ImagePruned, Rebooted, Removed, WillNotStart, WrongAnswer};
        let causes = [Removed, Broken, WillNotStart, ImagePruned, Rebooted, WrongAnswer, FaultInRecovery, HistoryAway];
        let had_cause = place != Place::Outside || !self.engine.keeps_containers || self.has_happened(project, &causes);
        require(had_cause, || format!("{path} has changed, though no fault touched it"))
    }

    /// A runtime that has just worked has one container, and a journal with nothing left to acknowledge.
    fn check_tidy(&self, project: usize) -> Verdict {
        let Some(runtime) = self.work.projects[project].runtime else { return Ok(()) };
        let containers = self.engine.containers_of(runtime);
        let is_alone = containers.len() == 1 && self.engine.named(runtime, Name::Own).is_some();
        require(is_alone, || format!("project{project} has the containers {containers:?}"))?;
        let folders = self.engine.sandboxes[&runtime].state_folder.iter();
        let claims: Vec<_> =
            folders.flat_map(|folder| folder.lock().claims()).map(|id| self.work.name_of(id)).collect();
        require(claims.is_empty(), || format!("the journal of project{project} still has {claims:?}"))
    }

    fn leftovers(&self) -> Vec<String> {
        let is_left = |(runtime, sandbox): &(_, &crate::containers::Sandbox)| {
            self.engine.holds(*runtime) && !sandbox.facts.contains(&Fact::Forgotten)
        };
        let sandboxes = self.engine.sandboxes.iter().map(|(runtime, sandbox)| (*runtime, sandbox));
        // A store that went back has no record of the packs that were written since.
        let is_rolled_back = self.engine.sandboxes.values().any(|sandbox| sandbox.facts.contains(&Fact::RolledBack));
        let spaces = BTreeSet::from_iter(self.bucket.spaces().filter(|_| !is_rolled_back));
        let spaces = spaces.into_iter().filter(|space| !self.database.is_shared_space(*space));
        let packs_of = |space| {
            let sandbox = self.engine.sandboxes.get(&RuntimeId(space));
            format!("packs of {}", sandbox.map_or("an index", |sandbox| &sandbox.name))
        };
        sandboxes
            .filter(is_left)
            .map(|(_, sandbox)| sandbox.name.clone())
            .chain(self.database.tables_in_use())
            .chain(spaces.map(packs_of))
            .collect()
    }
}

pub async fn run(core: &Arc<Core>, shared: &Shared) {
    let verdict = audit(core, shared).await;
    let mut world = shared.lock();
    match verdict {
        Ok(()) => world.is_finished = true,
        Err(words) => world.violate(words),
    }
    world.earlier_event.notify_one();
}

async fn audit(core: &Arc<Core>, shared: &Shared) -> Verdict {
    until_all_answered(core, shared).await?;
    let projects = shared.lock().work.projects.len();
    for project in 0..projects {
        check_works(core, shared, project).await?;
    }
    let project = {
        let mut world = shared.lock();
        for number in 0..world.work.jobs.len() {
            let is_damaged = world.has_happened(world.work.jobs[number].project, &[Fact::JournalDamaged]);
            world.work.jobs[number].has_sound_journal = !is_damaged;
        }
        let is_usable = |project: &usize| world.work.projects[*project].usable_users().contains(&0);
        let usable = Vec::from_iter((0..projects).filter(is_usable));
        world.chance.pick(&usable)
    };
    if let Some(project) = project {
        check_quiet_recovery(core, shared, project).await?;
    }
    check_history_is_whole(shared).await?;
    let outcomes = stored_outcomes(core, shared).await?;
    {
        let world = shared.lock();
        for (number, job) in world.work.jobs.iter().enumerate() {
            let stored = outcomes.get(&job.id);
            let may_differ = world.is_deleted(job) || world.has_happened(job.project, &[Fact::RolledBack]);
            let answer = job.answer.as_ref().map(|(_, answer)| answer);
            require(may_differ || answer == stored, || format!("it was answered {answer:?}, and stored as {stored:?}"))
                .and_then(|()| world.check_starts(job, stored))
                .and_then(|()| world.check_losses(job, &outcomes))
                .map_err(|words| format!("action{number}: {words}"))?;
        }
    }
    delete_everything(core, shared).await.map_err(|error| format!("a deletion failed: {error}"))?;
    until(shared, 3 * SWEEP, |world| world.leftovers().is_empty()).await;
    let leftovers = shared.lock().leftovers();
    require(leftovers.is_empty(), || format!("these are left behind: {leftovers:?}"))
}

/// Waits for that, but no longer than `limit`.
async fn until(shared: &Shared, limit: Duration, is_done: impl Fn(&World) -> bool) {
    let start = Instant::now();
    while !is_done(&shared.lock()) && start.elapsed() < limit {
        sleep(Duration::from_millis(20) + start.elapsed() / 4).await;
    }
}

async fn until_all_answered(core: &Core, shared: &Shared) -> Verdict {
    let is_setting_up =
        |world: &World| world.work.projects.iter().any(|project| project.is_usable() && !project.is_set_up);
    let is_done =
        |world: &World| world.work.unfinished.is_empty() && core.in_flight.count() == 0 && !is_setting_up(world);
    until(shared, PROGRESS, is_done).await;
    let world = shared.lock();
    require(is_done(&world), || {
        format!(
            "no progress: {} actions are in flight, and callers wait for {:?}",
            core.in_flight.count(),
            world.work.unfinished
        )
    })
}

/// Returns the notices that it took.
async fn run_action(core: &Core, shared: &Shared, project: usize, user: usize) -> Verdict<Vec<Recovery>> {
    let mut notices = Vec::new();
    for _ in 0..TRIES {
        let job = shared.lock().add_job(project, user);
        shared.lock().earlier_event.notify_one();
        until_all_answered(core, shared).await?;
        let Some((_, answer)) = shared.lock().work.jobs[job].answer.clone() else { return Ok(notices) };
        notices.extend(answer.recoveries);
        if answer.status == Status::Completed {
            return Ok(notices);
        }
    }
    Err(format!("no progress: user{user} of project{project} cannot run an action"))
}

/// Saving catches up. After that, even a wiped engine loses nothing, and the notice says so.
async fn check_quiet_recovery(core: &Core, shared: &Shared, project: usize) -> Verdict {
    let id = shared.lock().work.projects[project].runtime.unwrap_or_default();
    let runtime = core.runtimes.get(id).map_err(|error| error.detail)?;
    until(shared, PROGRESS, |world| world.guests.alive.values().all(|guest| guest.processes.is_empty())).await;
    run_action(core, shared, project, 0).await?;
    let is_past_bound =
        |world: &World| world.bucket.max_gb.is_some() && runtime.history_status().unsaved_reason.is_some();
    until(shared, PROGRESS, |world| runtime.history_status().unsaved_actions == 0 || is_past_bound(world)).await;
    if is_past_bound(&shared.lock()) && runtime.history_status().unsaved_actions > 0 {
        return Ok(());
    }
    let steps = runtime.steps().await.map_err(|error| error.detail)?;
    {
        let mut world = shared.lock();
        let status = runtime.history_status();
        if status.unsaved_actions > 0 {
            return require(is_past_bound(&world), || format!("no progress: project{project} has {status:?}"));
        }
        // A rewind that was asked for earlier may have come in between, and an action that reads starts no save.
        if steps.last().is_some_and(|step| !step.activity.processes.is_empty()) {
            return Ok(());
        }
        world.note_what_is_saved();
        world.log("the engine is wiped");
        world.wipe_engine();
    }
    let notices = run_action(core, shared, project, 0).await?;
    let may_lose = shared.lock().has_happened(project, &[Fact::ImagePruned, Fact::Broken]);
    match notices.iter().find(|notice| !notice.lost.is_empty() && !may_lose) {
        Some(notice) => Err(format!("all was saved and nothing ran, yet: {}", notice.message)),
        None => Ok(()),
    }
}

/// Every stored step can be read, by a server that has nothing in memory.
async fn check_history_is_whole(shared: &Shared) -> Verdict {
    // A store that went back has steps again whose packs were collected.
    if shared.lock().engine.sandboxes.values().any(|sandbox| sandbox.facts.contains(&Fact::RolledBack)) {
        return Ok(());
    }
    let catalog = StoredCatalog { store: Arc::new(store::open(shared)), vault: Arc::new(episode::vault()) };
    let history = History::open(Default::default(), Arc::new(FakeObjects(shared.clone())), Arc::new(catalog));
    let verdict = async { history.await?.verify().await }.await.map_err(|error| error.detail)?;
    require(verdict.damage.is_empty(), || format!("the history is damaged: {}", verdict.damage.join("; ")))
}

/// Every user can run an action again, and the workspace can be downloaded.
async fn check_works(core: &Core, shared: &Shared, project: usize) -> Verdict {
    let users = shared.lock().work.projects[project].usable_users();
    for user in users {
        run_action(core, shared, project, user).await?;
    }
    let runtime = Some(&shared.lock().work.projects[project]).filter(|it| it.is_usable()).and_then(|it| it.runtime);
    let Some(runtime) = runtime else { return Ok(()) };
    callers::download(core, runtime)
        .await
        .map_err(|error| format!("project{project} cannot be downloaded: {error}"))?;
    until(shared, PROGRESS, |world| world.check_tidy(project).is_ok()).await;
    shared.lock().check_tidy(project)
}

async fn stored_outcomes(core: &Core, shared: &Shared) -> Verdict<BTreeMap<ActionId, Observation>> {
    let mut outcomes = BTreeMap::new();
    for id in core.conversations.select(&Default::default()).await.map_err(|error| error.detail)? {
        outcomes.extend(outcomes_in_log(core, id).await?);
    }
    let jobs = shared.lock().work.jobs.len();
    for job in 0..jobs {
        let id = shared.lock().work.jobs[job].id;
        if let (runtime, None) = callers::place_of(shared, job)
            && let Ok(mut action) = core.actions.find(runtime, None, id).await
        {
            outcomes.insert(id, Arc::unwrap_or_clone(action.outcome().await.map_err(|error| error.detail)?));
        }
    }
    require(!shared.lock().database.has_unfinished_intents(), || "the store has an intent with no outcome".into())?;
    Ok(outcomes)
}

/// The log has no gaps, and one outcome after each action.
async fn outcomes_in_log(core: &Core, id: ConversationId) -> Verdict<Vec<(ActionId, Observation)>> {
    let read = async { core.conversations.get(id).await?.read(0).try_collect::<Vec<_>>().await };
    let mut open = Vec::new();
    let mut outcomes = Vec::new();
    for (seq, event) in (1..).zip(read.await.map_err(|error| error.detail)?) {
        require(event.seq == seq, || format!("a log has event {} in the place of {seq}", event.seq))?;
        match event.body {
            EventBody::Action { action_id, .. } => {
                let is_new = !open.contains(&action_id) && outcomes.iter().all(|(other, _)| *other != action_id);
                require(is_new, || "a log has an action twice".into())?;
                open.push(action_id);
            }
            EventBody::Observation { action_id, observation } => {
                require(open.contains(&action_id), || "a log has an outcome for no open action".into())?;
                open.retain(|other| *other != action_id);
                outcomes.push((action_id, *observation));
            }
            _ => {}
        }
    }
    require(open.is_empty(), || "a log has an action with no outcome".into())?;
    Ok(outcomes)
}

async fn delete_everything(core: &Arc<Core>, shared: &Shared) -> lifeboat_protocol::Result<()> {
    shared.lock().log("everything is deleted");
    shared.lock().work.projects.iter_mut().for_each(|project| project.is_deleted = true);
    for id in core.conversations.select(&Default::default()).await? {
        lifecycle::delete(core, core.conversations.get(id).await?).await?;
    }
    for checkpoint in core.checkpoints.list() {
        core.checkpoints.delete(checkpoint.id).await?;
    }
    for runtime in core.runtimes.list() {
        core.runtimes.delete(runtime.id()).await?;
    }
    Ok(())
}
