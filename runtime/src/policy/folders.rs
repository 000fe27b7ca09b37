//! Where each shell and interpreter was last seen.
//!
//! The guest keeps its own record, on the state volume. This one is for when that is lost, so that the next command
//! still runs in its folder or not at all.

use std::collections::VecDeque;

use lifeboat_protocol::{Action, Observation, Scope, message::Start, nature::RunsIn};

/// Shells and interpreters of one runtime. Those that were used longest ago make room.
const REMEMBERED: usize = 256;

#[derive(PartialEq, Eq)]
enum Owner {
    Shell(Scope, String),
    Interpreter(Scope, String),
}

#[derive(Default)]
pub struct LastFolders(VecDeque<(Owner, String)>);

impl LastFolders {
    /// Completes the plan of an action that is being sent.
    pub fn fill_in(&mut self, start: &mut Start) {
        self.forget_if_closed(start);
        let owner = owner(start);
        let known = self.0.iter().find(|(known, _)| Some(known) == owner.as_ref());
        start.plan.last_folder = known.map(|(_, folder)| folder.clone());
    }

    pub fn learn(&mut self, start: &Start, outcome: &Observation) {
        // Again, since a command's outcome may have come in between.
        self.forget_if_closed(start);
        if let Some((owner, folder)) = owner(start).zip(outcome.cwd.clone()) {
            self.0.retain(|(known, _)| *known != owner);
            self.0.push_front((owner, folder));
            self.0.truncate(REMEMBERED);
        }
    }

    fn forget_if_closed(&mut self, start: &Start) {
        if let (Action::CloseShell(_) | Action::CloseInterpreter(_), Some(closed)) = (&start.action, owner(start)) {
            self.0.retain(|(known, _)| *known != closed);
        }
    }
}

fn owner(start: &Start) -> Option<Owner> {
    match start.action.nature().runs_in {
        RunsIn::Shell => start.action.shell().map(|name| Owner::Shell(start.scope, name.to_owned())),
        RunsIn::Python => start.action.interpreter().map(|name| Owner::Interpreter(start.scope, name.to_owned())),
        RunsIn::Exec | RunsIn::Files | RunsIn::Jobs | RunsIn::Processes | RunsIn::Server => None,
    }
}
