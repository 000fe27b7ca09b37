//! Decides whether a prompt is one that Lifeboat may deal with unasked.
//!
//! That is only an installer's own "continue?", after a plan that removes, downgrades and overwrites nothing. Whatever
//! is not recognised, as in another language, is left to the caller.

use std::sync::LazyLock;

use lifeboat_protocol::{action::InvalidBytes, message::Plan};
use regex::Regex;

use super::activity;
use crate::{
    output::{Capture, Masker, Mode},
    procfs::Process,
};

/// More questions than any list of installs asks: past this, the same one is being asked for ever.
const ANSWERS: usize = 16;
/// Of the output before a question. A longer plan ends with a summary.
const PLAN_BYTES: usize = 128 * 1024;

/// As apt, apk, dnf, yum, conda, mamba and npx ask it.
static CONTINUE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)^(do you want to continue|continue|proceed|ok to proceed|is this ok|confirm changes)[ ?:(\[]+y[\]/dn)?: ]*$",
    )
});
/// pip's request for a login. With its flag it goes on without one.
static LOGIN: LazyLock<Regex> = LazyLock::new(|| pattern(r"^User for [^ ]+:$"));
/// The headings and summaries in which those installers announce more than additions and upgrades. dnf asks in the same
/// words whether to trust a key.
static HARMFUL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?mx)
          REMOVED | REMOVING | DOWNGRADED | DOWNGRADING | SUPERSEDED
        | [1-9][0-9]*\ (to\ remove|downgraded|reinstalled)
        | (Removing|Downgrading|Reinstalling):\ [1-9]
        | ^\ *(Remov|Downgrad|Reinstall|[Rr]eplac|Eras|Chang)(e|ing)?[\ :]
        | (?i: will\ be\ (removed|downgraded|replaced) | overwrit )
        | ^Importing\ .*key",
    )
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the tests use each of these patterns")
}

pub enum Response {
    /// Stop the command, and run this in its place.
    Rerun(String),
    /// Type `y` at this question.
    Confirm(String),
}

pub struct Installers {
    programs: Vec<String>,
    rerun: Option<String>,
    /// The output since the last answer, whoever has been given it. It is never shown or stored.
    output: Capture,
    answers: usize,
}

impl Installers {
    /// `None` if the command has no install that may ask.
    pub fn of(plan: &Plan) -> Option<Self> {
        let output = Capture::new(Mode::Terminal, InvalidBytes::Replace, None, &Masker::default());
        (!plan.confirm.is_empty()).then(|| Self {
            programs: plan.confirm.clone(),
            rerun: plan.rerun.clone(),
            output,
            answers: 0,
        })
    }

    pub fn record(&mut self, bytes: &[u8]) {
        self.output.push(bytes);
    }

    /// For a command that is blocked on its terminal. Only the `run` itself can count a second attempt, so `may_rerun`
    /// is false once that has been answered.
    pub fn respond(&mut self, processes: &[Process], may_rerun: bool) -> Option<Response> {
        // An installer that has a child is running a tool or a package's script, and the question is theirs.
        let has_child = |process: &Process| processes.iter().any(|other| other.parent == process.pid.as_raw_pid());
        let asks = |process: &Process| {
            !has_child(process)
                && activity::is_one_of(process, &self.programs)
                && activity::waits_for_a_terminal(process)
        };
        if self.answers == ANSWERS || !processes.iter().any(asks) {
            return None;
        }
        let output = self.output.recent(PLAN_BYTES);
        let question = activity::last_line(&output).trim();
        let may_confirm = asks_to_continue_harmlessly(&output);
        let response = match self.rerun.take_if(|_| may_rerun && (may_confirm || LOGIN.is_match(question))) {
            Some(command) => Response::Rerun(command),
            None if may_confirm => Response::Confirm(question.to_owned()),
            None => return None,
        };
        self.answers += 1;
        self.output.take();
        Some(response)
    }
}

fn asks_to_continue_harmlessly(output: &str) -> bool {
    CONTINUE.is_match(activity::last_line(output).trim()) && !HARMFUL.is_match(output)
}

#[cfg(test)]
mod tests {
    use super::*;

    const APT: &str = "Do you want to continue? [Y/n] ";
    const DNF: &str = "Is this ok [y/N]: ";
    const CONDA: &str = "Proceed ([y]/n)? ";

    #[test]
    fn a_plan_that_only_adds_or_upgrades_may_be_confirmed() {
        for (plan, question) in [
            (
                "Use 'apt autoremove' to remove them.\n1 upgraded, 2 newly installed, 0 to remove and 10 not upgraded.",
                APT,
            ),
            ("Summary:\n  Upgrading: 0, Installing: 2, Removing: 0, Not Upgrading: 4", "Continue? [Y/n] "),
            ("Installing:\n git\nTransaction Summary\nInstall  3 Packages", DNF),
            ("Install  1 Package", "Is this ok [y/d/N]: "),
            ("The following NEW packages will be INSTALLED:\n  zlib", CONDA),
            ("  Install: 2 packages", "Confirm changes: [Y/n] "),
            ("Need to install the following packages:\ncowsay@1.6.0", "Ok to proceed? (y) "),
            ("The following NEW packages will be installed:\n  git", "Do you want to continue [Y/n]? "),
        ] {
            assert!(asks_to_continue_harmlessly(&format!("{plan}\n{question}")), "{plan}");
        }
    }

    #[test]
    fn any_other_plan_or_question_is_the_callers() {
        for (plan, question) in [
            ("The following packages will be REMOVED:\n  old", APT),
            ("0 upgraded, 1 newly installed, 10 to remove and 0 not upgraded.", APT),
            ("0 upgraded, 0 newly installed, 1 downgraded, 0 to remove and 0 not upgraded.", APT),
            ("  Upgrading: 0, Installing: 2, Removing: 1, Not Upgrading: 4", "Continue? [Y/n] "),
            ("Removing dependent packages:\n old", DNF),
            ("Downgrade  1 Package", DNF),
            (" new  x86_64  2.0\n     replacing  old.x86_64 1.0", DNF),
            ("Importing GPG key 0x12345678:", DNF),
            ("The following packages will be DOWNGRADED:\n  python", CONDA),
            ("  Remove: 1 packages", "Confirm changes: [Y/n] "),
            ("WARNING: A conda environment already exists", "Remove existing environment (y/[n])? "),
            ("", "Install these packages without verification? [y/N] "),
            ("", "*** sshd_config (Y/I/N/O/D/Z) [default=N] ? "),
            ("", "Möchten Sie fortfahren? [J/n] "),
        ] {
            assert!(!asks_to_continue_harmlessly(&format!("{plan}\n{question}")), "{plan}{question}");
        }
        assert!(LOGIN.is_match("User for 127.0.0.1:8123:") && !LOGIN.is_match("Name for the migration:"));
    }
}
