//! What the engine holds, and what each of its steps does to that. It behaves as Docker does or, in some episodes, as
//! Kubernetes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use lifeboat_guest::journal::Role;
use lifeboat_protocol::{Code, Result, RuntimeId, observation::Cause};
use lifeboat_runtime::engine::{ContainerState, Created};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::{
    disk::Folder,
    expected::Expected,
    guest::GuestId,
    volumes::{BREAKAGE, FileSystem, SHELLS, SharedVolume, Volume, WORKSPACE},
    world::{Chance, Millis, World},
};

pub const IMAGE_NAME: &str = "app";
pub const BARE_IMAGE: &str = "bare";

pub struct Containers {
    /// False if a container's files end with it, as a pod's do.
    pub keeps_containers: bool,
    /// False if each container has a copy of its image, with stamps of its own.
    has_overlays: bool,
    pub sandboxes: BTreeMap<RuntimeId, Sandbox>,
    pub containers: BTreeMap<String, Container>,
    pub images: BTreeMap<String, Image>,
    /// What `IMAGE_NAME` means now. It cannot be pulled before that time.
    pub named_image: (String, Millis),
    pub boot: u64,
    /// What has happened that may touch any sandbox, even a later one.
    pub facts: BTreeSet<Fact>,
    pub away_until: Millis,
    pub stalled_until: Millis,
    pub starts_nothing_until: Millis,
    pub next_answer: Option<WrongAnswer>,
    pub alarms: Option<mpsc::UnboundedSender<RuntimeId>>,
    made: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WrongAnswer {
    /// The next step is refused for no reason.
    Refusal,
    /// The next step is taken, and its answer is lost.
    Lost,
    /// The next inspection denies a container that exists.
    Denial,
    /// The next inspection makes the supervisor panic.
    Panic,
}

/// All that has ever been in the engine for one runtime.
pub struct Sandbox {
    pub name: String,
    pub workspace: Option<SharedVolume>,
    /// In one volume with `state_folder`.
    pub shells: Option<SharedVolume>,
    pub state_folder: Option<Arc<Mutex<Folder>>>,
    pub expected: Expected,
    pub is_marked_unused: bool,
    pub facts: BTreeSet<Fact>,
    pub containers_made: u32,
    /// A guest that starts over counts again.
    pub guests_started: u32,
    /// An action has started since the last fault of its container.
    pub is_serving: bool,
    pub has_run_action: bool,
}

/// What has happened to a sandbox, and so may be said of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fact {
    ContainerFault,
    /// Its container was struck again before it had recovered.
    FaultInRecovery,
    OutOfMemory,
    Removed,
    Broken,
    WillNotStart,
    ImagePruned,
    WorkspaceRemoved,
    JournalDamaged,
    EngineAway,
    WrongAnswer,
    /// The bucket has refused for longer than a restore waits.
    HistoryAway,
    Panic,
    Rebooted,
    RolledBack,
    /// A store that went back in time has never known of it.
    Forgotten,
}

pub struct Image {
    pub owner: Option<RuntimeId>,
    root: Volume,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Name {
    Own,
    Successor,
    Bare,
}

pub struct Plan {
    pub runtime: RuntimeId,
    pub image: String,
    pub name: Name,
    pub is_read_only: bool,
    pub has_workspace: bool,
}

pub struct Container {
    pub runtime: RuntimeId,
    pub name: Name,
    pub state: ContainerState,
    pub files: FileSystem,
    pub state_folder: Arc<Mutex<Folder>>,
    pub guest: Option<GuestId>,
    pub will_not_start: bool,
    pub has_started: bool,
    /// A guest in it has been told to begin work, and could.
    pub has_worked: bool,
    pub has_run_action: bool,
}

impl Containers {
    pub fn new(chance: &mut Chance) -> Self {
        let first = format!("{IMAGE_NAME}@0");
        Self {
            keeps_containers: chance.percent(85),
            has_overlays: chance.percent(80),
            sandboxes: BTreeMap::new(),
            containers: BTreeMap::new(),
            images: BTreeMap::new(),
            named_image: (first, 0),
            boot: 0,
            facts: BTreeSet::new(),
            away_until: 0,
            stalled_until: 0,
            starts_nothing_until: 0,
            next_answer: None,
            alarms: None,
            made: 0,
        }
    }

