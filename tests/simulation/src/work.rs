//! What the callers want done, and what has become of each thing, as only the world can know it.

use std::collections::{BTreeMap, BTreeSet};

use lifeboat_protocol::{
    Action, ActionId, ConversationId, Observation, RuntimeId,
    action::{Exec, Read, Replay, Run},
    state::RuntimeSpec,
};
use uuid::Uuid;

use crate::{
    expected::{Disappearance, PATHS, Place, StepFiles},
    world::{Millis, World},
};

/// Runtimes in use at a time, at most.
const RUNTIMES: u64 = 2;
/// A fork comes on top of those.
const RUNTIMES_WITH_FORKS: usize = 3;
const UNFINISHED_ACTIONS: usize = 4;

#[derive(Default)]
pub struct Work {
    pub projects: Vec<Project>,
    pub jobs: Vec<Job>,
    by_id: BTreeMap<ActionId, usize>,
    pub unfinished: BTreeSet<usize>,
    /// For the server that is alive now. They are lost with it.
    pub requests: Vec<Request>,
    runtimes_wanted: usize,
}

#[derive(Debug, Clone, Copy)]
pub enum Request {
    SetUp {
        project: usize,
    },
    Act {
        job: usize,
    },
    Cancel {
        job: usize,
    },
    DeleteConversation(ConversationId),
    DeleteRuntime(RuntimeId),
    Stop(RuntimeId),
    Migrate(RuntimeId),
    Rewind(RuntimeId),
    ForkFromStep(RuntimeId),
    ForkFromCheckpoint(RuntimeId),
    /// The mark that a user's message leaves in the history.
    MarkMessage(RuntimeId),
    Download(RuntimeId),
    Audit,
}

/// A runtime and its users.
pub struct Project {
    pub key: Uuid,
    pub spec: RuntimeSpec,
    /// What it must start with, if it is a fork.
    pub inherits: Option<StepFiles>,
    pub runtime: Option<RuntimeId>,
    /// The runtime's own scope, then its conversations.
    pub users: Vec<User>,
    pub is_set_up: bool,
    /// Somebody has asked for that, whether or not it was done.
    pub is_deleted: bool,
    /// The server has said that it does not exist.
    pub is_gone: bool,
}

pub struct User {
    pub conversation: Option<ConversationId>,
    pub joined_at: Option<Millis>,
    pub is_deleted: bool,
    pub is_gone: bool,
    /// It sends one action early, and no more until the audit.
    is_quiet: bool,
    has_acted: bool,
    /// How many of its sandbox's losses it has met.
    losses_met: usize,
}

/// One action. Its caller sends it again, with the same key, until there is an answer.
pub struct Job {
    pub id: ActionId,
    pub project: usize,
    pub user: usize,
    pub action: Action,
    pub unseen: bool,
    /// The file of this number in `PATHS`.
    pub writes: Option<usize>,
    pub sent_at: Millis,
    pub is_cancelled: bool,
    pub starts: u32,
    pub ended_at: Option<Millis>,
    /// What had been lost when it started, which its user must have been told by the time of its answer.
    /// No fault has damaged its journal. The audit's own wipe comes later, and excuses nothing.
    pub has_sound_journal: bool,
    pub found_lost: Vec<Disappearance>,
    pub answer: Option<(Millis, Observation)>,
}

/// No job's is a part of another's, so a notice that has it names that job.
pub fn command_of(job: usize) -> String {
    format!("work-{job}-")
}

impl Job {
    pub fn may_be_replayed(&self) -> bool {
        self.writes.is_none() || self.action.replay() == Some(Replay::Always)
    }
}

impl Project {
    pub fn is_usable(&self) -> bool {
        !self.is_deleted && !self.is_gone
    }

    pub fn usable_users(&self) -> Vec<usize> {
        let is_usable = |user: &User| self.is_set_up && self.is_usable() && !user.is_deleted && !user.is_gone;
        (0..self.users.len()).filter(|user| is_usable(&self.users[*user])).collect()
    }
}

impl Work {
    pub fn number_of(&self, action: ActionId) -> usize {
        self.by_id[&action]
    }

    pub fn job(&self, action: ActionId) -> &Job {
        &self.jobs[self.number_of(action)]
    }

    pub fn jobs_on(&self, runtime: RuntimeId) -> impl Iterator<Item = &Job> {
        self.jobs.iter().filter(move |job| self.projects[job.project].runtime == Some(runtime))
    }

    fn usable_projects(&self) -> usize {
        self.projects.iter().filter(|project| project.is_usable()).count()
    }

    pub fn name_of(&self, action: ActionId) -> String {
        format!("action{}", self.by_id[&action])
    }

    /// A caller has been given it, and has not asked for its deletion.
    pub fn is_wanted(&self, runtime: RuntimeId) -> bool {
        self.projects.iter().any(|project| project.runtime == Some(runtime) && !project.is_deleted)
    }

    pub fn has_work_on(&self, runtime: RuntimeId) -> bool {
        self.unfinished.iter().any(|job| self.projects[self.jobs[*job].project].runtime == Some(runtime))
    }

    /// What the callers send to a server that has just started.
    pub fn resend(&mut self) {
        let projects =
            self.projects.iter().enumerate().filter(|(_, project)| project.is_usable() && !project.is_set_up);
        self.requests = projects.map(|(project, _)| Request::SetUp { project }).collect();
        self.requests.extend(self.unfinished.iter().map(|&job| Request::Act { job }));
    }
}

