//! From the facts of one recovery to its notice. Nothing is called kept unless the facts show it.

use lifeboat_history::wire::Process;
use lifeboat_protocol::{
    container::ENTRYPOINT_JOB,
    observation::{Cause, Job, Loss, Method, Recovery},
};
use serde::{Deserialize, Serialize};

use super::unsaved::Work;

/// Completes "The sandbox …".
pub fn describe(cause: Cause) -> &'static str {
    match cause {
        Cause::Oom => "ran out of memory",
        Cause::Killed => "was killed",
        Cause::Removed => "was removed",
        Cause::Unresponsive => "stopped responding",
        Cause::EngineRestart => "lost its container engine",
        Cause::NodeLost => "lost its node",
        Cause::Requested => "was stopped on purpose",
        Cause::StoreRollback => "is ahead of the server's records",
    }
}

/// Where a container's files outside the kept paths came from. The further down, the more is lost. It is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Files {
    Kept,
    /// From the history's latest step.
    FromHistory,
    /// Laid over the image that a caller chose.
    OverChosenImage,
    /// From the last step whose files did not break the guest.
    FromSoundStep,
    /// From an image that release 0.1.0 had made.
    FromCheckpoint,
    /// The store has no record of how the container was made.
    Unknown,
    /// From the history, laid over the image that has the original's name now.
    OverAnotherImage,
    FromImage,
    /// The original image is gone, and its name has come to mean another.
    FromNewerImage,
}

/// What the history did for a new guest. It is stored.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Restoration {
    /// A lost volume was filled again.
    pub has_workspace: bool,
    pub has_shells: bool,
    /// After a reboot, every file was found or made as the latest step has it, and nothing had run since that.
    pub is_checked: bool,
    /// What had been in memory was not put back.
    pub is_memory_dropped: bool,
    pub is_inexact: bool,
    /// Some files could not be restored. `details` says which.
    pub has_failed: bool,
    /// The step, in words.
    pub rewound_to: Option<String>,
    /// Whole sentences.
    pub details: Vec<String>,
}

impl Restoration {
    pub fn has_new_disk(&self) -> bool {
        self.has_workspace || self.has_shells
    }

    fn sentences(&self) -> impl Iterator<Item = String> {
        let inexact =
            "Files were changing while they were saved, so check those that a program had open, such as a database.";
        let dropped = "What was in /dev/shm was left out, to save memory.";
        let flags = [(self.is_inexact, inexact), (self.is_memory_dropped, dropped)];
        let mut details = self.details.clone();
        details.dedup();
        details.into_iter().chain(flags.into_iter().filter(|(holds, _)| *holds).map(|(_, words)| words.to_owned()))
    }
}

/// The facts of one recovery that started a new guest.
pub struct Account<'a> {
    pub cause: Cause,
    pub method: Method,
    /// This attempt and the maximum, if it used one up.
    pub retry: Option<(u32, u32)>,
    pub files: Files,
    pub image: &'a str,
    /// The root cannot be written, so it has no changes to lose.
    pub read_only: bool,
    pub in_memory: &'a [String],
    /// Without one, nothing is known of the processes.
    pub has_history: bool,
    /// Its `/dev/shm` and `/etc/hosts` start afresh with each guest.
    pub is_container: bool,
    /// It keeps a project's shared volumes, and has nothing else to lose.
    pub is_only_volumes: bool,
    pub restoration: Restoration,
    /// What had been done since the history's latest step, and how much earlier work is not listed.
    pub unsaved: &'a [Work],
    pub unlisted: u64,
    /// What was running at that step.
    pub processes: &'a [Process],
    /// Any that the other fields do not imply.
    pub lost: Vec<Loss>,
    pub ended_jobs: &'a [Job],
}

