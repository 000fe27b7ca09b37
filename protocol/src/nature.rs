//! How each kind of action is run, ordered and repeated. A new kind does not compile until it has its row.

use crate::{Action, browser::BrowserStep};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Nature {
    pub runs_in: RunsIn,
    pub lane: Lane,
    pub effect: Effect,
    /// It starts a program that has the secrets in its environment, so they are looked up first.
    pub gets_secrets: bool,
}

/// What carries an action out. All but `Server` are parts of the guest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RunsIn {
    Shell,
    Exec,
    Files,
    Python,
    Jobs,
    Processes,
    Server,
}

/// Actions in one lane run one at a time, in the order of their acceptance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// It waits for no other action.
    Free,
    /// One for each shell.
    Shell,
    /// One for each interpreter.
    Python,
    /// One for the runtime. An edit reads, changes and replaces a file, so two at once could lose one.
    FileChanges,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Reads,
    /// It brings about a state, so running it twice is the same as running it once.
    Ensures,
    Changes,
    /// It acts on a live shell or process, and means nothing to another guest.
    Steers,
}

const WITH_SECRETS: bool = true;
const NO_SECRETS: bool = false;

impl Action {
    pub fn may_change_files(&self) -> bool {
        self.nature().effect != Effect::Reads
    }

    pub fn nature(&self) -> Nature {
        let (runs_in, lane, effect, gets_secrets) = match self {
            Self::Run(_) => (RunsIn::Shell, Lane::Shell, Effect::Changes, WITH_SECRETS),
            Self::Input(_) => (RunsIn::Shell, Lane::Free, Effect::Steers, NO_SECRETS),
            Self::Poll(_) => (RunsIn::Shell, Lane::Free, Effect::Steers, NO_SECRETS),
            Self::Interrupt(_) => (RunsIn::Shell, Lane::Free, Effect::Steers, NO_SECRETS),
            Self::CloseShell(_) => (RunsIn::Shell, Lane::Free, Effect::Steers, NO_SECRETS),
            Self::Exec(_) => (RunsIn::Exec, Lane::Free, Effect::Changes, WITH_SECRETS),
            Self::Read(_) => (RunsIn::Files, Lane::Free, Effect::Reads, NO_SECRETS),
            Self::Write(_) => (RunsIn::Files, Lane::FileChanges, Effect::Changes, NO_SECRETS),
            Self::Edit(_) => (RunsIn::Files, Lane::FileChanges, Effect::Changes, NO_SECRETS),
            Self::Insert(_) => (RunsIn::Files, Lane::FileChanges, Effect::Changes, NO_SECRETS),
            Self::Undo(_) => (RunsIn::Files, Lane::FileChanges, Effect::Changes, NO_SECRETS),
            Self::Stat(_) => (RunsIn::Files, Lane::Free, Effect::Reads, NO_SECRETS),
            Self::Mkdir(_) => (RunsIn::Files, Lane::FileChanges, Effect::Ensures, NO_SECRETS),
            Self::Move(_) => (RunsIn::Files, Lane::FileChanges, Effect::Changes, NO_SECRETS),
            Self::Remove(_) => (RunsIn::Files, Lane::FileChanges, Effect::Changes, NO_SECRETS),
            Self::List(_) => (RunsIn::Files, Lane::Free, Effect::Reads, NO_SECRETS),
            Self::Glob(_) => (RunsIn::Files, Lane::Free, Effect::Reads, NO_SECRETS),
            Self::Grep(_) => (RunsIn::Files, Lane::Free, Effect::Reads, NO_SECRETS),
            Self::Python(_) => (RunsIn::Python, Lane::Python, Effect::Changes, WITH_SECRETS),
            Self::CloseInterpreter(_) => (RunsIn::Python, Lane::Free, Effect::Ensures, NO_SECRETS),
            Self::Mcp(_) => (RunsIn::Server, Lane::Free, Effect::Changes, WITH_SECRETS),
            Self::McpTools(_) => (RunsIn::Server, Lane::Free, Effect::Reads, WITH_SECRETS),
            Self::Browser(browser) => {
                let only_looks = browser.steps.iter().all(BrowserStep::only_looks);
                (RunsIn::Server, Lane::Free, if only_looks { Effect::Reads } else { Effect::Changes }, NO_SECRETS)
            }
            Self::JobStart(_) => (RunsIn::Jobs, Lane::Free, Effect::Changes, WITH_SECRETS),
            Self::JobList(_) => (RunsIn::Jobs, Lane::Free, Effect::Reads, NO_SECRETS),
            Self::JobOutput(_) => (RunsIn::Jobs, Lane::Free, Effect::Reads, NO_SECRETS),
            Self::JobWait(_) => (RunsIn::Jobs, Lane::Free, Effect::Reads, NO_SECRETS),
            Self::JobStop(_) => (RunsIn::Jobs, Lane::Free, Effect::Changes, NO_SECRETS),
            Self::ProcessStart(_) => (RunsIn::Processes, Lane::Free, Effect::Changes, WITH_SECRETS),
            Self::ProcessList(_) => (RunsIn::Processes, Lane::Free, Effect::Reads, NO_SECRETS),
            Self::ProcessInput(_) => (RunsIn::Processes, Lane::Free, Effect::Steers, NO_SECRETS),
            Self::ProcessSignal(_) => (RunsIn::Processes, Lane::Free, Effect::Steers, NO_SECRETS),
            // More than a read, so that the history saves what the process has done as soon as this is answered.
            Self::ProcessWait(_) => (RunsIn::Processes, Lane::Free, Effect::Ensures, NO_SECRETS),
        };
        Nature { runs_in, lane, effect, gets_secrets }
    }
}

impl Nature {
    pub fn is_safe_to_repeat(self) -> bool {
        match self.effect {
            Effect::Reads | Effect::Ensures => true,
            Effect::Changes | Effect::Steers => false,
        }
    }

    /// False for an action that needs something which lives in the first guest's memory.
    pub fn suits_fallback_guest(self) -> bool {
        match self.runs_in {
            RunsIn::Shell | RunsIn::Exec | RunsIn::Files => self.effect != Effect::Steers,
            RunsIn::Python | RunsIn::Jobs | RunsIn::Processes | RunsIn::Server => false,
        }
    }
}
