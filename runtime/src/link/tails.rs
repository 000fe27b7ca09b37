//! The latest output of the actions under way, as it was streamed. It is all that there is to show of an action whose
//! container does not come back, as the journal is then out of reach.

use std::collections::HashMap;

use lifeboat_protocol::{ActionId, Observation, observation::Live, text};
use parking_lot::Mutex;

/// For each stream of each action.
const TAIL_BYTES: usize = 32 * 1024;

#[derive(Default)]
pub struct Tails(Mutex<HashMap<ActionId, Observation>>);

impl Tails {
    /// Only actions that were sent are listened for, so a guest cannot make this grow.
    pub(super) fn begin(&self, id: ActionId) {
        self.0.lock().insert(id, Observation::default());
    }

    pub(super) fn end(&self, id: ActionId) {
        self.0.lock().remove(&id);
    }

    pub(super) fn record(&self, live: &Live) {
        let Live::Output { action_id, stream, text: printed, skipped_bytes } = live else { return };
        let mut tails = self.0.lock();
        let Some(streamed) = tails.get_mut(action_id) else { return };
        let tail = streamed.text_mut(*stream);
        tail.push_str(printed);
        let excess = tail.len() - text::tail(tail, TAIL_BYTES).len();
        tail.drain(..excess);
        streamed.truncated |= excess > 0 || *skipped_bytes > 0;
    }

    /// Gives an outcome that the guest had no part in what was streamed of its action.
    pub fn fill(&self, observation: &mut Observation) {
        if let Some(Observation { output, stdout, stderr, truncated, .. }) =
            self.0.lock().remove(&observation.action_id)
        {
            *observation = Observation { output, stdout, stderr, truncated, ..std::mem::take(observation) };
        }
    }
}