impl Account<'_> {
    pub fn into_notice(mut self) -> Recovery {
        self.lost.extend(self.implied_losses());
        self.lost.retain(|loss| !self.is_only_volumes || matches!(loss, Loss::Workspace | Loss::RecentWrites));
        self.lost.sort();
        self.lost.dedup();

        let mut sentences = vec![match &self.restoration.rewound_to {
            Some(step) => format!("The sandbox's files have been rewound to {step}."),
            None => headline(self.cause, self.method, self.retry),
        }];
        sentences.extend(on_the_image(self.files, self.image));
        sentences.extend(self.lost.iter().map(|loss| self.advice(*loss)));
        sentences.extend(self.restoration.sentences());
        for (restart, label) in [(false, "Jobs that ended"), (true, "Jobs that were started again")] {
            let jobs = self.ended_jobs.iter().filter(|job| job.restart == restart);
            let names: Vec<_> = jobs.map(|job| job.name.as_str()).collect();
            if !names.is_empty() {
                sentences.push(format!("{label}: {}.", names.join(", ")));
            }
        }
        if self.has_rerun_entrypoint() {
            if self.is_from_history() && self.restoration.rewound_to.is_none() {
                sentences.push("Its files come from the history, and lack what it wrote in its last seconds.".into());
            }
            sentences.push("The entrypoint may have undone earlier work: check what it sets up.".into());
        }
        sentences.extend(self.what_is_kept().map(String::from));
        if self.cause == Cause::NodeLost && self.restoration.has_new_disk() && self.lost.contains(&Loss::Processes) {
            sentences
                .push("On the old node a command may still be running, though it cannot reach these files.".into());
        }
        if self.cause == Cause::Oom {
            sentences.push("Use less memory, for instance with fewer parallel workers.".into());
        }
        let method = if self.restoration.rewound_to.is_some() { Method::Rewind } else { self.method };
        Recovery { cause: self.cause, method, lost: self.lost, message: sentences.join(" "), service: None }
    }

    fn has_rerun_entrypoint(&self) -> bool {
        self.ended_jobs.iter().any(|job| job.restart && job.name == ENTRYPOINT_JOB)
    }

    fn is_from_history(&self) -> bool {
        self.restoration.has_workspace || self.files == Files::FromHistory
    }

    /// Whether the files that came from the history may lack somebody's work.
    fn is_behind(&self) -> bool {
        !self.unsaved.is_empty() && self.restoration.rewound_to.is_none()
    }

    fn implied_losses(&self) -> Vec<Loss> {
        let Restoration { has_failed, has_workspace, is_memory_dropped, .. } = self.restoration;
        let may_have_started = self.unlisted > 0 || self.unsaved.iter().any(|work| work.starts_processes);
        let processes =
            !self.has_history || may_have_started || !self.processes.is_empty() || !self.ended_jobs.is_empty();
        let root = match self.files {
            Files::Kept | Files::OverChosenImage => false,
            Files::FromHistory => self.is_behind(),
            _ => true,
        };
        let tmp = !self.in_memory.is_empty() && (self.is_behind() || is_memory_dropped);
        let is_rewind = self.restoration.rewound_to.is_some();
        [
            (Loss::Processes, processes),
            (Loss::FilesOutsideWorkspace, (root && !self.read_only) || tmp || (has_failed && self.is_container)),
            (Loss::Workspace, (has_workspace && self.is_behind()) || (has_failed && (has_workspace || is_rewind))),
        ]
        .into_iter()
        .filter_map(|(loss, holds)| holds.then_some(loss))
        .collect()
    }

    fn unsaved_work(&self, is_named: impl Fn(&Work) -> bool) -> String {
        let earlier = (self.unlisted > 0).then(|| format!("{} earlier actions", self.unlisted));
        let named = self.unsaved.iter().filter(|work| is_named(work)).map(|work| work.summary.clone());
        earlier.into_iter().chain(named).collect::<Vec<_>>().join(", ")
    }

    fn advice(&self, loss: Loss) -> String {
        let unsaved = self.unsaved_work(|_| true);
        let is_restored = self.is_behind() && !self.restoration.has_failed;
        match (loss, self.files) {
            (Loss::Processes, _) => self.advice_on_processes(),
            (Loss::ShellState, _) => "Shell or Python variables were lost: set them again.".into(),
            (Loss::FilesOutsideWorkspace, files) if (self.read_only || files == Files::Kept) && is_restored => {
                let folders = self.in_memory.join(", ");
                format!("In {folders}, what these changed was not saved yet, and may be lost: {unsaved}.")
            }
            (Loss::FilesOutsideWorkspace, Files::FromHistory) if is_restored => {
                format!("Outside the workspace, what these changed was not saved yet, and may be lost: {unsaved}.")
            }
            (Loss::FilesOutsideWorkspace, Files::OverAnotherImage) => {
                let unsaved = if self.is_behind() {
                    format!(", but for what these had not saved yet: {unsaved}")
                } else {
                    String::new()
                };
                format!(
                    "The files that were added or changed have been laid over it{unsaved}. Check installed packages."
                )
            }
            (Loss::FilesOutsideWorkspace, Files::FromSoundStep) => {
                "The latest changes outside the workspace had broken it, and were taken back.".into()
            }
            (Loss::FilesOutsideWorkspace, Files::FromCheckpoint) => {
                "Changes outside the workspace since the last checkpoint were lost: make them again.".into()
            }
            (Loss::FilesOutsideWorkspace, Files::FromImage | Files::FromNewerImage) => {
                "Changes outside the workspace were lost: install packages again.".into()
            }
            (
                Loss::FilesOutsideWorkspace,
                Files::Kept | Files::FromHistory | Files::OverChosenImage | Files::Unknown,
            ) => "Changes outside the workspace may have been lost: check those that you need.".into(),
            (Loss::Workspace, _) if self.restoration.has_workspace && is_restored => {
                format!(
                    "The workspace was restored, but what these changed was not saved yet, and may be lost: {unsaved}."
                )
            }
            (Loss::Workspace, _) if self.restoration.has_workspace || self.restoration.rewound_to.is_some() => {
                "A part of the workspace may have been lost: check its files.".into()
            }
            (Loss::Workspace, _) => "The workspace was lost: create its files again.".into(),
            (Loss::RecentWrites, _) => {
                "Its machine went down, so what commands wrote in the last minute before that may be missing or \
                 empty: check those files."
                    .into()
            }
            (Loss::Log, _) => LOG_LOST.into(),
        }
    }

    fn advice_on_processes(&self) -> String {
        let mut named: Vec<_> = self.processes.iter().map(|it| format!("`{}` in {}", it.command, it.folder)).collect();
        let starters = self.unsaved_work(|work| work.starts_processes);
        named.extend((!starters.is_empty()).then(|| format!("any that were started by {starters}")));
        match named.is_empty() {
            true => "Running processes were lost: start again those that you need.".into(),
            false => format!("Running processes were lost: {}. Start again those that you need.", named.join("; ")),
        }
    }

    fn what_is_kept(&self) -> Option<&'static str> {
        let lost = |loss| self.lost.contains(&loss);
        let Restoration { has_failed, is_inexact, is_memory_dropped, .. } = self.restoration;
        let is_doubtful = lost(Loss::Workspace)
            || lost(Loss::RecentWrites)
            || self.files == Files::Unknown
            || self.has_rerun_entrypoint();
        Some(match () {
            () if is_doubtful || self.restoration.rewound_to.is_some() || self.files == Files::OverChosenImage => {
                return None;
            }
            () if lost(Loss::FilesOutsideWorkspace) || self.files >= Files::OverAnotherImage => {
                "The workspace is kept."
            }
            () if has_failed || is_inexact || is_memory_dropped => return None,
            () if self.is_from_history() && !self.processes.is_empty() => {
                "All files are kept, but for what those processes wrote in their last seconds."
            }
            () if self.is_behind() && self.is_container => {
                "All files are kept, but for the latest changes to /dev/shm and /etc/hosts."
            }
            () if self.lost.is_empty() => "Nothing was lost.",
            () => "All files are kept.",
        })
    }
}

