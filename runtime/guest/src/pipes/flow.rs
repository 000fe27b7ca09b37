//! The credit of one pipe, and its end.
//!
//! Neither side holds more than a window: a source is read only against the server's credit, and the server gets credit
//! only for what the sink has taken.

use std::{mem, os::fd::AsFd};

use lifeboat_protocol::{
    Code, Error,
    limits::{PIPE_CHUNK_BYTES, PIPE_WINDOW_BYTES},
    message::{FromGuest, PipeId},
};

use crate::{
    context::Context,
    stream::{self, Got},
    task::Event,
};

#[derive(Clone)]
pub struct Flow {
    id: PipeId,
    /// What may still be sent.
    credit: usize,
    /// Received, and not yet credited back.
    owed: usize,
    closed: bool,
}

impl Flow {
    /// The server grants again what it has passed on, so no more than `window` is ever on its way to it.
    pub fn new(id: PipeId, window: usize) -> Self {
        Self { id, credit: window, owed: 0, closed: false }
    }

    pub fn announce(&self, cx: &mut Context) {
        self.announce_file(None, None, cx);
    }

    pub fn announce_file(&self, size: Option<u64>, mode: Option<u32>, cx: &mut Context) {
        cx.link.send(&FromGuest::PipeOpened { pipe: self.id, size, mode });
    }

    pub fn may_send(&self, cx: &Context) -> bool {
        self.credit > 0 && !cx.link.is_congested()
    }

    /// Passes on one read's worth. `None` if there is no room for it.
    pub fn send(&mut self, source: impl AsFd, cx: &mut Context) -> Option<Got> {
        if !self.may_send(cx) {
            return None;
        }
        let got = stream::read_at_most(self.credit, source, |data| cx.link.send_data(self.id, data));
        if let Got::Bytes(sent) = got {
            self.credit -= sent;
        }
        Some(got)
    }

    pub fn has_room_for(&self, bytes: usize, cx: &Context) -> bool {
        self.credit >= bytes && self.may_send(cx)
    }

    /// The caller has seen that there is room.
    pub fn send_bytes(&mut self, bytes: &[u8], cx: &mut Context) {
        cx.link.send_data(self.id, bytes);
        self.credit = self.credit.saturating_sub(bytes.len());
    }

    pub fn send_eof(&self, cx: &mut Context) {
        cx.link.send(&FromGuest::PipeEof(self.id));
    }

    /// Gives credit for what the sink has taken, which is all but `backlog`.
    pub fn give_credit(&mut self, backlog: usize, cx: &mut Context) {
        let taken = self.owed.saturating_sub(backlog);
        if taken >= PIPE_CHUNK_BYTES || (taken > 0 && backlog == 0) {
            self.owed -= taken;
            cx.link.send(&FromGuest::PipeCredit { pipe: self.id, bytes: taken });
        }
    }

    /// Deals with what the server says to any pipe. Returns data that is for the sink.
    pub fn handle(&mut self, event: Event<'_>, cx: &mut Context) -> Option<Vec<u8>> {
        match event {
            Event::Data(data) if self.owed + data.len() > PIPE_WINDOW_BYTES => {
                self.fail(Code::Internal.because("more was sent than the pipe's window"), cx);
            }
            Event::Data(data) => {
                self.owed += data.len();
                return Some(data);
            }
            Event::Credit(bytes) => self.credit = self.credit.saturating_add(bytes),
            Event::Close => self.fail(Code::Cancelled.because("the pipe was closed"), cx),
            _ => {}
        }
        None
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn fail(&mut self, error: Error, cx: &mut Context) {
        self.close(Some(error), None, cx);
    }

    pub fn close(&mut self, mut error: Option<Error>, exit_code: Option<i32>, cx: &mut Context) {
        if !mem::replace(&mut self.closed, true) {
            error.iter_mut().for_each(|error| cx.mask(&mut error.detail));
            cx.link.send(&FromGuest::PipeClosed { pipe: self.id, error, exit_code });
        }
    }
}