    pub fn sandbox(&mut self, runtime: RuntimeId) -> &mut Sandbox {
        let number = self.sandboxes.len();
        self.sandboxes.entry(runtime).or_insert_with(|| Sandbox {
            name: format!("runtime{number}"),
            workspace: None,
            shells: None,
            expected: Expected::default(),
            state_folder: None,
            is_marked_unused: false,
            facts: BTreeSet::new(),
            containers_made: 0,
            guests_started: 0,
            is_serving: false,
            has_run_action: false,
        })
    }

    pub fn container(&mut self, id: &str) -> Result<&mut Container> {
        self.containers.get_mut(id).ok_or_else(|| Code::NotFound.because("there is no such container"))
    }

    pub fn containers_of(&self, runtime: RuntimeId) -> Vec<String> {
        self.containers.iter().filter(|(_, container)| container.runtime == runtime).map(|(id, _)| id.clone()).collect()
    }

    pub fn named(&self, runtime: RuntimeId, name: Name) -> Option<String> {
        self.containers_of(runtime).into_iter().find(|id| self.containers[id].name == name)
    }

    pub fn holds(&self, runtime: RuntimeId) -> bool {
        let has_volume = |sandbox: &Sandbox| {
            sandbox.workspace.is_some() || sandbox.state_folder.is_some() || sandbox.is_marked_unused
        };
        self.sandboxes.get(&runtime).is_some_and(has_volume)
            || self.containers.values().any(|container| container.runtime == runtime)
            || self.images.values().any(|image| image.owner == Some(runtime))
    }

    pub fn new_id(&mut self, prefix: &str) -> String {
        self.made += 1;
        format!("{prefix}@{}", self.made)
    }
}

impl Sandbox {
    pub fn remove_state(&mut self) {
        self.shells = None;
        self.state_folder = None;
    }
}

impl World {
    /// Pulls it if need be.
    pub fn pin_image(&mut self, name: &str) -> Result<String> {
        if self.engine.images.contains_key(name) {
            return Ok(name.to_owned());
        }
        let (image, from) = self.engine.named_image.clone();
        if name != IMAGE_NAME || self.now < from {
            return Err(Code::ImageUnavailable.because("it cannot be pulled"));
        }
        let now = self.tick();
        let pull = || Image { owner: None, root: Volume::image(&image, now) };
        self.engine.images.entry(image.clone()).or_insert_with(pull);
        Ok(image)
    }

    pub fn make_workspace(&mut self, runtime: RuntimeId) -> SharedVolume {
        let now = self.tick();
        self.engine.sandbox(runtime).workspace.get_or_insert_with(|| Volume::empty(WORKSPACE, now).shared()).clone()
    }

    pub fn create_container(&mut self, plan: &Plan) -> Result<Created> {
        let &Plan { runtime, ref image, name, is_read_only, has_workspace } = plan;
        let now = self.tick();
        let root = match self.engine.images.get(image) {
            _ if image == BARE_IMAGE => {
                let mut root = Volume::image(BARE_IMAGE, now);
                root.write(BREAKAGE, Vec::new(), now);
                root
            }
            Some(image) => image.root.to_root(self.engine.has_overlays, is_read_only, now),
            None => return Err(Code::ImageUnavailable.because("there is no such image")),
        };
        for other in self.engine.containers_of(runtime) {
            if !self.engine.keeps_containers || self.engine.containers[&other].name == name {
                self.remove_for_server(&other);
            }
        }
        let sandbox = self.engine.sandbox(runtime);
        let workspace_lost = has_workspace && sandbox.workspace.is_none();
        let mut shells = Volume::empty(SHELLS, now).shared();
        let mut state_folder = Arc::default();
        if name != Name::Bare {
            shells = sandbox.shells.get_or_insert(shells).clone();
            state_folder = sandbox.state_folder.get_or_insert_default().clone();
            sandbox.containers_made += 1;
        }
        let workspace = has_workspace.then(|| self.make_workspace(runtime));
        let container = Container {
            runtime,
            name,
            state: ContainerState::Stopped(Cause::Killed),
            files: FileSystem::new(root, workspace.into_iter().chain([shells])),
            state_folder,
            guest: None,
            will_not_start: false,
            has_started: false,
            has_worked: false,
            has_run_action: false,
        };
        self.engine.made += 1;
        let id = format!("container{}", self.engine.made);
        self.engine.containers.insert(id.clone(), container);
        Ok(Created { container: id, workspace_lost })
    }

