//! Accepting connections, and closing those that say nothing.
//!
//! Only a wait for the client counts as silence. An answer may take any time, and so may a stream or a WebSocket.

use std::{
    pin::{Pin, pin},
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{
    Router,
    body::{Body, HttpBody},
    extract::Request,
    serve::Listener,
};
use bytes::Bytes;
use hyper::{
    body::{Frame, Incoming, SizeHint},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::net::sockopt;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{Sleep, sleep},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

use crate::connection::Connection;

/// An upload that has begun may pause for this many times the limit of silence. Its source may be a slow program.
const UPLOAD_PAUSES: u32 = 20;
/// After this, the system asks whether a quiet client is still there. One that has vanished never hangs up.
const PROBE_AFTER: Duration = Duration::from_secs(60);

/// Serves until `closing`, and then until each connection has had its answer.
pub async fn serve(mut listener: TcpListener, routes: Router, silence: Duration, closing: CancellationToken) {
    let connections = TaskTracker::new();
    while let Some((stream, _)) = closing.run_until_cancelled(Listener::accept(&mut listener)).await {
        connections.spawn(serve_connection(stream, routes.clone(), silence, closing.clone()));
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn serve_connection(stream: TcpStream, routes: Router, silence: Duration, closing: CancellationToken) {
    // Each fails only if the client has left already.
    let _ = stream.set_nodelay(true);
    let _ = sockopt::set_socket_keepalive(&stream, true).and(sockopt::set_tcp_keepidle(&stream, PROBE_AFTER));
    let stream = Connection::watch(stream);
    let watched = stream.connection.clone();
    let answer = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(watched.clone());
        let timed = |body| Body::new(TimedBody { body, silence, has_begun: false, deadline: None });
        routes.clone().oneshot(request.map(timed))
    });
    let mut builder = http1::Builder::new();
    // It also runs while a connection is kept between requests.
    builder.timer(TokioTimer::new()).header_read_timeout(silence);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), answer).with_upgrades());
    if closing.run_until_cancelled(&mut connection).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

/// A request's body that fails if it is waited for too long.
struct TimedBody {
    body: Incoming,
    silence: Duration,
    has_begun: bool,
    deadline: Option<Pin<Box<Sleep>>>,
}

impl HttpBody for TimedBody {
    type Data = Bytes;
    type Error = axum::BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) {
            self.has_begun = true;
            self.deadline = None;
            return Poll::Ready(frame.map(|frame| Ok(frame?)));
        }
        let limit = if self.has_begun { self.silence * UPLOAD_PAUSES } else { self.silence };
        ready!(self.deadline.get_or_insert_with(|| Box::pin(sleep(limit))).as_mut().poll(cx));
        Poll::Ready(Some(Err(format!("nothing came for {} s", limit.as_secs_f64()).into())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
