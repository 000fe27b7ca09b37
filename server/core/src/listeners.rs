//! Passes the live output of a runtime's own action to a caller who waits for it.

use std::{collections::HashMap, sync::Arc};

use lifeboat_protocol::{
    ActionId, RuntimeId,
    observation::{Live, Stream},
};
use parking_lot::Mutex;
use tokio::sync::mpsc;

/// Chunks that a listener may fall behind by.
const BACKLOG: usize = 64;

type Chunk = (Stream, String);

#[derive(Default)]
pub struct Listeners(Mutex<HashMap<(RuntimeId, ActionId), mpsc::Sender<Chunk>>>);

pub struct Listener {
    /// They end at the first gap, so what they give is the start of the outcome's text.
    pub chunks: mpsc::Receiver<Chunk>,
    listeners: Arc<Listeners>,
    key: (RuntimeId, ActionId),
}

impl Listeners {
    /// Call it before the action is started.
    pub fn listen(self: &Arc<Self>, runtime: RuntimeId, action: ActionId) -> Listener {
        let (sender, chunks) = mpsc::channel(BACKLOG);
        self.0.lock().insert((runtime, action), sender);
        Listener { chunks, listeners: self.clone(), key: (runtime, action) }
    }

    pub(crate) fn tell(&self, runtime: RuntimeId, live: Live) {
        let Live::Output { action_id, stream, text, skipped_bytes } = live else { return };
        let key = (runtime, action_id);
        let mut listeners = self.0.lock();
        if listeners.get(&key).is_some_and(|sender| skipped_bytes > 0 || sender.try_send((stream, text)).is_err()) {
            listeners.remove(&key);
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.listeners.0.lock().remove(&self.key);
    }
}
