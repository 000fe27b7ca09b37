//! What a conversation's commands, its run and its followers tell each other. None of it is stored.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

/// A client that has had this long since a run ended, and goes on polling, has missed the end.
const MISSED_AFTER: Duration = Duration::from_millis(500);
/// More would only disturb a client that polls for ever.
const REMINDERS: u8 = 3;

#[derive(Default)]
pub struct Control {
    /// A rewind holds it alone, so that no run begins between the files' going back and the context's.
    pub rewinding: tokio::sync::RwLock<()>,
    /// The run's task exists.
    active: Mutex<bool>,
    commands: watch::Sender<()>,
    ends: watch::Sender<()>,
    asked_at: Mutex<Option<Instant>>,
    unheeded: Mutex<Option<End>>,
}

struct End {
    announced_at: Instant,
    polls: u32,
    reminders: u8,
}

impl Control {
    /// Call it after committing a command. True if the caller must start the task.
    pub fn wake(&self) -> bool {
        self.commands.send_replace(());
        !std::mem::replace(&mut self.active.lock(), true)
    }

    /// The task may end only if this is true. A command that commits after `has_work` was asked starts another.
    pub fn retire(&self, has_work: impl FnOnce() -> bool) -> bool {
        let mut active = self.active.lock();
        *active = has_work();
        if !*active {
            *self.unheeded.lock() = Some(End { announced_at: Instant::now(), polls: 0, reminders: 0 });
            self.ends.send_replace(());
        }
        !*active
    }

    pub fn is_active(&self) -> bool {
        *self.active.lock()
    }

    pub fn commands(&self) -> watch::Receiver<()> {
        self.commands.subscribe()
    }

    /// Changes when a run has logged its last event, and again if a client seems to have missed that.
    pub fn ends(&self) -> watch::Receiver<()> {
        self.ends.subscribe()
    }

    /// A request to run is about to be answered.
    pub fn note_asked(&self) {
        *self.asked_at.lock() = Some(Instant::now());
    }

    pub fn asked_at(&self) -> Option<Instant> {
        *self.asked_at.lock()
    }

    /// A client did what one does that knows that the run is over.
    pub fn note_heeded(&self) {
        *self.unheeded.lock() = None;
    }

    /// A client read the status. One look is how any client learns of the end; a second means that it still waits.
    pub fn note_poll(&self) {
        let mut unheeded = self.unheeded.lock();
        let Some(end) = unheeded.as_mut().filter(|end| end.reminders < REMINDERS) else { return };
        end.polls += 1;
        if end.polls >= 2 && end.announced_at.elapsed() >= MISSED_AFTER {
            *end = End { announced_at: Instant::now(), polls: 0, reminders: end.reminders + 1 };
            self.ends.send_replace(());
        }
    }
}
