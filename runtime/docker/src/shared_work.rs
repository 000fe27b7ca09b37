//! Lets callers who want the same image share one pull or build. The work goes on if they all leave, and a failure is
//! forgotten as soon as it has been told.

use std::{collections::HashMap, sync::Arc};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use lifeboat_protocol::{Code, Result};
use parking_lot::Mutex;
use tokio::sync::{broadcast, mpsc};

/// Lines that may wait for a caller's task to be scheduled.
const BACKLOG_LINES: usize = 1024;

#[derive(Default)]
pub struct SharedWork(Arc<Mutex<HashMap<String, Running>>>);

struct Running {
    outcome: Shared<BoxFuture<'static, Result<()>>>,
    lines: broadcast::Sender<String>,
}

impl SharedWork {
    /// `work` must first look whether the image is there: an earlier pull or build may have just ended.
    pub async fn join<F: Future<Output = Result<()>> + Send + 'static>(
        &self,
        image: &str,
        progress: Option<mpsc::Sender<String>>,
        work: impl FnOnce(broadcast::Sender<String>) -> F,
    ) -> Result<()> {
        let (mut outcome, mut lines) = {
            let mut by_image = self.0.lock();
            let mut first_listener = None;
            let running = by_image.entry(image.to_owned()).or_insert_with(|| {
                let (lines, listener) = broadcast::channel(BACKLOG_LINES);
                first_listener = Some(listener);
                let work = tokio::spawn(work(lines.clone()));
                let by_image = self.0.clone();
                let image = image.to_owned();
                let finished = tokio::spawn(async move {
                    let outcome = work.await;
                    by_image.lock().remove(&image);
                    outcome
                });
                let outcome = finished.map(|joined| joined.flatten().map_err(|fault| Code::Internal.because(fault))?);
                Running { outcome: outcome.boxed().shared(), lines }
            });
            (running.outcome.clone(), first_listener.unwrap_or_else(|| running.lines.subscribe()))
        };
        let Some(progress) = progress else { return outcome.await };
        loop {
            tokio::select! {
                biased;
                line = lines.recv() => match line {
                    Ok(line) => drop(progress.try_send(line)),
                    Err(broadcast::error::RecvError::Lagged(_)) => {}
                    Err(broadcast::error::RecvError::Closed) => return outcome.await,
                },
                outcome = &mut outcome => {
                    std::iter::from_fn(|| lines.try_recv().ok()).for_each(|line| drop(progress.try_send(line)));
                    return outcome;
                }
            }
        }
    }
}
