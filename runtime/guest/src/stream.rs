//! Reading and writing descriptors that never block.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, PipeReader, PipeWriter},
    mem::MaybeUninit,
    os::fd::AsFd,
};

use rustix::io::{Errno, ioctl_fionbio};

use crate::poll::Wants;

/// One read: a pipe's usual capacity, and little enough work that a flood delays nothing else.
pub const READ_BYTES: usize = 64 * 1024;
/// More than a pipe or a terminal holds, so a drain gets all that was written before it, yet ends under a flood.
const DRAIN_BYTES: usize = 1024 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Got {
    Bytes(usize),
    Nothing,
    End,
}

pub fn read(fd: impl AsFd, take: impl FnOnce(&[u8])) -> Got {
    read_at_most(READ_BYTES, fd, take)
}

pub fn read_at_most(bytes: usize, fd: impl AsFd, take: impl FnOnce(&[u8])) -> Got {
    let mut buffer = [MaybeUninit::uninit(); READ_BYTES];
    match rustix::io::read(fd, &mut buffer[..bytes.min(READ_BYTES)]) {
        Err(Errno::AGAIN | Errno::INTR) => Got::Nothing,
        Ok(([], _)) | Err(_) => Got::End,
        Ok((bytes, _)) => {
            take(bytes);
            Got::Bytes(bytes.len())
        }
    }
}

/// Reads what is there now.
pub fn drain(fd: impl AsFd, mut take: impl FnMut(&[u8])) {
    let mut total = 0;
    while total < DRAIN_BYTES
        && let Got::Bytes(bytes) = read(&fd, &mut take)
    {
        total += bytes;
    }
}

/// A pipe whose reading end is the guest's.
pub fn pipe_from_child() -> io::Result<(PipeReader, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    ioctl_fionbio(&reader, true)?;
    Ok((reader, writer))
}

/// A pipe whose writing end is the guest's.
pub fn pipe_to_child() -> io::Result<(PipeReader, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    ioctl_fionbio(&writer, true)?;
    Ok((reader, writer))
}

/// Bytes that wait for a descriptor to take them.
#[derive(Default)]
pub struct Outbox(VecDeque<u8>);

impl Outbox {
    pub fn push(&mut self, bytes: Vec<u8>) {
        if self.0.is_empty() {
            self.0 = bytes.into();
        } else {
            self.0.extend(&bytes);
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Writes what fits. If nobody reads any more, the rest is dropped.
    pub fn flush(&mut self, fd: impl AsFd) {
        while !self.0.is_empty() {
            match rustix::io::write(&fd, self.0.as_slices().0) {
                Ok(written) => drop(self.0.drain(..written)),
                Err(Errno::AGAIN | Errno::INTR) => return,
                Err(_) => break,
            }
        }
        *self = Self::default();
    }
}

/// A child's stdin.
#[derive(Default)]
pub struct Feed {
    pipe: Option<PipeWriter>,
    outbox: Outbox,
    /// What follows the outbox. It is read only as the child takes it.
    file: Option<File>,
    ended: bool,
}

impl Feed {
    pub fn new(pipe: PipeWriter) -> Self {
        Self { pipe: Some(pipe), ..Self::default() }
    }

    pub fn push(&mut self, bytes: Vec<u8>) {
        self.outbox.push(bytes);
    }

    pub fn push_file(&mut self, file: File) {
        self.file = Some(file);
    }

    /// The pipe is closed once all is written.
    pub fn end(&mut self) {
        self.ended = true;
    }

    pub fn is_open(&self) -> bool {
        self.pipe.is_some() && !self.ended
    }

    pub fn backlog(&self) -> usize {
        self.outbox.len()
    }

    pub fn wants<'a>(&'a self, wants: &mut Wants<'a>) {
        if let Some(pipe) = self.pipe.as_ref().filter(|_| !self.is_written()) {
            wants.write(pipe);
        }
    }

    fn is_written(&self) -> bool {
        self.outbox.is_empty() && self.file.is_none()
    }

    pub fn flush(&mut self) {
        if self.outbox.is_empty() {
            self.file.take_if(|file| read(file, |bytes| self.outbox.push(bytes.to_vec())) == Got::End);
        }
        match &self.pipe {
            Some(pipe) => self.outbox.flush(pipe),
            None => self.outbox = Outbox::default(),
        }
        if self.ended && self.is_written() {
            self.pipe = None;
        }
    }
}
