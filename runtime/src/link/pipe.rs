//! Byte streams that share a link with its actions.
//!
//! Neither end sends more than the other has granted, so a slow download costs one window of memory and holds up
//! nothing else. A stream that ends without an error is complete.

use std::{
    collections::HashMap,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures::Stream;
use lifeboat_protocol::{
    Code, Error, Result, Scope, frame,
    limits::{PIPE_CHUNK_BYTES, PIPE_WINDOW_BYTES},
    message::{PipeId, PipeTarget, ToGuest, WindowSize},
};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};

use super::Outbox;

pub struct Pipe {
    /// A file's length, where it is known.
    pub size: Option<u64>,
    pub reader: PipeReader,
    pub writer: PipeWriter,
}

/// What the guest sends, and how the pipe ended. Dropping it gives the pipe up.
pub struct PipeReader {
    id: PipeId,
    pipes: Arc<Pipes>,
    arrivals: mpsc::UnboundedReceiver<Arrival>,
    ended: bool,
    /// Of a terminal's shell, once the stream has ended.
    pub exit_code: Option<i32>,
}

pub struct PipeWriter {
    id: PipeId,
    pipes: Arc<Pipes>,
    credit: Arc<Semaphore>,
}

enum Arrival {
    Opened(Option<u64>),
    Data(Bytes),
    Closed { error: Option<Error>, exit_code: Option<i32> },
}

struct Slot {
    arrivals: mpsc::UnboundedSender<Arrival>,
    opened: bool,
    /// What the guest may still send.
    granted: usize,
    /// What we may still send.
    credit: Arc<Semaphore>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.credit.close();
    }
}

pub struct Pipes {
    outbox: Outbox,
    next_id: AtomicU32,
    /// `None` once the link has broken.
    slots: Mutex<Option<HashMap<PipeId, Slot>>>,
    used: AtomicBool,
}

fn broken() -> Error {
    Code::RuntimeDisconnected.because("the link to the sandbox broke during the transfer; send the request again")
}

impl Pipes {
    pub(super) fn new(outbox: Outbox) -> Self {
        // Not from 1, so that a late frame of a replaced server meets no pipe of its successor's.
        Self {
            outbox,
            next_id: AtomicU32::new(rand::random()),
            slots: Mutex::new(Some(HashMap::new())),
            used: false.into(),
        }
    }

    pub async fn open(self: &Arc<Self>, scope: Scope, target: PipeTarget) -> Result<Pipe> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, arrivals) = mpsc::unbounded_channel();
        let credit = Arc::new(Semaphore::new(PIPE_WINDOW_BYTES));
        let slot = Slot { arrivals: sender, opened: false, granted: PIPE_WINDOW_BYTES, credit: credit.clone() };
        self.slots.lock().as_mut().ok_or_else(broken)?.insert(id, slot);
        self.outbox.send(&ToGuest::OpenPipe { pipe: id, scope, target });
        let mut reader = PipeReader { id, pipes: self.clone(), arrivals, ended: false, exit_code: None };
        match reader.arrivals.recv().await {
            Some(Arrival::Opened(size)) => {
                Ok(Pipe { size, reader, writer: PipeWriter { id, pipes: self.clone(), credit } })
            }
            Some(Arrival::Closed { error: Some(error), .. }) => Err(error),
            Some(Arrival::Closed { error: None, .. } | Arrival::Data(_)) | None => Err(broken()),
        }
    }

    pub fn is_broken(&self) -> bool {
        self.slots.lock().is_none()
    }

    /// Whether any pipe was used since the last call.
    pub fn take_used(&self) -> bool {
        self.used.swap(false, Ordering::Relaxed)
    }

    fn with_slot(&self, id: PipeId, change: impl FnOnce(&mut Slot)) {
        self.used.store(true, Ordering::Relaxed);
        if let Some(slot) = self.slots.lock().as_mut().and_then(|slots| slots.get_mut(&id)) {
            change(slot);
        }
    }

    fn remove(&self, id: PipeId) -> Option<Slot> {
        self.slots.lock().as_mut()?.remove(&id)
    }

    pub(super) fn opened(&self, id: PipeId, size: Option<u64>) {
        self.with_slot(id, |slot| {
            if !std::mem::replace(&mut slot.opened, true) {
                let _ = slot.arrivals.send(Arrival::Opened(size));
            }
        });
    }

    pub(super) fn data(&self, id: PipeId, data: Vec<u8>) {
        let mut overran = false;
        self.with_slot(id, |slot| match slot.granted.checked_sub(data.len()) {
            Some(_) if data.is_empty() => {}
            Some(left) => {
                slot.granted = left;
                let _ = slot.arrivals.send(Arrival::Data(data.into()));
            }
            None => overran = true,
        });
        if overran {
            self.closed(id, Some(Code::Internal.because("the guest sent more than it was granted")), None);
        }
    }

    pub(super) fn credit(&self, id: PipeId, bytes: usize) {
        self.with_slot(id, |slot| {
            slot.credit.add_permits(bytes.min(PIPE_WINDOW_BYTES.saturating_sub(slot.credit.available_permits())));
        });
    }

    pub(super) fn closed(&self, id: PipeId, error: Option<Error>, exit_code: Option<i32>) {
        if let Some(slot) = self.remove(id) {
            let _ = slot.arrivals.send(Arrival::Closed { error, exit_code });
        }
    }

    pub(super) fn break_all(&self) {
        self.slots.lock().take();
    }
}

impl Stream for PipeReader {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.ended {
            return Poll::Ready(None);
        }
        let error = match ready!(self.arrivals.poll_recv(context)) {
            Some(Arrival::Data(data)) => {
                self.pipes.with_slot(self.id, |slot| slot.granted += data.len());
                self.pipes.outbox.send(&ToGuest::PipeCredit { pipe: self.id, bytes: data.len() });
                return Poll::Ready(Some(Ok(data)));
            }
            Some(Arrival::Closed { error, exit_code }) => {
                self.exit_code = exit_code;
                error
            }
            Some(Arrival::Opened(_)) | None => Some(broken()),
        };
        self.ended = true;
        Poll::Ready(error.map(Err))
    }
}

impl Drop for PipeReader {
    fn drop(&mut self) {
        if self.pipes.remove(self.id).is_some() {
            self.pipes.outbox.send(&ToGuest::ClosePipe(self.id));
        }
    }
}

impl PipeWriter {
    /// False once the pipe has ended; the reader says why.
    pub async fn send(&self, data: &[u8]) -> bool {
        for chunk in data.chunks(PIPE_CHUNK_BYTES) {
            let Ok(permits) = self.credit.acquire_many(chunk.len() as u32).await else { return false };
            permits.forget();
            self.pipes.outbox.send_with(|frame| frame::encode_data(self.id, chunk, frame));
        }
        true
    }

    pub fn resize(&self, size: WindowSize) {
        self.pipes.outbox.send(&ToGuest::Resize(self.id, size));
    }

    pub fn finish(self) {
        self.pipes.outbox.send(&ToGuest::PipeEof(self.id));
    }
}

impl Pipe {
    /// Sends all of `body`, and returns once the guest has put it in place.
    pub async fn upload(mut self, body: impl Stream<Item = Result<Bytes>>) -> Result<()> {
        use futures::TryStreamExt;

        let mut body = std::pin::pin!(body);
        while let Some(chunk) = body.try_next().await?
            && self.writer.send(&chunk).await
        {}
        self.writer.finish();
        while self.reader.try_next().await?.is_some() {}
        Ok(())
    }
}
