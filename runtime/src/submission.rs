//! An action on its way to a supervisor, and its answer on the way back.

use lifeboat_history::Change;
use lifeboat_protocol::{Action, ActionId, Code, Observation, Scope, Status};

use crate::{Joined, memory::LargeAction};

/// An action whose intent is already stored.
#[derive(Debug, Clone)]
pub struct Submission {
    pub id: ActionId,
    pub scope: Scope,
    pub action: Action,
    /// A few words for notices and for the history, with no secret.
    pub summary: String,
    /// With this, `action` is only an outline.
    pub large: Option<LargeAction>,
    pub joined: Joined,
    /// An agent chose it by its conversation's log, so it must not run unwarned if that has gone back in time.
    pub by_agent: bool,
    /// No model reads this action's outcome, so it does not use up the scope's recovery notices.
    pub unseen: bool,
    /// Where the scope's shells start and its relative paths begin, if not in the runtime's working directory.
    pub working_dir: Option<String>,
}

/// An outcome, and the change to files that it may have made.
pub(crate) type Answer = (Observation, Option<Change>);

pub(crate) fn lost_to_panic(id: ActionId) -> Observation {
    let error = Code::Internal.because("a fault in the server lost this action, which may or may not have run");
    Observation { status: Status::Interrupted, ..Observation::failed(id, error) }
}