fn on_the_image(files: Files, image: &str) -> Option<String> {
    match files {
        Files::OverChosenImage => {
            Some(format!("It now runs on {image}, with the files that were added or changed laid over that image's."))
        }
        Files::OverAnotherImage | Files::FromNewerImage => {
            Some(format!("Its original image is gone, so it now runs on the image that is named {image}."))
        }
        _ => None,
    }
}

/// `None` for a fork that is just as its step.
pub fn imperfect_fork(files: Files, image: &str, restoration: &Restoration) -> Option<Recovery> {
    let sentences: Vec<_> = on_the_image(files, image).into_iter().chain(restoration.sentences()).collect();
    (!sentences.is_empty()).then(|| Recovery {
        cause: Cause::Requested,
        method: Method::Migrate,
        lost: Vec::from_iter((files == Files::OverAnotherImage).then_some(Loss::FilesOutsideWorkspace)),
        message: format!("The sandbox is a fork. {}", sentences.join(" ")),
        service: None,
    })
}

const LOG_LOST: &str =
    "Actions ran in it that the log no longer shows: check what has been done before you repeat anything.";

/// For a recovery that the same guest lived through.
pub fn nothing_lost(cause: Cause, method: Method, retry: Option<(u32, u32)>) -> Recovery {
    let message = format!("{} Nothing was lost.", headline(cause, method, retry));
    Recovery { cause, method, lost: Vec::new(), message, service: None }
}

