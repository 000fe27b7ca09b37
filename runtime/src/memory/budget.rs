//! Taking turns with memory.

use std::sync::Arc;

use tokio::sync::{Mutex, watch};

/// A payload up to this size is never counted, and never waits.
pub const SMALL_BYTES: usize = 64 * 1024;
/// A payload up to this size never waits behind one that is larger.
pub const LARGE_BYTES: usize = 1 << 20;
/// A payload of any size is let in while those of its class hold less than this. Working on one takes a few copies.
const HELD_BYTES: usize = 16 << 20;

/// For one stage of the payloads' way. Each stage has its own, so that none waits for memory that it holds itself.
#[derive(Default)]
pub struct Budget {
    medium: Class,
    large: Class,
}

#[derive(Default)]
struct Class {
    held: Arc<watch::Sender<usize>>,
    /// Those who wait are let in in the order of their arrival.
    queue: Mutex<()>,
}

/// Dropping it gives the bytes back.
#[derive(Default)]
pub struct Reservation(Option<(Arc<watch::Sender<usize>>, usize)>);

impl Budget {
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let Some(class) = self.class_of(bytes) else { return Reservation::default() };
        let _first = class.queue.lock().await;
        let _ = class.held.subscribe().wait_for(|held| *held < HELD_BYTES).await;
        self.count(bytes)
    }

    /// For a payload that has somewhere else to go. `None` unless all of it fits.
    pub fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        let has_room = self.class_of(bytes).is_none_or(|class| *class.held.borrow() + bytes <= HELD_BYTES);
        has_room.then(|| self.count(bytes))
    }

    /// For bytes that are in memory already. Others wait for them.
    pub fn count(&self, bytes: usize) -> Reservation {
        Reservation(self.class_of(bytes).map(|class| {
            class.held.send_modify(|held| *held += bytes);
            (class.held.clone(), bytes)
        }))
    }

    fn class_of(&self, bytes: usize) -> Option<&Class> {
        (bytes > SMALL_BYTES).then_some(if bytes > LARGE_BYTES { &self.large } else { &self.medium })
    }
}

impl Reservation {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some((held, bytes)) = &self.0 {
            held.send_modify(|held| *held -= bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, poll};

    use super::*;

    #[tokio::test]
    async fn large_payloads_take_turns_and_no_smaller_one_waits_for_them() {
        let budget = Budget::default();
        let first = budget.reserve(4 * HELD_BYTES).await;
        let mut second = Box::pin(budget.reserve(HELD_BYTES));
        let mut third = Box::pin(budget.reserve(LARGE_BYTES + 1));
        assert!(poll!(&mut second).is_pending() && poll!(&mut third).is_pending());
        assert!(budget.try_reserve(LARGE_BYTES + 1).is_none());
        assert!(budget.reserve(LARGE_BYTES).now_or_never().is_some());
        drop(first);
        assert!(poll!(&mut third).is_pending());
        let second = second.await;
        assert!(poll!(&mut third).is_pending());
        drop(second);
        third.await;
    }
}
