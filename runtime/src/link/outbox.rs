//! The frames that wait to be written to a guest.

use lifeboat_protocol::{
    frame,
    limits::PIPE_CHUNK_BYTES,
    message::{PipeId, ToGuest},
};
use tokio::sync::mpsc;

use crate::memory::Reservation;

/// Unbounded, because pipes wait for credit and the server bounds the actions under way. A frame for a broken link is
/// dropped; the reading side reports the break.
#[derive(Clone)]
pub(super) struct Outbox(mpsc::UnboundedSender<Outgoing>);

pub(super) enum Outgoing {
    Frame(Vec<u8>),
    /// For the frames before it.
    Release(Reservation),
}

impl Outbox {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Outgoing>) {
        let (sender, frames) = mpsc::unbounded_channel();
        (Self(sender), frames)
    }

    pub fn send(&self, message: &ToGuest) {
        let mut wire = Vec::with_capacity(256);
        frame::encode_message(message, &mut wire);
        let _ = self.0.send(Outgoing::Frame(wire));
    }

    pub fn hold_until_written(&self, reservation: Reservation) {
        let _ = self.0.send(Outgoing::Release(reservation));
    }

    pub fn send_data(&self, pipe: PipeId, data: &[u8]) {
        for chunk in data.chunks(PIPE_CHUNK_BYTES) {
            let mut wire = Vec::with_capacity(chunk.len() + 16);
            frame::encode_data(pipe, chunk, &mut wire);
            let _ = self.0.send(Outgoing::Frame(wire));
        }
    }
}