impl World {
    pub fn begin_work(&mut self) {
        self.work.runtimes_wanted = self.chance.between(1..=RUNTIMES) as usize;
        self.make_work();
    }

    fn make_work(&mut self) {
        if self.faults.are_over() {
            return;
        }
        if self.work.usable_projects() < self.work.runtimes_wanted {
            let mut spec = RuntimeSpec { read_only: self.chance.percent(20), ..RuntimeSpec::default() };
            if self.chance.percent(20) {
                spec.working_dir = Some("/app".into());
                spec.keep_working_dir = Some(false);
            }
            self.add_project(spec, None);
        }
        let mut users = Vec::new();
        for (number, project) in self.work.projects.iter().enumerate() {
            let is_active = |user: &usize| !project.users[*user].is_quiet || !project.users[*user].has_acted;
            users.extend(project.usable_users().into_iter().filter(is_active).map(|user| (number, user)));
        }
        if self.work.unfinished.len() < UNFINISHED_ACTIONS
            && let Some((project, user)) = self.chance.pick(&users)
        {
            if self.chance.percent(10) {
                self.work.requests.extend(self.work.projects[project].runtime.map(Request::MarkMessage));
            }
            self.add_job(project, user);
            if self.chance.percent(5) {
                self.work.requests.extend(self.work.projects[project].runtime.map(Request::Download));
            }
        }
        // A long pause lets a runtime fall asleep.
        let pause = self.chance.duration(80, 5000);
        self.after(pause, Self::make_work);
    }

    pub fn add_fork(&mut self, parent: RuntimeId, mut spec: RuntimeSpec, files: StepFiles) {
        let Some(number) = self.work.projects.iter().position(|project| project.runtime == Some(parent)) else {
            return;
        };
        if !self.faults.are_over() && self.work.usable_projects() < RUNTIMES_WITH_FORKS {
            let inherited = &self.work.projects[number].spec;
            spec.read_only = inherited.read_only || self.chance.percent(25);
            spec.keep_working_dir = inherited.keep_working_dir;
            self.log(format_args!("project{} is a fork of project{number}", self.work.projects.len()));
            self.add_project(spec, Some(files));
        }
    }

    fn add_project(&mut self, mut spec: RuntimeSpec, inherits: Option<StepFiles>) {
        spec.idle_seconds = self.chance.percent(40).then_some(2.0);
        let user = |conversation: Option<Uuid>, is_quiet| User {
            conversation: conversation.map(ConversationId),
            joined_at: None,
            is_deleted: false,
            is_gone: false,
            is_quiet,
            has_acted: false,
            losses_met: 0,
        };
        let users = vec![user(None, false), user(Some(self.chance.id()), false), user(Some(self.chance.id()), true)];
        let key = self.chance.id();
        self.work.requests.push(Request::SetUp { project: self.work.projects.len() });
        self.work.projects.push(Project {
            key,
            spec,
            inherits,
            runtime: None,
            users,
            is_set_up: false,
            is_deleted: false,
            is_gone: false,
        });
    }

    pub fn add_job(&mut self, project: usize, user: usize) -> usize {
        let replay = self.chance.percent(20).then_some(Replay::Always);
        self.note_what_is_saved();
        let number = self.work.jobs.len();
        let unwritable = if self.work.projects[project].spec.read_only { Place::Outside } else { Place::Memory };
        let file = self.chance.pick(&Vec::from_iter((0..PATHS.len()).filter(|file| PATHS[*file].1 != unwritable)));
        let command = command_of(number);
        let (action, writes) = match self.chance.between(1..=5) {
            1 => (Action::Read(Read { path: "file".into(), ..Read::default() }), None),
            2 | 3 => (Action::Exec(Exec { argv: vec![command], replay, ..Exec::default() }), file),
            _ => (Action::Run(Run { command, timeout: Some(60.0), replay, ..Run::default() }), file),
        };
        let id = ActionId(self.chance.id());
        let unseen = !self.faults.are_over() && self.chance.percent(10);
        self.log(format_args!(
            "user{user} of project{project} sends action{number}: {}, replay {:?}, unseen {unseen}",
            action.kind(),
            action.replay()
        ));
        self.work.jobs.push(Job {
            id,
            project,
            user,
            action,
            unseen,
            writes,
            sent_at: self.now,
            is_cancelled: false,
            starts: 0,
            ended_at: None,
            has_sound_journal: false,
            found_lost: Vec::new(),
            answer: None,
        });
        self.work.by_id.insert(id, number);
        self.work.unfinished.insert(number);
        self.work.requests.push(Request::Act { job: number });
        number
    }

    /// Counts the start, and notes what the action finds lost.
    pub fn note_start(&mut self, action: ActionId, container: &str) {
        let number = self.work.number_of(action);
        let Some(container) = self.engine.containers.get_mut(container) else { return };
        container.has_run_action = true;
        let runtime = container.runtime;
        let files = container.files.clone();
        self.compare_files(runtime, &files);
        let sandbox = self.engine.sandbox(runtime);
        sandbox.is_serving = true;
        sandbox.has_run_action = true;
        let job = &mut self.work.jobs[number];
        job.starts += 1;
        // An action that has been answered starts again only if the store went back, and nobody reads that outcome.
        if !job.unseen && job.answer.is_none() {
            let user = &mut self.work.projects[job.project].users[job.user];
            let losses = &sandbox.expected.losses;
            let new = &losses[std::mem::replace(&mut user.losses_met, losses.len())..];
            job.found_lost.extend(new.iter().filter(|loss| user.joined_at < Some(loss.last_there)));
            user.has_acted = true;
        }
    }
}
