//! Byte streams that share a link with its actions.
//!
//! Neither end sends more than the other has granted, so a slow download costs one window of memory and holds up
//! nothing else. A stream that ends without an error is complete.

use std::{
    collections::BTreeMap,
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::{Stream, future::BoxFuture};
use lifeboat_protocol::{
    Code, Error, Result, Scope,
    limits::{PIPE_CHUNK_BYTES, PIPE_WINDOW_BYTES},
    message::{PipeId, PipeTarget, ToGuest, WindowSize},
};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};

use super::outbox::Outbox;

/// An action waits behind whatever is on its way to the guest. So a connection through the proxy starts with this window,
/// and its first round trip widens that only as far as the link needs to carry the speed below.
const NARROW_WINDOW_BYTES: usize = 64 * 1024;
const BYTES_A_MICROSECOND: usize = 100;

pub struct Pipe {
    /// A file's length, where it is known.
    pub size: Option<u64>,
    /// A file's permissions, where they are known.
    pub mode: Option<u32>,
    pub reader: PipeReader,
    pub writer: PipeWriter,
    pub(crate) upload: Option<Box<dyn UploadAccount>>,
}

/// Counts an upload among the changes to a runtime's files.
pub(crate) trait UploadAccount: Send + Sync {
    /// Call it once the upload is in place.
    fn finish(self: Box<Self>) -> BoxFuture<'static, Result<()>>;
}

/// What the guest sends, and how the pipe ended. Dropping it gives the pipe up.
///
/// An empty piece says that a client of the proxy has sent all, and still reads.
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
    first_sent: Option<Arc<OnceLock<Instant>>>,
}

enum Arrival {
    Opened { size: Option<u64>, mode: Option<u32> },
    Data(Bytes),
    Closed { error: Option<Error>, exit_code: Option<i32> },
}

struct Slot {
    arrivals: mpsc::UnboundedSender<Arrival>,
    opened: bool,
    /// False for a process, such as an MCP server, which stays open while nobody needs it.
    has_waiting_client: bool,
    /// False for the scanner and the proxy, whose work is no sign that anybody needs the runtime.
    counts_as_use: bool,
    may_half_close: bool,
    /// While its window is narrow.
    first_sent: Option<Arc<OnceLock<Instant>>>,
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
    slots: Mutex<Option<BTreeMap<PipeId, Slot>>>,
    used: AtomicBool,
    quickest_round_trip: Mutex<Option<Duration>>,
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
            slots: Mutex::new(Some(BTreeMap::new())),
            used: false.into(),
            quickest_round_trip: Mutex::default(),
        }
    }

    pub async fn open(self: &Arc<Self>, scope: Scope, target: PipeTarget) -> Result<Pipe> {
        let id = self.new_id();
        let (sender, arrivals) = mpsc::unbounded_channel();
        let first_sent = (target == PipeTarget::Egress).then(Arc::<OnceLock<Instant>>::default);
        let window = if first_sent.is_some() { NARROW_WINDOW_BYTES } else { PIPE_WINDOW_BYTES };
        let credit = Arc::new(Semaphore::new(window));
        let counts_as_use = !matches!(target, PipeTarget::Scanner { .. } | PipeTarget::Egress);
        let has_waiting_client = counts_as_use && !matches!(target, PipeTarget::Process { .. });
        let slot = Slot {
            arrivals: sender,
            opened: false,
            has_waiting_client,
            counts_as_use,
            may_half_close: target == PipeTarget::Egress,
            granted: PIPE_WINDOW_BYTES,
            credit: credit.clone(),
            first_sent: first_sent.clone(),
        };
        self.slots.lock().as_mut().ok_or_else(broken)?.insert(id, slot);
        self.outbox.send(&ToGuest::OpenPipe { pipe: id, scope, target });
        let mut reader = PipeReader { id, pipes: self.clone(), arrivals, ended: false, exit_code: None };
        match reader.arrivals.recv().await {
            Some(Arrival::Opened { size, mode }) => Ok(Pipe {
                size,
                mode,
                reader,
                writer: PipeWriter { id, pipes: self.clone(), credit, first_sent },
                upload: None,
            }),
            Some(Arrival::Closed { error: Some(error), .. }) => Err(error),
            Some(Arrival::Closed { error: None, .. } | Arrival::Data(_)) | None => Err(broken()),
        }
    }

    pub(super) fn new_id(&self) -> PipeId {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    pub fn is_broken(&self) -> bool {
        self.slots.lock().is_none()
    }

    /// Whether any pipe was used since the last call, or is open for a client who waits.
    pub fn take_used(&self) -> bool {
        self.used.swap(false, Ordering::Relaxed)
            || self.slots.lock().iter().flat_map(BTreeMap::values).any(|slot| slot.has_waiting_client)
    }

    fn with_slot(&self, id: PipeId, change: impl FnOnce(&mut Slot)) {
        if let Some(slot) = self.slots.lock().as_mut().and_then(|slots| slots.get_mut(&id)) {
            self.used.fetch_or(slot.counts_as_use, Ordering::Relaxed);
            change(slot);
        }
    }

    fn remove(&self, id: PipeId) -> Option<Slot> {
        self.slots.lock().as_mut()?.remove(&id)
    }

    pub(super) fn opened(&self, id: PipeId, size: Option<u64>, mode: Option<u32>) {
        self.with_slot(id, |slot| {
            if !std::mem::replace(&mut slot.opened, true) {
                let _ = slot.arrivals.send(Arrival::Opened { size, mode });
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

    pub(super) fn half_closed(&self, id: PipeId) {
        self.with_slot(id, |slot| {
            if std::mem::take(&mut slot.may_half_close) {
                let _ = slot.arrivals.send(Arrival::Data(Bytes::new()));
            }
        });
    }

    pub(super) fn credit(&self, id: PipeId, bytes: usize) {
        self.with_slot(id, |slot| {
            let round_trip = slot.first_sent.take().and_then(|sent| Some(sent.get()?.elapsed()));
            let bytes = bytes.saturating_add(round_trip.map_or(0, |time| self.widening(time)));
            slot.credit.add_permits(bytes.min(PIPE_WINDOW_BYTES.saturating_sub(slot.credit.available_permits())));
        });
    }

    /// By the link's quickest round trip, as a slower one may have met a busy machine.
    fn widening(&self, round_trip: Duration) -> usize {
        let mut quickest = self.quickest_round_trip.lock();
        let time = quickest.unwrap_or(round_trip).min(round_trip);
        *quickest = Some(time);
        (time.as_micros() as usize).saturating_mul(BYTES_A_MICROSECOND).saturating_sub(NARROW_WINDOW_BYTES)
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
            Some(Arrival::Opened { .. }) | None => Some(broken()),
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
        self.first_sent.iter().for_each(|sent| _ = sent.set(Instant::now()));
        let chunk_bytes = if self.first_sent.is_some() { NARROW_WINDOW_BYTES } else { PIPE_CHUNK_BYTES };
        for chunk in data.chunks(chunk_bytes) {
            let Ok(permits) = self.credit.acquire_many(chunk.len() as u32).await else { return false };
            permits.forget();
            self.pipes.outbox.send_data(self.id, chunk);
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
        match self.upload {
            Some(upload) => upload.finish().await,
            None => Ok(()),
        }
    }
}
