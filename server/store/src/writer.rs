//! The one writer. Commits that wait together share one transaction, and so one sync.

use std::{
    sync::Weak,
    time::{Duration, Instant},
};

use lifeboat_protocol::Result;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use crate::{
    backend::{Backend, Commit, Failure},
    error::failed,
    write::Write,
};

/// Bounds the wait of the first commit in a batch.
const BATCH: usize = 128;
/// Between steps of the backend's upkeep.
const UPKEEP_PAUSE: Duration = Duration::from_millis(100);

type Reply = oneshot::Sender<Result<()>>;

/// Since the store was opened.
#[derive(Debug, Clone, Copy, Default)]
pub struct CommitTotals {
    pub count: u64,
    pub failed: u64,
    /// What callers waited, added up.
    pub seconds: f64,
}

pub struct Writer {
    queue: mpsc::UnboundedSender<(Commit, Reply)>,
    totals: Mutex<CommitTotals>,
}

impl Writer {
    /// The task holds the backend only while it works, so dropping the store lets go of the database at once.
    pub fn spawn(backend: Weak<dyn Backend>) -> Self {
        let (sender, mut queue) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut batch = Vec::new();
            let mut upkeep_is_done = true;
            loop {
                let next = queue.recv_many(&mut batch, BATCH);
                let received = if upkeep_is_done { Ok(next.await) } else { timeout(UPKEEP_PAUSE, next).await };
                let Some(backend) = backend.upgrade().filter(|_| received != Ok(0)) else { break };
                if !batch.is_empty() {
                    write(&*backend, batch.drain(..).unzip()).await;
                }
                upkeep_is_done = queue.is_empty() && backend.upkeep().await;
            }
        });
        Self { queue: sender, totals: Mutex::default() }
    }

    pub async fn commit(&self, writes: Vec<Write>) -> Result<()> {
        let asked = Instant::now();
        let (reply, result) = oneshot::channel();
        let _ = self.queue.send((writes.into(), reply));
        let result = result.await.unwrap_or_else(|_| Err(failed("the store is closed")));
        let mut totals = self.totals.lock();
        totals.count += 1;
        totals.failed += u64::from(result.is_err());
        totals.seconds += asked.elapsed().as_secs_f64();
        result
    }

    pub fn totals(&self) -> CommitTotals {
        *self.totals.lock()
    }
}

async fn write(backend: &dyn Backend, (commits, replies): (Vec<Commit>, Vec<Reply>)) {
    match backend.transact(&commits).await {
        // One bad commit must not fail those that shared its transaction.
        Err(Failure::Refused(_)) if commits.len() > 1 => {
            for (commit, reply) in commits.into_iter().zip(replies) {
                let result = backend.transact(&[commit]).await;
                let _ = reply.send(result.map_err(Failure::into_error));
            }
        }
        result => {
            // Before the replies, since a caller counts the payload's memory as free once it has its reply.
            drop(commits);
            let result = result.map_err(Failure::into_error);
            for reply in replies {
                let _ = reply.send(result.clone());
            }
        }
    }
}
