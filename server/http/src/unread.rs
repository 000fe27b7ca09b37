//! What becomes of a body that its route did not read, as after a refusal. Left alone, it closes the connection without
//! warning, and a client that keeps connections loses its next request.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{
    body::{Body, HttpBody, to_bytes},
    extract::Request,
    http::{HeaderValue, header},
    middleware::Next,
    response::Response,
};
use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use tokio::{sync::oneshot, time::timeout};

/// The most that is read, and the longest that it is waited for, only to keep a connection.
const SKIPPED_BYTES: usize = 64 * 1024;
const PATIENCE: Duration = Duration::from_secs(5);

/// Skips a short rest, and otherwise tells the client that the connection ends. The answer waits for neither.
pub async fn skip_or_close(request: Request, next: Next) -> Response {
    let expects_continue = request.headers().contains_key(header::EXPECT);
    let (return_to, mut unread) = oneshot::channel();
    let mut response = next.run(request.map(|body| Body::new(ReturnedBody { body, return_to: Some(return_to) }))).await;
    if let Ok(rest) = unread.try_recv() {
        if !expects_continue && rest.size_hint().upper().is_some_and(|bytes| bytes <= SKIPPED_BYTES as u64) {
            tokio::spawn(timeout(PATIENCE, to_bytes(rest, SKIPPED_BYTES)));
        } else {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
    }
    response
}

/// A body that is handed back if it is dropped before its end.
struct ReturnedBody {
    body: Body,
    return_to: Option<oneshot::Sender<Body>>,
}

impl HttpBody for ReturnedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        self.return_to.take_if(|_| frame.is_none());
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for ReturnedBody {
    fn drop(&mut self) {
        if let Some(return_to) = self.return_to.take().filter(|_| !self.body.is_end_stream()) {
            let _ = return_to.send(std::mem::take(&mut self.body));
        }
    }
}