    pub fn start_container(&mut self, id: &str) -> Result<()> {
        let starts_nothing = self.now < self.engine.starts_nothing_until;
        let now = self.tick();
        let container = self.engine.container(id)?;
        match container.state {
            ContainerState::Running | ContainerState::Paused => return Ok(()),
            ContainerState::Ended(_) | ContainerState::Gone => return Err(Code::NotFound.because("it has ended")),
            ContainerState::Stopped(_) if starts_nothing || container.will_not_start => {
                return Err(Code::EngineRefused.because("it cannot be started"));
            }
            ContainerState::Stopped(_) => {}
        }
        container.state = ContainerState::Running;
        container.has_started = true;
        container.files.mount_memory(now);
        let runtime = container.runtime;
        let guest = self.start_guest(id, Role::Primary);
        self.engine.container(id)?.guest = Some(guest);
        self.engine.sandbox(runtime).guests_started += 1;
        self.log(format_args!("{id} runs guest{guest}"));
        Ok(())
    }

    /// False if it was not running.
    pub fn stop_container(&mut self, id: &str, cause: Cause) -> bool {
        let stopped =
            if self.engine.keeps_containers { ContainerState::Stopped(cause) } else { ContainerState::Ended(cause) };
        let Some(container) = self.engine.containers.get_mut(id).filter(|container| container.guest.is_some()) else {
            return false;
        };
        let guest = container.guest.take();
        container.state = stopped;
        let runtime = container.runtime;
        guest.into_iter().for_each(|guest| self.end_processes(guest));
        self.guests.alive.retain(|_, guest| guest.container != id);
        self.raise_alarm(runtime);
        true
    }

    pub fn unpause_container(&mut self, id: &str) {
        let Some(container) = self.engine.containers.get_mut(id) else { return };
        if container.state == ContainerState::Paused {
            container.state = ContainerState::Running;
            let guests = self.guests.alive.iter().filter(|(_, guest)| guest.container == id);
            for guest in Vec::from_iter(guests.map(|(guest, _)| *guest)) {
                self.run_guest(guest);
            }
        }
    }

    pub fn raise_alarm(&mut self, runtime: RuntimeId) {
        if let Some(alarms) = &self.engine.alarms {
            _ = alarms.send(runtime);
        }
    }

    pub fn remove_container(&mut self, id: &str) {
        self.stop_container(id, Cause::Killed);
        self.engine.containers.remove(id);
    }

    /// For anything short of the runtime's deletion.
    pub fn remove_for_server(&mut self, id: &str) {
        let Some(container) = self.engine.containers.get(id) else { return };
        let mut others = self.engine.containers.iter().filter(|(other, _)| *other != id).map(|(_, other)| other);
        let has_successor = others.any(|other| other.runtime == container.runtime && other.has_worked);
        if self.engine.keeps_containers && container.has_run_action && !has_successor {
            self.violate(format_args!("{id} was removed before a successor worked"));
        }
        self.remove_container(id);
    }

    pub fn commit_container(&mut self, owner: RuntimeId, id: &str) -> Result<String> {
        if self.now < self.engine.starts_nothing_until && self.chance.percent(50) {
            return Err(Code::EngineRefused.because("it cannot be committed"));
        }
        let root = self.engine.container(id)?.files.root().lock().clone();
        let image = self.engine.new_id("commit");
        self.engine.images.insert(image.clone(), Image { owner: Some(owner), root });
        Ok(image)
    }

    pub fn remove_containers_of_deleted(&mut self, runtime: RuntimeId) {
        if self.work.is_wanted(runtime) && self.engine.sandbox(runtime).has_run_action {
            let name = self.engine.sandbox(runtime).name.clone();
            self.violate(format_args!("{name} was removed from the engine, though nobody had deleted it"));
        }
        self.engine.sandbox(runtime).facts.extend([Fact::Removed, Fact::WorkspaceRemoved, Fact::JournalDamaged]);
        self.engine.containers_of(runtime).iter().for_each(|id| self.remove_container(id));
    }

    pub fn remove_volumes_and_images(&mut self, runtime: RuntimeId) -> Result<()> {
        if !self.engine.containers_of(runtime).is_empty() {
            return Err(Code::Conflict.because("a volume is in use"));
        }
        let sandbox = self.engine.sandbox(runtime);
        sandbox.workspace = None;
        sandbox.remove_state();
        sandbox.is_marked_unused = false;
        self.engine.images.retain(|_, image| image.owner != Some(runtime));
        Ok(())
    }
}
