//! One connection to a guest.
//!
//! The stream is drained all the time, because an unread attach stream blocks the engine's other calls on that
//! container. Nothing that a guest sends is trusted: a bad frame costs only itself.

pub mod pipe;
pub mod tails;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use lifeboat_protocol::{
    Scope,
    frame::{self, Decoder, Frame},
    message::{FromGuest, Hello, ToGuest},
    observation::Live,
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    sync::mpsc,
};
use tokio_util::task::AbortOnDropHandle;

use self::{pipe::Pipes, tails::Tails};
use crate::engine::Connection;

/// The engine hands its stream over in pieces of at most this size.
const READ_BYTES: usize = 32 * 1024;
/// Messages that the supervisor may fall behind by.
const BACKLOG: usize = 64;

/// Dropping it closes the connection and its pipes.
pub struct Link {
    outbox: Outbox,
    pipes: Arc<Pipes>,
    tails: Arc<Tails>,
    messages: mpsc::Receiver<FromGuest>,
    heard: Arc<AtomicU64>,
    _pump: AbortOnDropHandle<()>,
}

/// Unbounded, because pipes wait for credit and the server bounds the number of actions.
#[derive(Clone)]
struct Outbox(mpsc::UnboundedSender<Vec<u8>>);

impl Outbox {
    /// A frame for a broken link is dropped; the reading side reports the break.
    fn send_with(&self, encode: impl FnOnce(&mut Vec<u8>)) {
        let mut frame = Vec::with_capacity(256);
        encode(&mut frame);
        let _ = self.0.send(frame);
    }

    fn send(&self, message: &ToGuest) {
        self.send_with(|frame| frame::encode_message(message, frame));
    }
}

impl Link {
    /// Says hello. The first message to arrive is the guest's `Welcome`.
    pub fn open(connection: Connection, hello: Hello, on_live: impl Fn(Scope, Live) + Send + Sync + 'static) -> Self {
        let Connection { reader, mut writer } = connection;
        let (sender, mut frames) = mpsc::unbounded_channel::<Vec<u8>>();
        let (arrivals, messages) = mpsc::channel(BACKLOG);
        let (outbox, heard) = (Outbox(sender), Arc::<AtomicU64>::default());
        let pipes = Arc::new(Pipes::new(outbox.clone()));
        let tails = Arc::<Tails>::default();
        let inbound = Inbound {
            nonce: hello.nonce,
            arrivals,
            pipes: pipes.clone(),
            tails: tails.clone(),
            heard: heard.clone(),
            on_live,
        };
        outbox.send(&ToGuest::Hello(hello));
        let write = async move {
            while let Some(frame) = frames.recv().await {
                writer.write_all(&frame).await?;
                writer.flush().await?;
            }
            Ok(())
        };
        let pump = tokio::spawn(async move {
            let ended: std::io::Result<()> = tokio::select! {
                ended = write => ended,
                ended = inbound.read(reader) => ended,
            };
            tracing::debug!(?ended, "the link ended");
        });
        Self { outbox, pipes, tails, messages, heard, _pump: AbortOnDropHandle::new(pump) }
    }

    pub fn send(&self, message: &ToGuest) {
        match message {
            ToGuest::Start(start) => self.tails.begin(start.id),
            ToGuest::Acknowledge(id) => self.tails.end(*id),
            _ => {}
        }
        self.outbox.send(message);
    }

    /// `None` once the link has broken.
    pub async fn receive(&mut self) -> Option<FromGuest> {
        self.messages.recv().await
    }

    pub fn is_broken(&self) -> bool {
        self.messages.is_closed()
    }

    /// Grows whenever bytes arrive, so that a guest in the middle of a long frame counts as alive.
    pub fn heard(&self) -> u64 {
        self.heard.load(Ordering::Relaxed)
    }

    pub fn tails(&self) -> &Arc<Tails> {
        &self.tails
    }

    pub fn pipes(&self) -> &Arc<Pipes> {
        &self.pipes
    }
}

struct Inbound<F> {
    nonce: u64,
    arrivals: mpsc::Sender<FromGuest>,
    pipes: Arc<Pipes>,
    tails: Arc<Tails>,
    heard: Arc<AtomicU64>,
    on_live: F,
}

impl<F: Fn(Scope, Live)> Inbound<F> {
    async fn read(&self, mut reader: impl AsyncRead + Unpin) -> std::io::Result<()> {
        let (mut decoder, mut buffer, mut welcomed) = (Decoder::default(), Vec::with_capacity(READ_BYTES), false);
        while reader.read_buf(&mut buffer).await? > 0 {
            self.heard.fetch_add(1, Ordering::Relaxed);
            let mut input = &buffer[..];
            while let Some(frame) = decoder.next(&mut input) {
                welcomed |= matches!(&frame, Ok(Frame::Message(FromGuest::Welcome(w))) if w.nonce == self.nonce);
                match frame {
                    // Meant for an earlier link.
                    _ if !welcomed => {}
                    Ok(Frame::Data(pipe, data)) => self.pipes.data(pipe, data),
                    Ok(Frame::Message(message)) => self.route(message).await,
                    Err(error) => tracing::warn!(%error, "dropped a frame from a guest"),
                }
            }
            buffer.clear();
        }
        Ok(())
    }

    async fn route(&self, message: FromGuest) {
        match message {
            FromGuest::Live(scope, live) => {
                self.tails.hear(&live);
                (self.on_live)(scope, live);
            }
            FromGuest::PipeOpened { pipe, size } => self.pipes.opened(pipe, size),
            FromGuest::PipeCredit { pipe, bytes } => self.pipes.credit(pipe, bytes),
            FromGuest::PipeClosed { pipe, error, exit_code } => self.pipes.closed(pipe, error, exit_code),
            FromGuest::Unreadable(name) => {
                tracing::warn!(name = ?format!("{name:.64}"), "a guest of an earlier release could not read a message")
            }
            // The receiver is dropped only together with this task.
            other => drop(self.arrivals.send(other).await),
        }
    }
}

impl<F> Drop for Inbound<F> {
    fn drop(&mut self) {
        self.pipes.break_all();
    }
}
