//! Reads a guest's frames, and hands each to the part of the link that it is for.

use std::sync::{
    Arc,
    atomic::{AtomicU32, AtomicU64, Ordering},
};

use lifeboat_protocol::{
    Observation, Scope,
    frame::{Decoder, Frame, FrameError},
    message::FromGuest,
    observation::Live,
};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    sync::mpsc,
    task::JoinSet,
};

use super::{
    first_guest,
    outcomes::{self, LargeOutcomes, Pieces},
    pipe::Pipes,
    tails::Tails,
};

/// The engine hands its stream over in pieces of at most this size.
/// A link's buffer starts at the first size, and takes the second once a read has filled it.
const READ_BYTES: (usize, usize) = (4 * 1024, 32 * 1024);

/// What reading has found out about the guest.
#[derive(Default)]
pub(super) struct Peer {
    /// How many times bytes have arrived.
    pub reads: AtomicU64,
    /// From its `Welcome`.
    pub revision: AtomicU32,
}

pub(super) struct Inbound<F> {
    pub nonce: u64,
    pub arrivals: mpsc::Sender<FromGuest>,
    pub pipes: Arc<Pipes>,
    pub tails: Arc<Tails>,
    pub large_outcomes: Arc<LargeOutcomes>,
    pub peer: Arc<Peer>,
    pub on_live: F,
}

impl<F: Fn(Scope, Live)> Inbound<F> {
    pub async fn read(&self, mut reader: impl AsyncRead + Unpin) -> std::io::Result<()> {
        let mut decoder = Decoder::default();
        let mut buffer = Vec::with_capacity(READ_BYTES.0);
        let mut pieces = self.large_outcomes.pieces();
        let mut waiting = JoinSet::new();
        let mut welcomed = false;
        while reader.read_buf(&mut buffer).await? > 0 {
            self.peer.reads.fetch_add(1, Ordering::Relaxed);
            let mut input = &buffer[..];
            while let Some(frame) = decoder.next(&mut input) {
                if let Ok(Frame::Message(FromGuest::Welcome(welcome))) = &frame
                    && welcome.nonce == self.nonce
                {
                    welcomed = true;
                    self.peer.revision.store(welcome.revision, Ordering::Relaxed);
                }
                match frame {
                    // Meant for an earlier link.
                    _ if !welcomed => {}
                    Ok(Frame::Data(pipe, data)) => self.pipes.data(pipe, data),
                    Ok(Frame::Message(message)) => self.route(message, &mut pieces, &mut waiting).await,
                    Err(error) => self.salvage(&error).await,
                }
            }
            let was_full = buffer.len() == buffer.capacity();
            buffer.clear();
            if was_full {
                buffer.reserve(READ_BYTES.1);
            }
        }
        Ok(())
    }

    /// `waiting` has the outcomes that wait for memory, so that nothing else waits with them.
    async fn route(&self, message: FromGuest, pieces: &mut Pieces, waiting: &mut JoinSet<()>) {
        match message {
            FromGuest::Live(scope, live) => {
                self.tails.record(&live);
                (self.on_live)(scope, live);
            }
            FromGuest::Piece { stream, offset, text } => pieces.add(stream, offset, &text),
            FromGuest::FinishedInPieces(mut observation, lengths) if !pieces.are_large() => {
                pieces.take().complete(&mut observation, &lengths);
                self.finish(observation).await;
            }
            FromGuest::FinishedInPieces(observation, lengths) => {
                let whole = self.large_outcomes.clone().complete(pieces.take(), observation, lengths);
                let arrivals = self.arrivals.clone();
                while waiting.try_join_next().is_some() {}
                waiting.spawn(async move { _ = arrivals.send(FromGuest::Finished(whole.await)).await });
            }
            FromGuest::Finished(observation) => self.finish(observation).await,
            // Its arrival was all that it had to say.
            FromGuest::Receiving => {}
            FromGuest::PipeOpened { pipe, size, mode } => self.pipes.opened(pipe, size, mode),
            FromGuest::PipeEof(pipe) => self.pipes.half_closed(pipe),
            FromGuest::PipeCredit { pipe, bytes } => self.pipes.credit(pipe, bytes),
            FromGuest::PipeClosed { pipe, error, exit_code } => self.pipes.closed(pipe, error, exit_code),
            FromGuest::Unreadable(name) => {
                tracing::warn!(name = ?format!("{name:.64}"), "a guest of an earlier release could not read a message")
            }
            other => self.pass_on(other).await,
        }
    }

    /// Somebody waits for an outcome, so one that is too long to read still ends its action.
    async fn salvage(&self, error: &FrameError) {
        tracing::warn!(%error, "dropped a frame from a guest");
        if let FrameError::TooLong { head, .. } = error
            && let Some(observation) = outcomes::of_long_frame(head, &self.tails)
        {
            self.finish(Box::new(observation)).await;
        }
    }

    async fn finish(&self, mut observation: Box<Observation>) {
        first_guest::adapt_outcome(&mut observation);
        self.pass_on(FromGuest::Finished(observation)).await;
    }

    async fn pass_on(&self, message: FromGuest) {
        // The receiver is dropped only together with this task.
        let _ = self.arrivals.send(message).await;
    }
}

impl<F> Drop for Inbound<F> {
    fn drop(&mut self) {
        self.pipes.break_all();
    }
}
