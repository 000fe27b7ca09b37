//! What a sandbox's files should be. Each action that starts compares them with what it finds.
//!
//! A difference is a loss, which its users must be told of. If the server had called that file saved, or was to give it
//! the files of a step, then the difference is a violation, unless a fault has put the history itself out of reach.

use std::collections::BTreeMap;

use lifeboat_protocol::RuntimeId;

use crate::{
    containers::Fact,
    volumes::{FileSystem, ORIGINAL},
    world::{Millis, World},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Workspace,
    /// In the container's own root.
    Outside,
    /// In the `/tmp` of a container whose root is read-only.
    Memory,
    /// Beside the journal.
    Shells,
}

/// All that is ever written. They are few, so that most writes replace a file.
pub const PATHS: [(&str, Place); 9] = [
    ("files/workspace/a", Place::Workspace),
    ("files/workspace/b", Place::Workspace),
    ("files/workspace/src/c", Place::Workspace),
    (ORIGINAL, Place::Outside),
    ("files/etc/d", Place::Outside),
    ("files/app/e", Place::Outside),
    ("files/tmp/f", Place::Memory),
    ("files/tmp/g", Place::Memory),
    ("shells/h", Place::Shells),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Absent,
    Empty,
    /// Whichever image that is.
    OfImage,
    Written(u64),
}

/// In the order of `PATHS`.
pub type Files = [Content; PATHS.len()];

