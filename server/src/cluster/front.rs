//! What a replica does with a request: wait until some replica serves, hand it over, and do so again if that one goes
//! away and a repeat is safe. A request crosses from one replica to another at most once, so none can circle.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderName, HeaderValue, StatusCode},
    response::{IntoResponse, Response},
};
use futures::{FutureExt, future::BoxFuture};
use lifeboat_protocol::{Code, Error};
use lifeboat_runtime::Fence;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

use super::{
    forward::Forwarder,
    own::OwnRoutes,
    parcel::{IDEMPOTENCY_KEY, Parcel},
    streams,
};
use crate::{app::App, http::Problem};

/// On a forwarded request: the term whose holder it is meant for.
pub const TERM: HeaderName = HeaderName::from_static("lifeboat-term");
/// On the answer to one: this replica is not that holder, and did nothing.
pub const DECLINED: HeaderName = HeaderName::from_static("lifeboat-declined");
/// On the answer to one: this replica stopped serving before it had finished.
pub const UNFINISHED: HeaderName = HeaderName::from_static("lifeboat-unfinished");
/// Between tries at a holder that does not take a request.
const RETRY: Duration = Duration::from_millis(50);
/// For the last answers of a holder that has just been replaced.
const LAST_WORDS: Duration = Duration::from_millis(500);
/// A request that itself brings servers down must not do so for ever.
const REPEATS: u32 = 10;

#[derive(Clone)]
pub enum Route {
    /// No replica serves now, and one soon will.
    Nowhere,
    /// This replica has the lease, and is reading the store.
    Opening,
    Here(Arc<Home>),
    There(String),
    /// The database has been away for too long.
    Down(Error),
}

/// The server that this replica is while it has the lease.
pub struct Home {
    pub app: Arc<App>,
    pub routes: Router,
    pub fence: Fence,
    pub requests: TaskTracker,
}

pub struct Front {
    /// The latest term that this replica knows of, and where its holder is.
    pub(super) view: watch::Sender<(u64, Route)>,
    pub(super) own: OwnRoutes,
    forwarder: Forwarder,
    /// How long a request waits for a holder.
    patience: Duration,
    /// The process is about to end, or to start afresh.
    pub leaving: CancellationToken,
    /// It has stopped waiting for its callers' answers.
    pub halted: CancellationToken,
}

/// The start of an answer.
pub struct Answer {
    pub response: Response,
    /// Ends when no more of the body can be expected.
    pub gone: BoxFuture<'static, ()>,
}

pub enum Miss {
    /// No server acted on the request.
    NotTaken(Error),
    /// One may have. This is what to say if it cannot be sent again.
    CutOff(Box<Response>),
}

impl Miss {
    pub fn cut_off(how: impl std::fmt::Display) -> Self {
        let detail = format!("the replica that had the request {how}; it may or may not have been carried out");
        Self::CutOff(problem(Code::ReplicaLost.because(detail)).into())
    }
}

pub fn problem(error: Error) -> Response {
    Problem::from(error).into_response()
}

impl Front {
    pub fn new(own: OwnRoutes, patience: Duration) -> Arc<Self> {
        let (view, (leaving, halted)) = (watch::Sender::new((0, Route::Nowhere)), Default::default());
        Arc::new(Self { view, own, forwarder: Forwarder::new(), patience, leaving, halted })
    }

    pub fn service(self: &Arc<Self>) -> Router {
        Router::new().fallback(receive).with_state(self.clone())
    }

    pub fn term(&self) -> u64 {
        self.view.borrow().0
    }

    pub fn direct(&self, term: u64, route: Route) {
        let (old_term, old_route) = self.view.borrow().clone();
        if old_term != term || std::mem::discriminant(&old_route) != std::mem::discriminant(&route) {
            if let Route::There(url) = &route {
                tracing::info!(term, holder = url, "standing by");
            }
            self.view.send_replace((term, route));
        }
    }

    /// The answer, or what to tell the caller in its place.
    pub async fn deliver(&self, parcel: &Parcel) -> Result<Answer, Box<Response>> {
        let (mut deadline, mut repeats, mut unfinished) = (Instant::now() + self.patience, 0, None);
        let error = loop {
            let stopping = || Code::ShuttingDown.because("this replica is stopping, and no other has answered yet");
            let attempt = tokio::select! {
                biased;
                () = self.halted.cancelled() => break stopping(),
                attempt = self.attempt(parcel, deadline) => attempt,
            };
            match attempt {
                Ok(answer) => return Ok(answer),
                Err(Miss::NotTaken(error)) if !parcel.is_whole() || Instant::now() >= deadline => break error,
                Err(Miss::NotTaken(error)) if error.code == Code::StoreFailed => break error,
                Err(Miss::NotTaken(_)) => {}
                Err(Miss::CutOff(response)) if !parcel.is_repeatable() || repeats == REPEATS => return Err(response),
                Err(Miss::CutOff(response)) => {
                    self.own.repeated.inc();
                    (deadline, repeats, unfinished) = (Instant::now() + self.patience, repeats + 1, Some(response));
                }
            }
            sleep(RETRY).await;
        };
        Err(unfinished.filter(|_| error.code != Code::StoreFailed).unwrap_or_else(|| problem(error).into()))
    }

