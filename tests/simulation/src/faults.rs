//! What can go wrong, and when it does.
//!
//! A fault comes after a chosen number of events, so most come where much is happening: in the middle of a recovery
//! or a commit. Each episode has only some of the kinds, which lets rare combinations of them occur often.

use lifeboat_protocol::{RuntimeId, observation::Cause};
use lifeboat_runtime::engine::ContainerState;

use crate::{
    containers::{Fact, IMAGE_NAME, WrongAnswer},
    volumes::BREAKAGE,
    work::Request,
    world::{Chance, Millis, World, tick_at},
};

/// Linux writes a changed page out within about this long.
const UNSYNCED: Millis = 30_000;

macro_rules! faults {
    ($($name:ident),* $(,)?) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
        #[value(rename_all = "verbatim")]
        pub enum Fault {
            $($name),*
        }

        impl Fault {
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

faults! {
    ContainerKilled, ContainerOutOfMemory, ContainerPaused, ContainerRemoved, ContainerWillNotStart, ContainerBroken,
    GuestHangs, LinkBreaks, VolumeRemoved, ImagePruned, DiskFull, Reboot, EngineWiped,
    EngineAway, EngineRestarts, EngineStalls, EngineStartsNothing, EngineRefuses, EngineLosesAnswer,
    EngineDeniesContainer,
    StoreFails, StoreStalls, StoreLosesAnswer, StoreGoesBack,
    ObjectsFail, ObjectsStall, ObjectsFull, ObjectsLoseAnswer,
    ServerDies, SupervisorPanics,
    ActionCancelled, ConversationDeleted, RuntimeDeleted, RuntimeStopped, RuntimeMigrated, RuntimeRewound,
    StepForked, CheckpointForked,
}

pub struct Faults {
    pub kinds: Vec<Fault>,
    left: u64,
    events_before_next: u64,
    /// When the last of the faults that end by themselves does.
    last_until: Millis,
    /// Those that hit work under way.
    pub hits: Vec<Fault>,
}

impl Faults {
    pub fn new(chance: &mut Chance) -> Self {
        let share = chance.between(5..=50);
        let mut kinds: Vec<_> = Fault::ALL.iter().copied().filter(|_| chance.percent(share)).collect();
        kinds.extend(chance.pick(Fault::ALL));
        // The history is at stake only if files are lost or asked for, and then something interrupts the restore.
        if chance.percent(40) {
            kinds.retain(|_| chance.percent(20));
            kinds.extend(chance.pick(&[Fault::RuntimeRewound, Fault::StepForked, Fault::CheckpointForked]));
            kinds.extend(chance.pick(&[Fault::ContainerRemoved, Fault::VolumeRemoved, Fault::EngineWiped]));
            kinds.extend(chance.pick(&[Fault::ServerDies, Fault::ContainerKilled, Fault::LinkBreaks]));
            kinds.extend(chance.pick(Fault::ALL));
        }
        Self { kinds, left: chance.between(10..=100), events_before_next: 40, last_until: 0, hits: Vec::new() }
    }

    pub fn are_over(&self) -> bool {
        self.left == 0
    }
}

impl World {
    pub fn count_down_to_fault(&mut self) {
        // Making a runtime takes many events, and few would ever be made if each of those counted.
        let has_runtime = self.work.projects.iter().any(|project| project.is_set_up && project.is_usable());
        if self.faults.are_over() || (!has_runtime && self.chance.percent(85)) {
            return;
        }
        self.faults.events_before_next -= 1;
        if self.faults.events_before_next > 0 {
            return;
        }
        let together = if self.chance.percent(25) { 2 } else { 1 };
        for _ in 0..self.faults.left.min(together) {
            self.faults.left -= 1;
            if let Some(fault) = self.chance.pick(&self.faults.kinds) {
                self.inject(fault);
            }
        }
        let most = if self.chance.percent(50) { 16 } else { 200 };
        self.faults.events_before_next = self.chance.between(1..=most);
        if self.faults.are_over() {
            self.engine.next_answer = None;
            self.database.loses_next_answer = false;
            self.bucket.loses_next_answer = false;
            self.after(self.faults.last_until.saturating_sub(self.now), Self::begin_audit);
        }
    }

    /// For a moment that is short, and rare among the others.
    pub fn invite_fault(&mut self) {
        if self.chance.percent(40) {
            let most = if self.chance.percent(50) { 3 } else { 25 };
            self.faults.events_before_next = self.faults.events_before_next.min(self.chance.between(1..=most));
        }
    }

    fn begin_audit(&mut self) {
        if self.server.takes_requests && self.database.is_writable_by(self.server.life) {
            self.log("the faults are over");
            self.work.requests.push(Request::Audit);
        } else {
            self.after(100, Self::begin_audit);
        }
    }

    /// The time at which a fault that begins now will end.
    fn lasting(&mut self, usual: Millis, rare: Millis) -> Millis {
        let until = self.now + self.chance.duration(usual, rare);
        self.faults.last_until = self.faults.last_until.max(until);
        until
    }

    fn inject(&mut self, fault: Fault) {
        self.note_what_is_saved();
        let has_work = !self.work.unfinished.is_empty();
        let line = self.trace.len();
        let struck = self.strike_everything(fault).map(|struck| struck.then(|| (String::new(), has_work)));
        let struck = struck.unwrap_or_else(|| {
            let (target, runtime) = self.strike_container(fault).or_else(|| self.make_request(fault))?;
            Some((target, self.work.has_work_on(runtime)))
        });
        if let Some((target, hit_work)) = struck {
            self.faults.hits.extend(hit_work.then_some(fault));
            self.log(format_args!("FAULT {fault:?} {target}"));
            if self.trace.len() > line {
                self.trace[line..].rotate_right(1);
            }
        }
    }

    fn note_container_fault(&mut self, runtime: RuntimeId) {
        let sandbox = self.engine.sandbox(runtime);
        sandbox.facts.insert(Fact::ContainerFault);
        if !std::mem::take(&mut sandbox.is_serving) {
            sandbox.facts.insert(Fact::FaultInRecovery);
        }
    }

    /// Whether it had any effect; `None` for a fault of another sort.
    fn strike_everything(&mut self, fault: Fault) -> Option<bool> {
        match fault {
            Fault::Reboot if !self.engine.keeps_containers => return Some(false),
            Fault::Reboot => self.reboot(),
            Fault::EngineAway => self.take_engine_away(),
            Fault::EngineRestarts => self.restart_engine(),
            Fault::EngineStalls => {
                self.engine.stalled_until = self.lasting(1000, 30_000).max(self.engine.stalled_until);
                self.engine.facts.insert(Fact::EngineAway);
            }
            Fault::EngineStartsNothing => {
                self.note_engine_trouble();
                self.engine.starts_nothing_until = self.lasting(3000, 20_000).max(self.engine.starts_nothing_until);
            }
            Fault::EngineRefuses => self.answer_wrongly(WrongAnswer::Refusal, Fact::WrongAnswer),
            Fault::EngineDeniesContainer => self.answer_wrongly(WrongAnswer::Denial, Fact::WrongAnswer),
            Fault::EngineLosesAnswer => self.answer_wrongly(WrongAnswer::Lost, Fact::EngineAway),
            Fault::SupervisorPanics => self.answer_wrongly(WrongAnswer::Panic, Fact::Panic),
            Fault::StoreFails => self.database.fails_until = self.lasting(600, 10_000).max(self.database.fails_until),
            Fault::StoreStalls => self.database.busy_until = self.lasting(600, 10_000).max(self.database.busy_until),
            Fault::StoreLosesAnswer => self.database.loses_next_answer = true,
            Fault::StoreGoesBack => self.roll_store_back(),
            Fault::ObjectsFail => self.bucket.fails_until = self.lasting(1500, 30_000).max(self.bucket.fails_until),
            Fault::ObjectsStall => self.bucket.busy_until = self.lasting(1000, 20_000).max(self.bucket.busy_until),
            Fault::ObjectsFull => self.bucket.full_until = self.lasting(3000, 30_000).max(self.bucket.full_until),
            Fault::ObjectsLoseAnswer => self.bucket.loses_next_answer = true,
            Fault::EngineWiped => self.wipe_engine(),
            Fault::ServerDies if !self.server_is_alive() => return Some(false),
            Fault::ServerDies => self.kill_server(),
            _ => return None,
        }
        Some(true)
    }

    fn note_engine_trouble(&mut self) {
        self.engine.facts.insert(Fact::EngineAway);
        // An engine that works between two failures of one step cannot be told from a container at fault.
        let ended = self.engine.away_until.max(self.engine.starts_nothing_until);
        if ended > 0 && (ended..ended + 500).contains(&self.now) {
            self.engine.facts.insert(Fact::WrongAnswer);
        }
    }

    fn answer_wrongly(&mut self, answer: WrongAnswer, fact: Fact) {
        self.engine.next_answer = Some(answer);
        self.engine.facts.insert(fact);
    }

    fn take_engine_away(&mut self) {
        self.note_engine_trouble();
        self.engine.away_until = self.lasting(1500, 130_000).max(self.engine.away_until);
        self.engine.alarms = None;
        self.guests.alive.values_mut().for_each(|guest| guest.wire = None);
    }

    fn restart_engine(&mut self) {
        self.take_engine_away();
        for id in Vec::from_iter(self.engine.containers.keys().cloned()) {
            if self.stop_container(&id, Cause::EngineRestart) {
                self.note_container_fault(self.engine.containers[&id].runtime);
            }
        }
    }

    fn reboot(&mut self) {
        self.restart_engine();
        self.engine.boot += 1;
        let since = tick_at(self.now.saturating_sub(UNSYNCED));
        let kept = self.engine.sandboxes.values().flat_map(|sandbox| sandbox.workspace.iter().chain(&sandbox.shells));
        let roots = self.engine.containers.values().map(|container| container.files.root());
        kept.chain(roots).for_each(|volume| volume.lock().lose_unsynced(since, &mut self.chance));
        for sandbox in self.engine.sandboxes.values_mut() {
            sandbox.facts.extend([Fact::Rebooted, Fact::JournalDamaged]);
            sandbox.state_folder.iter().for_each(|folder| folder.lock().lose_unsynced(&mut self.chance));
        }
        // The server may be on the same machine.
        if self.chance.percent(50) {
            self.kill_server();
        }
    }

    /// Every container, volume and image goes. The image that was pulled can be pulled again.
    pub fn wipe_engine(&mut self) {
        for runtime in Vec::from_iter(self.engine.sandboxes.keys().copied()) {
            if self.engine.holds(runtime) {
                self.engine.containers_of(runtime).iter().for_each(|id| self.remove_container(id));
                _ = self.remove_volumes_and_images(runtime);
                let facts = [Fact::Removed, Fact::WorkspaceRemoved, Fact::JournalDamaged];
                self.engine.sandbox(runtime).facts.extend(facts);
                self.note_container_fault(runtime);
            }
        }
        self.engine.images.clear();
    }

    fn roll_store_back(&mut self) {
        self.kill_server();
        let most = if self.chance.percent(50) { 3 } else { 40 };
        let lost = self.chance.between(1..=most) as usize;
        self.database.lose_commits(lost);
        self.log(format_args!("the store loses up to {lost} commits"));
        // The number of a step that a fork is still to be made from may be given anew.
        let from_steps = self.work.projects.iter_mut().filter(|project| project.spec.from.is_some());
        from_steps.filter_map(|project| project.inherits.as_mut()).for_each(|step| step.moments.clear());
        for (runtime, sandbox) in &mut self.engine.sandboxes {
            sandbox.facts.insert(Fact::RolledBack);
            sandbox.expected.note_rollback();
            if !self.database.has_runtime(*runtime) {
                sandbox.facts.insert(Fact::Forgotten);
            }
        }
    }

    /// The container that was struck, and its runtime.
    fn strike_container(&mut self, fault: Fault) -> Option<(String, RuntimeId)> {
        let id = self.chance.pick(&Vec::from_iter(self.engine.containers.keys().cloned()))?;
        let now = self.tick();
        let keeps_containers = self.engine.keeps_containers;
        let container = self.engine.containers.get_mut(&id)?;
        let runtime = container.runtime;
        let guest = container.guest;
        let mut facts = Vec::new();
        match fault {
            Fault::ContainerKilled => self.stop_container(&id, Cause::Killed).then_some(())?,
            Fault::ContainerOutOfMemory => {
                self.stop_container(&id, Cause::Oom).then_some(())?;
                facts.push(Fact::OutOfMemory);
            }
            Fault::ContainerPaused if keeps_containers && container.state == ContainerState::Running => {
                container.state = ContainerState::Paused;
                self.raise_alarm(runtime);
                let paused = id.clone();
                let pause = self.chance.duration(6000, 20_000);
                self.after(pause, move |world| world.unpause_container(&paused));
            }
            Fault::ContainerWillNotStart => {
                container.will_not_start = true;
                facts.push(Fact::WillNotStart);
                self.stop_container(&id, Cause::Killed);
            }
            // Only what has run in it can break it.
            Fault::ContainerBroken if container.has_worked && !container.files.is_read_only() => {
                container.files.write(BREAKAGE, Some(Vec::new()), now);
                facts.push(Fact::Broken);
            }
            Fault::GuestHangs => self.freeze(guest?),
            Fault::LinkBreaks => drop(self.guests.alive.get_mut(&guest?)?.wire.take()?),
            Fault::ContainerRemoved => {
                self.remove_container(&id);
                facts.push(Fact::Removed);
            }
            Fault::VolumeRemoved => {
                // Docker removes a volume only once no container uses it.
                self.engine.containers_of(runtime).iter().for_each(|id| self.remove_container(id));
                facts.push(Fact::Removed);
                if self.chance.percent(50) {
                    self.engine.sandbox(runtime).workspace = None;
                    facts.push(Fact::WorkspaceRemoved);
                } else {
                    self.engine.sandbox(runtime).remove_state();
                    facts.push(Fact::JournalDamaged);
                }
            }
            Fault::ImagePruned => {
                self.remove_container(&id);
                self.prune_images();
                facts.push(Fact::Removed);
            }
            Fault::DiskFull => {
                let folder = container.state_folder.clone();
                folder.lock().room = Some(0);
                let until = self.lasting(1500, 15_000);
                self.after(until - self.now, move |_| folder.lock().room = None);
                facts.push(Fact::JournalDamaged);
            }
            _ => return None,
        }
        self.engine.sandbox(runtime).facts.extend(facts);
        self.note_container_fault(runtime);
        Some((id, runtime))
    }

    fn freeze(&mut self, id: u64) {
        let set_frozen = move |world: &mut Self, is_frozen| {
            world.guests.alive.entry(id).and_modify(|guest| guest.is_frozen = is_frozen);
            world.run_guest(id);
        };
        set_frozen(self, true);
        // It wakes before it is given up, just as it is, or too late.
        let time = self.chance.between(1..=12_000);
        self.faults.last_until = self.faults.last_until.max(self.now + time);
        self.after(time, move |world| set_frozen(world, false));
    }

    /// Every image goes, and the name comes to mean a new one, which perhaps cannot be had for a while.
    fn prune_images(&mut self) {
        self.engine.images.clear();
        let image = self.engine.new_id(IMAGE_NAME);
        let from = if self.chance.percent(30) { self.lasting(3000, 10_000) } else { 0 };
        self.engine.named_image = (image, from);
        self.engine.facts.insert(Fact::ImagePruned);
    }

    /// What the request is about, and its runtime.
    fn make_request(&mut self, fault: Fault) -> Option<(String, RuntimeId)> {
        let job = self.chance.pick(&Vec::from_iter(self.work.unfinished.iter().copied()))?;
        let user = self.work.jobs[job].user;
        let number = self.work.jobs[job].project;
        let is_heard = self.server.takes_requests;
        let project = &mut self.work.projects[number];
        let runtime = project.runtime.filter(|_| is_heard)?;
        let request = match fault {
            Fault::ActionCancelled => {
                self.work.jobs[job].is_cancelled = true;
                Request::Cancel { job }
            }
            Fault::ConversationDeleted => {
                let conversation = project.users[user].conversation?;
                project.users[user].is_deleted = true;
                Request::DeleteConversation(conversation)
            }
            Fault::RuntimeDeleted => {
                project.is_deleted = true;
                Request::DeleteRuntime(runtime)
            }
            Fault::RuntimeStopped => Request::Stop(runtime),
            Fault::RuntimeMigrated => Request::Migrate(runtime),
            Fault::RuntimeRewound => Request::Rewind(runtime),
            Fault::StepForked => Request::ForkFromStep(runtime),
            Fault::CheckpointForked => Request::ForkFromCheckpoint(runtime),
            _ => return None,
        };
        self.work.requests.push(request);
        Some((format!("under action{job} of project{number}"), runtime))
    }
}
