//! The one writer. Commits that wait together share one transaction, and so one sync.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use lifeboat_protocol::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::{Write, failed};

/// Bounds the wait of the first commit in a batch.
const BATCH: usize = 128;
/// Between tries to reach a database that is away.
pub const RETRY: Duration = Duration::from_millis(100);

pub struct Commit {
    pub writes: Arc<[Write]>,
    done: oneshot::Sender<Result<()>>,
}

pub enum Failure {
    /// One of the writes may be to blame.
    Refused(Error),
    Unavailable(Error),
}

impl Failure {
    pub fn refused(error: impl std::fmt::Display) -> Self {
        Self::Refused(failed(error))
    }

    pub fn into_error(self) -> Error {
        let (Self::Refused(error) | Self::Unavailable(error)) = self;
        error
    }
}

pub trait Transact: Send + 'static {
    fn transact(&mut self, commits: &[Commit]) -> impl Future<Output = Result<(), Failure>> + Send;

    /// One try at what a failure left to do. True once nothing is left.
    fn mend(&mut self) -> impl Future<Output = bool> + Send {
        async { true }
    }
}

/// Since the store was opened.
#[derive(Debug, Clone, Copy, Default)]
pub struct CommitTotals {
    pub count: u64,
    pub failed: u64,
    /// What callers waited, added up.
    pub seconds: f64,
}

pub struct Writer {
    queue: mpsc::UnboundedSender<Commit>,
    totals: Mutex<CommitTotals>,
}

impl Writer {
    pub fn spawn(mut database: impl Transact) -> Self {
        let (sender, mut queue) = mpsc::unbounded_channel::<Commit>();
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, BATCH).await > 0 {
                let together = database.transact(&batch).await;
                // One bad commit must not fail those that shared its transaction.
                let apart = matches!(together, Err(Failure::Refused(_))) && batch.len() > 1;
                let together = together.map_err(Failure::into_error);
                for commit in batch.drain(..) {
                    let result = match apart {
                        true => database.transact(std::slice::from_ref(&commit)).await.map_err(Failure::into_error),
                        false => together.clone(),
                    };
                    let _ = commit.done.send(result);
                }
                while queue.is_empty() && !queue.is_closed() && !database.mend().await {
                    tokio::time::sleep(RETRY).await;
                }
            }
        });
        Self { queue: sender, totals: Mutex::default() }
    }

    pub async fn commit(&self, writes: Vec<Write>) -> Result<()> {
        let ((done, result), asked) = (oneshot::channel(), Instant::now());
        let _ = self.queue.send(Commit { writes: writes.into(), done });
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
