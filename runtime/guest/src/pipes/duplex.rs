//! A pipe to one descriptor that is both read and written.

use std::os::fd::OwnedFd;

use super::flow::Flow;
use crate::{
    context::Context,
    poll::Wants,
    stream::{Got, Outbox},
    task::Event,
};

pub struct Duplex {
    pub flow: Flow,
    pub fd: OwnedFd,
    input: Outbox,
}

impl Duplex {
    pub fn new(flow: Flow, fd: OwnedFd) -> Self {
        Self { flow, fd, input: Outbox::default() }
    }

    pub fn wants<'a>(&'a self, wants: &mut Wants<'a>, cx: &Context) {
        if self.flow.may_send(cx) {
            wants.read(&self.fd);
        }
        if !self.input.is_empty() {
            wants.write(&self.fd);
        }
    }

    pub fn is_drained(&self) -> bool {
        self.input.is_empty()
    }

    pub fn send(&mut self, cx: &mut Context) -> Option<Got> {
        self.flow.send(&self.fd, cx)
    }

    pub fn feed(&mut self, cx: &mut Context) {
        self.input.flush(&self.fd);
        self.flow.give_credit(self.input.len(), cx);
    }

    pub fn handle(&mut self, event: Event<'_>, cx: &mut Context) {
        if let Some(data) = self.flow.handle(event, cx) {
            self.input.push(data);
            self.feed(cx);
        }
    }
}