    async fn attempt(&self, parcel: &Parcel, deadline: Instant) -> Result<Answer, Miss> {
        match self.when(deadline, |_, route| !matches!(route, Route::Nowhere | Route::Opening)).await {
            (_, Route::Here(home)) => home.serve(parcel.request()).await,
            (term, Route::There(url)) => {
                self.own.forwarded.inc();
                self.forwarder.send(&url, term, parcel.request(), self.replaced(term).shared()).await
            }
            (_, Route::Down(error)) => Err(Miss::NotTaken(error)),
            (_, Route::Nowhere | Route::Opening) => {
                let waited = format!("no replica took over within {} s", self.patience.as_secs());
                Err(Miss::NotTaken(Code::ReplicaLost.because(waited)))
            }
        }
    }

    /// The view once it is as wanted, or at the deadline.
    async fn when(&self, deadline: Instant, wanted: impl Fn(u64, &Route) -> bool) -> (u64, Route) {
        let mut view = self.view.subscribe();
        tokio::select! {
            biased;
            _ = view.wait_for(|(term, route)| wanted(*term, route)) => {}
            () = sleep_until(deadline) => {}
        }
        self.view.borrow().clone()
    }

    /// Ends when the holder of `term` can no longer be waited for. A frozen one closes no connection.
    fn replaced(&self, term: u64) -> BoxFuture<'static, ()> {
        let mut view = self.view.subscribe();
        async move {
            let _ = view.wait_for(|(latest, route)| *latest != term || matches!(route, Route::Down(_))).await;
            sleep(LAST_WORDS).await;
        }
        .boxed()
    }

    /// For a request that another replica forwarded. That one does the waiting and the repeating.
    async fn serve_peer(&self, meant_for: u64, request: Request) -> Response {
        let settled = |term, route: &Route| term >= meant_for && !matches!(route, Route::Opening);
        let served = match self.when(Instant::now() + self.patience, settled).await {
            (term, Route::Here(home)) if term == meant_for => home.serve(request).await,
            _ => Err(Miss::NotTaken(Code::ReplicaLost.because("this replica does not hold the lease"))),
        };
        let (mark, mut response) = match served {
            Ok(answer) => return streams::until_gone(answer),
            Err(Miss::NotTaken(error)) if error.code == Code::StoreFailed => return problem(error),
            Err(Miss::NotTaken(error)) => (DECLINED, problem(error)),
            Err(Miss::CutOff(response)) => (UNFINISHED, *response),
        };
        response.headers_mut().insert(mark, HeaderValue::from_static("true"));
        response
    }
}

impl Home {
    async fn serve(&self, request: Request) -> Result<Answer, Miss> {
        let (token, over) = (self.requests.token(), self.fence.over.clone());
        // Past its lease, what this server remembers may be stale.
        tokio::select! {
            biased;
            () = over.cancelled() => return Err(Miss::NotTaken(Code::ReplicaLost.because("the lease has passed on"))),
            () = self.fence.held() => {}
            () = sleep(self.app.config.store.patience()) => {
                return Err(Miss::NotTaken(Code::StoreFailed.because("the database does not answer")));
            }
        }
        let Some(Ok(response)) = over.run_until_cancelled(self.routes.clone().oneshot(request)).await else {
            return Err(Miss::cut_off("lost its lease"));
        };
        let stopping = over.is_cancelled() || self.app.draining.is_cancelled();
        if stopping && response.status() == StatusCode::SERVICE_UNAVAILABLE {
            return Err(Miss::CutOff(response.into()));
        }
        let gone = async move {
            let _counts_until_the_body_ends = token;
            over.cancelled().await;
        };
        Ok(Answer { response, gone: gone.boxed() })
    }
}

async fn receive(State(front): State<Arc<Front>>, request: Request) -> Response {
    if OwnRoutes::include(&request) {
        return front.answer_for_itself(request).await;
    }
    if let Some(term) = request.headers().get(TERM).and_then(|term| term.to_str().ok()?.parse().ok()) {
        return front.serve_peer(term, request).await;
    }
    let parcel = match Parcel::pack(request).await {
        Ok(parcel) => parcel,
        Err(error) => return problem(error),
    };
    match front.deliver(&parcel).await {
        Ok(answer) if streams::is_event_stream(&answer.response) && !parcel.is_for_a_preview() => {
            streams::events(front, parcel, answer)
        }
        Ok(answer) => streams::until_gone(answer),
        Err(mut response) => {
            // The caller needs it to repeat the request safely, and may not be the one who chose it.
            let key = parcel.head.headers.get(IDEMPOTENCY_KEY);
            response.headers_mut().extend(key.map(|key| (IDEMPOTENCY_KEY, key.clone())));
            *response
        }
    }
}
