//! The byte stream to the server. The guest never waits for it: a server that is slow or away costs only live output.

use std::{
    fs::{self, File, Permissions},
    io,
    os::{
        fd::OwnedFd,
        unix::{fs::PermissionsExt, net::UnixListener},
    },
    path::Path,
    time::{Duration, Instant},
};

use lifeboat_protocol::{
    frame::{self, Decoder, Frame, FrameError},
    limits::FRAME_BYTES,
    message::{FromGuest, PipeId, ToGuest},
};
use rustix::{io::ioctl_fionbio, stdio};

use crate::{
    cgroup::Cgroups,
    poll::{Ready, Wants},
    stream::{self, Got, Outbox},
};

/// Past this backlog, live output and pipes wait, so that an answer is never far from the front.
const CONGESTED_BYTES: usize = 256 * 1024;
/// Live output for a replica stops this far past its last word. Docker holds 1 MB for a reader that is frozen, and then
/// blocks its calls on the container, the next replica's too.
const UNANSWERED_BYTES: usize = 512 * 1024;
/// Past this backlog, outcomes too wait on disk. The pieces of a long one never fill it.
const OUTCOME_BACKLOG_BYTES: usize = 2 * 1024 * 1024;
/// While something long arrives, the server hears from the guest this often: twice for each of its heartbeats.
const RECEIVING_EVERY: Duration = Duration::from_millis(500);
/// A message is in memory several times over while it is read and started, so it may take this part of the sandbox's.
const MEMORY_PER_FRAME: u64 = 6;

pub struct Link {
    listener: Option<UnixListener>,
    connection: Option<Connection>,
    /// The standard streams, while a connection to the socket has their place.
    parked: Option<Connection>,
    decoder: Decoder,
    outbox: Outbox,
    /// Sent since anything was received.
    unanswered_bytes: usize,
    last_sent: Instant,
    pub serves_replicas: bool,
}

struct Connection {
    input: OwnedFd,
    output: OwnedFd,
    standard: bool,
}

impl Connection {
    fn new(input: OwnedFd, output: OwnedFd) -> io::Result<Self> {
        ioctl_fionbio(&input, true)?;
        ioctl_fionbio(&output, true)?;
        Ok(Self { input, output, standard: false })
    }
}

impl Link {
    /// Moves the link off the standard descriptors, where any program may write through `/proc/1/fd`.
    /// A connection to `socket` can take their place. A full disk costs only that.
    pub fn on_stdio(socket: Option<&Path>) -> io::Result<Self> {
        let connection = Connection::new(stdio::stdin().try_clone_to_owned()?, stdio::stdout().try_clone_to_owned()?)?;
        let null = File::options().read(true).write(true).open("/dev/null")?;
        stdio::dup2_stdin(&null).and(stdio::dup2_stdout(&null)).and(stdio::dup2_stderr(&null))?;
        Ok(Self::new(socket.and_then(|path| listen(path).ok()), Some(Connection { standard: true, ..connection })))
    }

    pub fn on_socket(path: &Path) -> io::Result<Self> {
        Ok(Self::new(Some(listen(path)?), None))
    }

    fn new(listener: Option<UnixListener>, connection: Option<Connection>) -> Self {
        let share = Cgroups::own().memory_limit().and_then(|limit| usize::try_from(limit / MEMORY_PER_FRAME).ok());
        Self {
            listener,
            connection,
            parked: None,
            decoder: Decoder::with_limit(share.map_or(FRAME_BYTES, |share| share.min(FRAME_BYTES))),
            outbox: Outbox::default(),
            unanswered_bytes: 0,
            last_sent: Instant::now(),
            serves_replicas: false,
        }
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    pub fn is_congested(&self) -> bool {
        self.outbox.len() > CONGESTED_BYTES
    }

    pub fn has_room_for_outcome(&self) -> bool {
        self.outbox.len() < OUTCOME_BACKLOG_BYTES
    }

    pub fn has_room_for_live_output(&self) -> bool {
        !self.is_congested() && (!self.serves_replicas || self.unanswered_bytes < UNANSWERED_BYTES)
    }

    pub fn send(&mut self, message: &FromGuest) {
        self.send_with(|wire| frame::encode_message(message, wire));
    }

    pub fn send_data(&mut self, pipe: PipeId, data: &[u8]) {
        self.send_with(|wire| frame::encode_data(pipe, data, wire));
    }

    fn send_with(&mut self, encode: impl FnOnce(&mut Vec<u8>)) {
        if self.is_connected() {
            let mut wire = Vec::with_capacity(512);
            encode(&mut wire);
            self.unanswered_bytes = self.unanswered_bytes.saturating_add(wire.len());
            self.outbox.push(wire);
            self.last_sent = Instant::now();
        }
    }

    /// Drops what was meant for an earlier link. The reader finds its place at the next frame.
    pub fn discard_unsent(&mut self) {
        self.outbox = Outbox::default();
    }

    pub fn flush(&mut self) {
        if let Some(connection) = &self.connection {
            self.outbox.flush(&connection.output);
        }
    }

    pub fn wants<'a>(&'a self, wants: &mut Wants<'a>) {
        if let Some(listener) = &self.listener {
            wants.read(listener);
        }
        if let Some(connection) = &self.connection {
            wants.read(&connection.input);
            if !self.outbox.is_empty() {
                wants.write(&connection.output);
            }
        }
    }

    pub fn receive(&mut self, ready: &Ready) -> Vec<Result<Frame<ToGuest>, FrameError>> {
        let mut frames = Vec::new();
        if let Some(connection) = self.connection.as_ref().filter(|connection| ready.has(&connection.input)) {
            let got = stream::read(&connection.input, |mut bytes| {
                frames.extend(std::iter::from_fn(|| self.decoder.next(&mut bytes)));
            });
            self.unanswered_bytes = 0;
            let is_long =
                self.decoder.is_inside_frame() || frames.iter().any(|frame| matches!(frame, Ok(Frame::Data(..))));
            if is_long && self.last_sent.elapsed() >= RECEIVING_EVERY {
                self.send(&FromGuest::Receiving);
            }
            if got == Got::End {
                self.connection = None;
                self.replace(None);
            }
        }
        if let Some(listener) = self.listener.as_ref().filter(|listener| ready.has(listener))
            && let Ok((socket, _)) = listener.accept()
        {
            self.replace(socket.try_clone().and_then(|input| Connection::new(input.into(), socket.into())).ok());
        }
        frames
    }

    fn replace(&mut self, connection: Option<Connection>) {
        let mut standard = self.parked.take().or(self.connection.take().filter(|current| current.standard));
        let connection = connection.or_else(|| standard.take());
        let fresh = Self::new(self.listener.take(), connection);
        *self = Self { parked: standard, serves_replicas: self.serves_replicas, ..fresh };
    }
}

fn listen(path: &Path) -> io::Result<UnixListener> {
    _ = fs::remove_file(path);
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}
