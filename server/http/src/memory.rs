//! The memory that requests and answers take. A slow client holds disk, and never memory that others wait for.

use std::{
    convert::Infallible,
    io::{Seek, Write},
    path::PathBuf,
    sync::Arc,
};

use axum::{
    body::{Body, HttpBody, to_bytes},
    extract::{FromRequestParts, Request, State},
    http::{header, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::StreamExt;
use lifeboat_protocol::Code;
use lifeboat_runtime::memory::{Budget, LARGE_BYTES, Reservation};
use parking_lot::Mutex;
use tokio_util::io::ReaderStream;

use crate::problem::Problem;

const CHUNK_BYTES: usize = 128 * 1024;

/// The reservation for what a request has brought into memory. It lasts until the answer has been made.
#[derive(Clone, Default)]
pub struct RequestMemory(Arc<Mutex<Reservation>>);

impl RequestMemory {
    pub fn hold(&self, reservation: Reservation) {
        *self.0.lock() = reservation;
    }

    /// For a handler that will wait for long once it has handed the body on. With nothing held, it waits for nothing.
    pub async fn release_after(&self, handed_on: impl Future) {
        let reservation = std::mem::take(&mut *self.0.lock());
        if !reservation.is_empty() {
            handed_on.await;
        }
    }
}

impl<S: Sync> FromRequestParts<S> for RequestMemory {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(parts.extensions.get().cloned().unwrap_or_default())
    }
}

/// The large answers that clients have yet to read.
pub struct Answers {
    budget: Budget,
    spool_dir: PathBuf,
}

struct HeldAnswer {
    bytes: Bytes,
    _reservation: Reservation,
}

impl AsRef<[u8]> for HeldAnswer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// It must stand inside any layer that passes another server's answer on, as it takes one of known size for a buffer.
pub async fn bound(State(answers): State<Arc<Answers>>, mut request: Request, next: Next) -> Response {
    let memory = RequestMemory::default();
    request.extensions_mut().insert(memory.clone());
    let response = next.run(request).await;
    match response.body().size_hint().exact() {
        Some(bytes) if bytes > LARGE_BYTES as u64 => answers.hold(response).await,
        // The work behind a stream goes on, with the request's body.
        None if !memory.0.lock().is_empty() => response.map(|body| {
            Body::from_stream(body.into_data_stream().inspect(move |_| {
                let _held = &memory;
            }))
        }),
        _ => response,
    }
}

impl Answers {
    pub fn new(spool_dir: PathBuf) -> Arc<Self> {
        Arc::new(Self { budget: Budget::default(), spool_dir })
    }

    /// Keeps the body in memory if there is room, and otherwise on disk.
    async fn hold(&self, response: Response) -> Response {
        let (mut head, body) = response.into_parts();
        let bytes = match to_bytes(body, usize::MAX).await {
            Ok(bytes) => bytes,
            Err(error) => return Problem::from(Code::Internal.because(error)).into_response(),
        };
        head.headers.insert(header::CONTENT_LENGTH, bytes.len().into());
        let reservation = match self.budget.try_reserve(bytes.len()) {
            Some(reservation) => reservation,
            None => match self.spool(bytes.clone()).await {
                Ok(body) => return Response::from_parts(head, body),
                // With no room on the disk either, the answer matters more than the bound.
                Err(_) => self.budget.count(bytes.len()),
            },
        };
        Response::from_parts(head, Bytes::from_owner(HeldAnswer { bytes, _reservation: reservation }).into())
    }

    async fn spool(&self, bytes: Bytes) -> std::io::Result<Body> {
        let mut file = tempfile::tempfile_in(&self.spool_dir)?;
        let fill = move || file.write_all(&bytes).and_then(|()| file.rewind()).map(|()| file);
        let file = tokio::fs::File::from_std(tokio::task::spawn_blocking(fill).await??);
        Ok(Body::from_stream(ReaderStream::with_capacity(file, CHUNK_BYTES)))
    }
}