pub fn store_rollback() -> Recovery {
    let cause = Cause::StoreRollback;
    let message = format!("The sandbox {}, which went back to an earlier state. {LOG_LOST}", describe(cause));
    Recovery { cause, method: Method::Reconnect, lost: vec![Loss::Log], message, service: None }
}

fn headline(cause: Cause, method: Method, retry: Option<(u32, u32)>) -> String {
    let method = match method {
        Method::Reconnect => "has been reconnected",
        Method::Fallback => "this action was run in it by a fallback route",
        Method::Restart => "has been restarted",
        Method::Migrate => "has been moved to a new container",
        Method::Reset => "has been reset",
        Method::Rewind => "has been rewound",
    };
    let retry = retry.map(|(attempt, most)| format!(" (retry {attempt} of {most})")).unwrap_or_default();
    format!("The sandbox {} and {method}{retry}.", describe(cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn restart() -> Account<'static> {
        Account {
            cause: Cause::Oom,
            method: Method::Restart,
            retry: Some((1, 3)),
            files: Files::Kept,
            image: "app:1",
            read_only: false,
            in_memory: &[],
            has_history: true,
            is_container: true,
            is_only_volumes: false,
            restoration: Restoration::default(),
            unsaved: &[],
            unlisted: 0,
            processes: &[],
            lost: Vec::new(),
            ended_jobs: &[],
        }
    }

    #[test]
    fn a_notice_gives_the_cause_the_loss_the_count_and_advice() {
        let processes = [Process { command: "npm start".into(), folder: "/app".into() }];
        assert_eq!(
            Account { processes: &processes, ..restart() }.into_notice().message,
            "The sandbox ran out of memory and has been restarted (retry 1 of 3). Running processes were lost: `npm start` \
             in /app. Start again those that you need. All files are kept. Use less memory, for instance with fewer \
             parallel workers."
        );
    }

    #[test]
    fn a_container_that_comes_back_from_its_history_loses_only_what_was_unsaved() {
        let removal = || Account {
            cause: Cause::Removed,
            method: Method::Migrate,
            files: Files::FromHistory,
            retry: None,
            ..restart()
        };
        let whole = removal().into_notice();
        assert_eq!(whole.lost, []);
        assert_eq!(whole.message, "The sandbox was removed and has been moved to a new container. Nothing was lost.");

        let unsaved = [Work { summary: "write `/etc/motd`".into(), starts_processes: false }];
        let behind = Account { unsaved: &unsaved, ..removal() }.into_notice();
        assert_eq!(behind.lost, [Loss::FilesOutsideWorkspace]);
        assert!(behind.message.contains("may be lost: write `/etc/motd`."), "{}", behind.message);
    }

    #[test]
    fn nothing_is_called_kept_that_was_not_checked() {
        for account in [
            Account { lost: vec![Loss::RecentWrites], ..restart() },
            Account { lost: vec![Loss::Workspace], ..restart() },
            Account { files: Files::Unknown, ..restart() },
        ] {
            let message = account.into_notice().message;
            assert!(!message.contains("kept"), "{message}");
        }
    }

    #[test]
    fn a_read_only_root_loses_only_what_was_in_memory() {
        let unsaved = [Work { summary: String::new(), starts_processes: true }];
        let lost = |in_memory: &[String]| {
            Account { read_only: true, in_memory, files: Files::FromHistory, unsaved: &unsaved, ..restart() }
                .into_notice()
                .lost
        };
        assert_eq!(lost(&[]), [Loss::Processes]);
        assert_eq!(lost(&["/tmp".into()]), [Loss::Processes, Loss::FilesOutsideWorkspace]);
    }
}
