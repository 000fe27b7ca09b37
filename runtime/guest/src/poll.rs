//! The descriptors and times that the reactor sleeps on, and which of them woke it.

use std::{
    os::fd::{AsFd, BorrowedFd, RawFd},
    time::{Duration, Instant},
};

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::sys;

#[derive(Default)]
pub struct Wants<'a> {
    fds: Vec<PollFd<'a>>,
    time: Option<Instant>,
}

/// One task's part of what all of them wait for.
pub struct Share {
    fds: std::ops::Range<usize>,
    time: Option<Instant>,
}

impl<'a> Wants<'a> {
    pub fn read(&mut self, fd: &'a impl AsFd) {
        self.add(fd.as_fd(), PollFlags::IN);
    }

    pub fn write(&mut self, fd: &'a impl AsFd) {
        self.add(fd.as_fd(), PollFlags::OUT);
    }

    pub fn wake_at(&mut self, time: impl Into<Option<Instant>>) {
        self.time = self.time.into_iter().chain(time.into()).min();
    }

    fn add(&mut self, fd: BorrowedFd<'a>, flags: PollFlags) {
        self.fds.push(PollFd::from_borrowed_fd(fd, flags));
    }

    pub fn share(&mut self, declare: impl FnOnce(&mut Self)) -> Share {
        let first = self.fds.len();
        let others = self.time.take();
        declare(self);
        let share = Share { fds: first..self.fds.len(), time: self.time };
        self.wake_at(others);
        share
    }

    /// Sleeps until something that was asked for happens.
    pub fn wait(&mut self) {
        let left = self.time.map(|time| time.saturating_duration_since(Instant::now()));
        let timeout = left.and_then(|left| Timespec::try_from(left).ok());
        // A failure (a stop and continue, no memory) leaves nothing ready, and the next turn tries again.
        _ = rustix::event::poll(&mut self.fds, timeout.as_ref());
    }

    pub fn ready(&self, share: Share, now: Instant) -> Option<Ready> {
        let ready = self.fds[share.fds].iter().filter(|fd| !fd.revents().is_empty());
        let fds: Vec<RawFd> = ready.map(sys::raw).collect();
        (!fds.is_empty() || share.time.is_some_and(|time| time <= now)).then_some(Ready { fds, now })
    }
}

pub struct Ready {
    fds: Vec<RawFd>,
    pub now: Instant,
}

impl Ready {
    pub fn has(&self, fd: impl AsFd) -> bool {
        self.fds.contains(&sys::raw(fd))
    }

    pub fn reached(&self, time: impl Into<Option<Instant>>) -> bool {
        time.into().is_some_and(|time| time <= self.now)
    }
}

/// A caller's number of seconds, whatever it is.
pub fn seconds(value: f64) -> Duration {
    Duration::try_from_secs_f64(value.min(lifeboat_protocol::limits::TIMEOUT_SECONDS)).unwrap_or_default()
}
