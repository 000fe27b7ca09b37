//! What a replica does with a request: wait until some replica serves, hand it over, and do so again if that one goes
//! away and a repeat is safe. A request crosses from one replica to another at most once, so none can circle.

use std::{sync::Arc, time::Duration};

use axum::{extract::Request, http::HeaderValue, response::Response};
use futures::{FutureExt, future::BoxFuture};
use lifeboat_http::RouteTable;
use lifeboat_protocol::{Code, Error};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::{
    attempt::{Answer, DECLINED, UNFINISHED, Unanswered, problem},
    buffered::BufferedRequest,
    forward::Forwarder,
    local::LocalServer,
    probes::StandbyProbes,
    streams,
};

/// Between tries at a holder that does not take a request.
const RETRY: Duration = Duration::from_millis(50);
/// For the last answers of a holder that has just been replaced.
const LAST_ANSWERS_WAIT: Duration = Duration::from_millis(500);
/// A request that itself brings servers down must not do so for ever.
const REPEATS: u32 = 10;

#[derive(Clone)]
pub enum Destination {
    /// No replica serves now, and one soon will.
    Nowhere,
    /// This replica has the lease, and is reading the store.
    Opening,
    Here(Arc<LocalServer>),
    There(String),
    /// The database has been away for too long.
    Down(Error),
}

pub struct Front {
    /// The latest term that this replica knows of, and where its holder is.
    pub(super) view: watch::Sender<(u64, Destination)>,
    pub(super) probes: StandbyProbes,
    pub(super) routes: RouteTable,
    forwarder: Forwarder,
    /// How long a request waits for a holder.
    patience: Duration,
    /// How long a client may say nothing.
    pub(super) silence: Duration,
    /// The process is about to end, or to start afresh.
    pub leaving: CancellationToken,
    /// It has stopped waiting for its callers' answers.
    pub halted: CancellationToken,
}

impl Front {
    pub fn new(probes: StandbyProbes, routes: RouteTable, patience: Duration, silence: Duration) -> Arc<Self> {
        let view = watch::Sender::new((0, Destination::Nowhere));
        let leaving = CancellationToken::new();
        let halted = CancellationToken::new();
        Arc::new(Self { view, probes, routes, forwarder: Forwarder::new(silence), patience, silence, leaving, halted })
    }

    pub fn term(&self) -> u64 {
        self.view.borrow().0
    }

    pub fn set_destination(&self, term: u64, destination: Destination) {
        let (old_term, old_destination) = self.view.borrow().clone();
        if old_term != term || std::mem::discriminant(&old_destination) != std::mem::discriminant(&destination) {
            if let Destination::There(url) = &destination {
                tracing::info!(term, holder = url, "standing by");
            }
            self.view.send_replace((term, destination));
        }
    }

    /// The answer, or what to tell the caller in its place.
    pub async fn deliver(&self, buffered: &BufferedRequest) -> Result<Answer, Box<Response>> {
        let mut deadline = Instant::now() + self.patience;
        let mut repeats = 0;
        let mut unfinished = None;
        let error = loop {
            let stopping = || Code::ShuttingDown.because("this replica is stopping, and no other has answered yet");
            let attempt = tokio::select! {
                biased;
                () = self.halted.cancelled() => break stopping(),
                attempt = self.attempt(buffered, deadline) => attempt,
            };
            match attempt {
                Ok(answer) => return Ok(answer),
                Err(Unanswered::NotTaken(error)) if !buffered.is_whole() || Instant::now() >= deadline => break error,
                Err(Unanswered::NotTaken(error)) if error.code == Code::StoreFailed => break error,
                Err(Unanswered::NotTaken(_)) => {}
                Err(Unanswered::CutOff(response)) if !buffered.is_repeatable() || repeats == REPEATS => {
                    return Err(response);
                }
                Err(Unanswered::CutOff(response)) => {
                    self.probes.repeated.inc();
                    deadline = Instant::now() + self.patience;
                    repeats += 1;
                    unfinished = Some(response);
                }
            }
            sleep(RETRY).await;
        };
        Err(unfinished.filter(|_| error.code != Code::StoreFailed).unwrap_or_else(|| problem(error).into()))
    }

    async fn attempt(&self, buffered: &BufferedRequest, deadline: Instant) -> Result<Answer, Unanswered> {
        match self
            .when(deadline, |_, destination| !matches!(destination, Destination::Nowhere | Destination::Opening))
            .await
        {
            (_, Destination::Here(local)) => local.serve(buffered.request()).await,
            (term, Destination::There(url)) => {
                self.probes.forwarded.inc();
                self.forwarder.send(&url, term, buffered.request(), self.replaced(term).shared()).await
            }
            (_, Destination::Down(error)) => Err(Unanswered::NotTaken(error)),
            (_, Destination::Nowhere | Destination::Opening) => {
                let waited = format!("no replica took over within {} s", self.patience.as_secs());
                Err(Unanswered::NotTaken(Code::ReplicaLost.because(waited)))
            }
        }
    }

    /// The view once it is as wanted, or at the deadline.
    async fn when(&self, deadline: Instant, wanted: impl Fn(u64, &Destination) -> bool) -> (u64, Destination) {
        let mut view = self.view.subscribe();
        tokio::select! {
            biased;
            _ = view.wait_for(|(term, destination)| wanted(*term, destination)) => {}
            () = sleep_until(deadline) => {}
        }
        self.view.borrow().clone()
    }

    /// Ends when the holder of `term` can no longer be waited for. A frozen one closes no connection.
    fn replaced(&self, term: u64) -> BoxFuture<'static, ()> {
        let mut view = self.view.subscribe();
        async move {
            let _ = view
                .wait_for(|(latest, destination)| *latest != term || matches!(destination, Destination::Down(_)))
                .await;
            sleep(LAST_ANSWERS_WAIT).await;
        }
        .boxed()
    }

    /// For a request that another replica forwarded. That one does the waiting and the repeating.
    pub(super) async fn serve_peer(&self, meant_for: u64, request: Request) -> Response {
        let settled =
            |term, destination: &Destination| term >= meant_for && !matches!(destination, Destination::Opening);
        let served = match self.when(Instant::now() + self.patience, settled).await {
            (term, Destination::Here(local)) if term == meant_for => local.serve(request).await,
            _ => Err(Unanswered::NotTaken(Code::ReplicaLost.because("this replica does not hold the lease"))),
        };
        let (mark, mut response) = match served {
            Ok(answer) => return streams::until_gone(answer),
            Err(Unanswered::NotTaken(error)) if error.code == Code::StoreFailed => return problem(error),
            Err(Unanswered::NotTaken(error)) => (DECLINED, problem(error)),
            Err(Unanswered::CutOff(response)) => (UNFINISHED, *response),
        };
        response.headers_mut().insert(mark, HeaderValue::from_static("true"));
        response
    }
}