fn files_in(system: &FileSystem) -> Files {
    PATHS.map(|(path, _)| match system.read(path) {
        None => Content::Absent,
        Some((_, bytes)) if bytes.is_empty() => Content::Empty,
        Some((_, bytes)) => String::from_utf8_lossy(&bytes).parse().map_or(Content::OfImage, Content::Written),
    })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Writer {
    Action(usize),
    /// One that this action left running.
    Process(usize),
    /// An image, a restore or a fault.
    Nobody,
}

#[derive(Debug, Clone, Copy)]
pub enum Lost {
    /// That of this action, or one that it left running.
    Process(usize),
    File(&'static str, Place, Writer),
    /// All that came after a step.
    Rewound,
}

#[derive(Debug, Clone, Copy)]
pub struct Disappearance {
    pub lost: Lost,
    pub last_there: Millis,
}

struct Version {
    content: Content,
    writer: Writer,
    written_at: Millis,
    is_saved: bool,
    /// No guest has ended since it was last seen, so a save cannot have been of files that lack it.
    is_present: bool,
}

impl Version {
    fn found(content: Content, is_saved: bool) -> Self {
        Self { content, writer: Writer::Nobody, written_at: 0, is_saved, is_present: true }
    }
}

/// What a step must hold.
#[derive(Debug, Clone, Default)]
pub struct StepFiles {
    /// The files at each moment that it may be of. With none, nothing is known of it.
    pub moments: Vec<Files>,
    /// Each file may be of another of those.
    pub is_inexact: bool,
}

pub struct Expected {
    /// Of each path, oldest first.
    versions: [Vec<Version>; PATHS.len()],
    /// All that a working guest has had, each with the time from which it did.
    moments: Vec<(Millis, Files)>,
    last_compared: Millis,
    /// What the next action must find, after a rewind or in a fork.
    goal: Option<StepFiles>,
    /// Those that a caller has asked to rewind to.
    pub steps: BTreeMap<u64, StepFiles>,
    /// As the stored record has it.
    rewinding: Option<u64>,
    /// The step of the latest rewind that was stored, and the files just before.
    pub last_rewind: Option<(u64, StepFiles)>,
    pub losses: Vec<Disappearance>,
}

impl Default for Expected {
    fn default() -> Self {
        let first = |path| if path == ORIGINAL { Content::OfImage } else { Content::Absent };
        Self {
            versions: PATHS.map(|(path, _)| vec![Version::found(first(path), true)]),
            moments: Vec::new(),
            last_compared: 0,
            goal: None,
            steps: BTreeMap::new(),
            rewinding: None,
            last_rewind: None,
            losses: Vec::new(),
        }
    }
}

impl Expected {
    pub fn note_moment(&mut self, system: &FileSystem, now: Millis) {
        self.moments.push((now, files_in(system)));
    }

    /// The files as they were at any time from `start` until just before `end`.
    pub fn moments_between(&self, start: Millis, end: Millis) -> Vec<Files> {
        let first = self.moments.iter().rposition(|(time, _)| *time < start).unwrap_or(0);
        self.moments[first..].iter().take_while(|(time, _)| *time < end).map(|(_, files)| *files).collect()
    }

    pub fn note_end_of_guest(&mut self, processes: impl Iterator<Item = usize>, now: Millis) {
        self.versions.iter_mut().flatten().for_each(|version| version.is_present = false);
        self.losses.extend(processes.map(|job| Disappearance { lost: Lost::Process(job), last_there: now }));
    }

    /// The server has promised that the history has what these actions had written by those times.
    pub fn note_saved(&mut self, answered_at: impl Fn(usize) -> Option<Millis>) {
        for versions in &mut self.versions {
            let is_promised = |version: &Version| {
                let Writer::Action(job) = version.writer else { return false };
                version.is_present && answered_at(job).is_some_and(|time| time >= version.written_at)
            };
            if let Some(latest) = versions.iter().rposition(is_promised) {
                versions.drain(..latest);
                versions[0].is_saved = true;
            }
        }
    }

    /// Call it for each record that is stored.
    pub fn note_record(&mut self, rewinding: Option<u64>, now: Millis) {
        let before = std::mem::replace(&mut self.rewinding, rewinding);
        if let Some(step) = rewinding.filter(|_| before != rewinding) {
            self.goal = Some(self.steps.get(&step).cloned().unwrap_or_default());
            let moments = self.moments.iter().rev().take(1).map(|(_, files)| *files).collect();
            self.last_rewind = Some((step, StepFiles { moments, is_inexact: false }));
            self.losses.push(Disappearance { lost: Lost::Rewound, last_there: now });
        }
    }

    /// A fork has none of its parent's shells.
    pub fn note_fork(&mut self, mut step: StepFiles) {
        for (content, (_, place)) in step.moments.iter_mut().flat_map(|files| files.iter_mut().zip(PATHS)) {
            if place == Place::Shells {
                *content = Content::Absent;
            }
        }
        self.goal = Some(step);
    }

    /// A store that went back may forget a rewind that is half done, or do one again. Its steps' numbers come anew.
    pub fn note_rollback(&mut self) {
        self.steps.clear();
        if self.last_rewind.is_some() {
            self.goal = Some(StepFiles::default());
        }
    }

    /// `may_go` says for each path whether even a saved version can have been lost.
    fn compare(&mut self, found: Files, may_go: [bool; PATHS.len()], now: Millis) -> Result<(), String> {
        let last_compared = std::mem::replace(&mut self.last_compared, now);
        if let Some(goal) = self.goal.take() {
            return self.compare_with_step(&goal, found, may_go, last_compared);
        }
        for (at, (path, place)) in PATHS.into_iter().enumerate() {
            let versions = &mut self.versions[at];
            let same = versions.iter().rposition(|version| version.content == found[at]);
            // A power cut leaves an empty file in the place of the latest version.
            let unmatched = if found[at] == Content::Empty { versions.len() - 1 } else { 0 };
            let gone = versions.split_off(same.map_or(unmatched, |same| same + 1));
            versions.extend(same.is_none().then(|| Version::found(found[at], false)));
            versions.iter_mut().for_each(|version| version.is_present = true);
            if let Some(saved) = gone.iter().find(|version| version.is_saved && !may_go[at]) {
                let Version { content, writer, .. } = saved;
                return Err(format!("{path} is {:?}, though {content:?} by {writer:?} had been saved", found[at]));
            }
            if let Some(latest) = gone.last() {
                let last_there = last_compared.max(latest.written_at);
                self.losses.push(Disappearance { lost: Lost::File(path, place, latest.writer), last_there });
            }
        }
        Ok(())
    }

    fn compare_with_step(
        &mut self,
        step: &StepFiles,
        found: Files,
        may_go: [bool; PATHS.len()],
        last_there: Millis,
    ) -> Result<(), String> {
        let is_of_step = |at: usize| step.moments.iter().any(|files| files[at] == found[at]);
        self.versions = std::array::from_fn(|at| vec![Version::found(found[at], is_of_step(at))]);
        if step.moments.is_empty() {
            return Ok(());
        }
        let mut certain = (0..PATHS.len()).filter(|at| !may_go[*at]);
        let is_right = match step.is_inexact {
            true => certain.all(is_of_step),
            false => step.moments.iter().any(|files| certain.clone().all(|at| files[at] == found[at])),
        };
        for (_, (path, place)) in PATHS.into_iter().enumerate().filter(|(at, _)| !is_of_step(*at)) {
            self.losses.push(Disappearance { lost: Lost::File(path, place, Writer::Nobody), last_there });
        }
        if is_right { Ok(()) } else { Err(format!("the files are {found:?}, and not those of their step: {step:?}")) }
    }
}

impl World {
    pub fn compare_files(&mut self, runtime: RuntimeId, system: &FileSystem) {
        let happened = |fact| self.has_befallen(runtime, &[fact]);
        let may_go = PATHS.map(|(path, place)| {
            happened(Fact::RolledBack)
                || happened(Fact::HistoryAway)
                || (place == Place::Outside && happened(Fact::Broken))
                || (place == Place::Memory && happened(Fact::OutOfMemory))
                || (path == ORIGINAL && (happened(Fact::ImagePruned) || happened(Fact::Rebooted)))
        });
        let now = self.now;
        if let Err(words) = self.engine.sandbox(runtime).expected.compare(files_in(system), may_go, now) {
            self.violate(words);
        }
    }

    /// Writes or removes the file of that number in `PATHS`.
    pub fn change_file(&mut self, container: &str, file: usize, writer: Writer) {
        let tick = self.tick();
        let number = match self.chance.between(1..=10) {
            1 | 2 => None,
            // The history stores equal files once, and so must know when it has dropped one.
            3 => Some(0),
            _ => Some(tick as u64),
        };
        let container = &self.engine.containers[container];
        let system = container.files.clone();
        let (path, _) = PATHS[file];
        system.write(path, number.map(|number| number.to_string().into_bytes()), tick);
        let content = number.map_or(Content::Absent, Content::Written);
        let now = self.now;
        let expected = &mut self.engine.sandbox(container.runtime).expected;
        expected.versions[file].push(Version { writer, written_at: now, ..Version::found(content, false) });
        expected.note_moment(&system, now);
        self.log(format_args!("{writer:?} makes {path} {content:?}"));
    }

    /// Asks the server what it has saved. Call it before a fault, and before there is more to save.
    pub fn note_what_is_saved(&mut self) {
        let Some(core) = self.server.core.upgrade().filter(|_| self.server.takes_requests) else { return };
        for runtime in self.work.projects.iter().filter_map(|project| project.runtime) {
            if core.runtimes.get(runtime).is_ok_and(|runtime| runtime.history_status().unsaved_actions == 0) {
                let answered_at = |job: usize| self.work.jobs[job].answer.as_ref().map(|(time, _)| *time);
                self.engine.sandbox(runtime).expected.note_saved(answered_at);
            }
        }
    }
}
