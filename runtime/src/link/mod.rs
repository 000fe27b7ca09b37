//! One connection to a guest.
//!
//! The stream is drained all the time, because an unread attach stream blocks the engine's other calls on that
//! container. Nothing that a guest sends is trusted: a bad frame costs only itself.

mod first_guest;
mod inbound;
mod outbox;
mod outcomes;
mod payload;
pub mod pipe;
pub mod tails;

use std::sync::{Arc, atomic::Ordering};

use lifeboat_protocol::{
    Scope,
    message::{FromGuest, Hello, Start, ToGuest},
    observation::Live,
};
use tokio::{io::AsyncWriteExt, sync::mpsc};
use tokio_util::task::AbortOnDropHandle;

use self::{
    inbound::{Inbound, Peer},
    outbox::{Outbox, Outgoing},
    outcomes::LargeOutcomes,
    pipe::Pipes,
    tails::Tails,
};
use crate::{
    engine::Connection,
    memory::{LinkMemory, Reservation},
};

/// Messages that the supervisor may fall behind by.
const BACKLOG: usize = 64;

/// Dropping it closes the connection and its pipes.
pub struct Link {
    outbox: Outbox,
    pipes: Arc<Pipes>,
    tails: Arc<Tails>,
    messages: mpsc::Receiver<FromGuest>,
    large_outcomes: Arc<LargeOutcomes>,
    peer: Arc<Peer>,
    _task: AbortOnDropHandle<()>,
}

impl Link {
    /// Says hello. The first message to arrive is the guest's `Welcome`.
    pub(crate) fn open(
        connection: Connection,
        hello: Hello,
        memory: Arc<LinkMemory>,
        on_live: impl Fn(Scope, Live) + Send + Sync + 'static,
    ) -> Self {
        let Connection { reader, mut writer } = connection;
        let (outbox, mut frames) = Outbox::new();
        let (arrivals, messages) = mpsc::channel(BACKLOG);
        let peer = Arc::<Peer>::default();
        let pipes = Arc::new(Pipes::new(outbox.clone()));
        let tails = Arc::<Tails>::default();
        let large_outcomes = LargeOutcomes::new(memory);
        let inbound = Inbound {
            nonce: hello.nonce,
            arrivals,
            pipes: pipes.clone(),
            tails: tails.clone(),
            large_outcomes: large_outcomes.clone(),
            peer: peer.clone(),
            on_live,
        };
        outbox.send(&ToGuest::Hello(hello));
        let write = async move {
            while let Some(outgoing) = frames.recv().await {
                match outgoing {
                    Outgoing::Frame(frame) => {
                        writer.write_all(&frame).await?;
                        writer.flush().await?;
                    }
                    Outgoing::Release(reservation) => drop(reservation),
                }
            }
            Ok(())
        };
        let task = tokio::spawn(async move {
            let ended: std::io::Result<()> = tokio::select! {
                biased;
                ended = write => ended,
                ended = inbound.read(reader) => ended,
            };
            tracing::debug!(?ended, "the link ended");
        });
        Self { outbox, pipes, tails, messages, large_outcomes, peer, _task: AbortOnDropHandle::new(task) }
    }

    pub fn send(&self, message: &ToGuest) {
        match message {
            ToGuest::Start(start) => {
                self.tails.begin(start.id);
                self.large_outcomes.release(start.id);
                if self.send_adapted(start) {
                    return;
                }
            }
            ToGuest::Acknowledge(id) => {
                self.tails.end(*id);
                self.large_outcomes.release(*id);
            }
            _ => {}
        }
        self.outbox.send(message);
    }

    /// Keeps `reservation` until all that has been sent so far is written.
    pub fn hold_until_written(&self, reservation: Reservation) {
        self.outbox.hold_until_written(reservation);
    }

    /// False if the guest can take the `Start` as it is, and nothing was sent.
    fn send_adapted(&self, start: &Start) -> bool {
        let adapted = if self.peer.revision.load(Ordering::Relaxed) == 0 {
            first_guest::adapt_start(start)
        } else if let Some((rest, payload)) = payload::split(start) {
            let pipe = self.pipes.new_id();
            self.outbox.send(&ToGuest::BeginPayload(pipe));
            self.outbox.send_data(pipe, &payload);
            rest
        } else {
            return false;
        };
        self.outbox.send(&ToGuest::Start(Box::new(adapted)));
        true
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
        self.peer.reads.load(Ordering::Relaxed)
    }

    pub fn tails(&self) -> &Arc<Tails> {
        &self.tails
    }

    pub fn pipes(&self) -> &Arc<Pipes> {
        &self.pipes
    }
}
