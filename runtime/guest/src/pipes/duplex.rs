//! A pipe to one descriptor that is both read and written, under the same credit as any other.

use std::{mem, os::fd::OwnedFd};

use lifeboat_protocol::{
    Code, Error,
    limits::PIPE_WINDOW_BYTES,
    message::{FromGuest, PipeId},
};

use crate::{
    context::Context,
    stream::{self, Got, Outbox},
    task::{Event, Wants},
};

pub struct Duplex {
    pub id: PipeId,
    pub fd: OwnedFd,
    input: Outbox,
    credit: usize,
    pub closed: bool,
}

impl Duplex {
    /// The server grants again what it has passed on, so no more than `window` is ever on its way.
    pub fn new(id: PipeId, fd: OwnedFd, window: usize) -> Self {
        Self { id, fd, input: Outbox::default(), credit: window, closed: false }
    }

    pub fn announce(&self, cx: &mut Context) {
        cx.link.send(&FromGuest::PipeOpened { pipe: self.id, size: None });
    }

    pub fn may_send(&self, cx: &Context) -> bool {
        self.credit > 0 && !cx.link.is_congested()
    }

    pub fn wants<'a>(&'a self, wants: &mut Wants<'a>, cx: &Context) {
        if self.may_send(cx) {
            wants.read(&self.fd);
        }
        if !self.input.is_empty() {
            wants.write(&self.fd);
        }
    }

    /// Passes on one read's worth. `None` if there is no room for it.
    pub fn send(&mut self, cx: &mut Context) -> Option<Got> {
        if !self.may_send(cx) {
            return None;
        }
        let got = stream::read_at_most(self.credit, &self.fd, |data| cx.link.send_data(self.id, data));
        if let Got::Bytes(sent) = got {
            self.credit -= sent;
        }
        Some(got)
    }

    pub fn feed(&mut self, cx: &mut Context) {
        let before = self.input.len();
        self.input.flush(&self.fd);
        if before > self.input.len() {
            cx.link.send(&FromGuest::PipeCredit { pipe: self.id, bytes: before - self.input.len() });
        }
    }

    /// Deals with what the server says to any pipe.
    pub fn obey(&mut self, event: Event<'_>, cx: &mut Context) {
        match event {
            Event::Data(data) if self.input.len() + data.len() > PIPE_WINDOW_BYTES => {
                self.fail(Code::Internal.because("more was sent than the pipe's window"), cx);
            }
            Event::Data(data) => {
                self.input.push(data);
                self.feed(cx);
            }
            Event::Credit(bytes) => self.credit = self.credit.saturating_add(bytes),
            Event::Close => self.fail(Code::Cancelled.because("the pipe was closed"), cx),
            _ => {}
        }
    }

    pub fn fail(&mut self, error: Error, cx: &mut Context) {
        self.close(Some(error), None, cx);
    }

    pub fn close(&mut self, error: Option<Error>, exit_code: Option<i32>, cx: &mut Context) {
        if !mem::replace(&mut self.closed, true) {
            cx.link.send(&FromGuest::PipeClosed { pipe: self.id, error, exit_code });
        }
    }
}
