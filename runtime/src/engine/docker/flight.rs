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
pub struct Flights(Arc<Mutex<HashMap<String, Flight>>>);

struct Flight {
    outcome: Shared<BoxFuture<'static, Result<()>>>,
    lines: broadcast::Sender<String>,
}

impl Flights {
    /// `work` must first look whether the image is there: an earlier flight may have just ended.
    pub async fn join<F: Future<Output = Result<()>> + Send + 'static>(
        &self,
        image: &str,
        progress: Option<mpsc::Sender<String>>,
        work: impl FnOnce(broadcast::Sender<String>) -> F,
    ) -> Result<()> {
        let (mut outcome, mut lines) = {
            let mut flights = self.0.lock();
            let mut first_listener = None;
            let flight = flights.entry(image.to_owned()).or_insert_with(|| {
                let (lines, listener) = broadcast::channel(BACKLOG_LINES);
                first_listener = Some(listener);
                let (work, flights, image) = (tokio::spawn(work(lines.clone())), self.0.clone(), image.to_owned());
                let landing = tokio::spawn(async move {
                    let outcome = work.await;
                    flights.lock().remove(&image);
                    outcome
                });
                let outcome = landing.map(|joined| joined.flatten().map_err(|fault| Code::Internal.because(fault))?);
                Flight { outcome: outcome.boxed().shared(), lines }
            });
            (flight.outcome.clone(), first_listener.unwrap_or_else(|| flight.lines.subscribe()))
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
