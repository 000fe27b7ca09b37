//! A TCP connection to a port of the sandbox's loopback, which a container has even with no network.

use std::{
    fs, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use lifeboat_protocol::{Code, Error, Result, message::PipeId};
use rustix::{
    io::Errno,
    net::{self, AddressFamily, SocketFlags, SocketType, sockopt},
};

use super::{duplex::Duplex, flow::Flow};
use crate::{
    context::Context,
    poll::{Ready, Wants},
    procfs,
    stream::Got,
    task::{Event, Task},
};

/// Smaller than a transfer's, since a page opens many connections at once.
const WINDOW_BYTES: usize = 512 * 1024;
/// On the loopback, only a listener whose queue is full keeps a connection waiting.
const CONNECT: Duration = Duration::from_secs(10);
/// A socket's state in `/proc/net/tcp`.
const LISTENING: &str = "0A";

pub struct Connection {
    socket: Duplex,
    /// `None` once the connection is made.
    dialling: Option<Dialling>,
}

struct Dialling {
    port: u16,
    untried: std::array::IntoIter<IpAddr, 2>,
    deadline: Instant,
}

impl Connection {
    pub fn open(id: PipeId, port: u16, shared_network: bool) -> Result<Self> {
        if shared_network && !is_the_sandboxes(port) {
            return Err(closed(port));
        }
        let untried = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()].into_iter();
        let mut dialling = Dialling { port, untried, deadline: Instant::now() + CONNECT };
        Ok(Self { socket: Duplex::new(Flow::new(id, WINDOW_BYTES), dialling.next()?), dialling: Some(dialling) })
    }

    fn wake(&mut self, ready: &Ready, cx: &mut Context) -> Result<()> {
        match &mut self.dialling {
            None => {
                self.socket.feed(cx);
                if self.socket.send(cx) == Some(Got::End) {
                    self.socket.flow.close(None, None, cx);
                }
            }
            Some(Dialling { port, .. }) if !ready.has(&self.socket.fd) => {
                return Err(Code::PortClosed.because(format!("port {port} took no connection within {CONNECT:?}")));
            }
            Some(_) if sockopt::socket_error(&self.socket.fd) == Ok(Ok(())) => {
                self.dialling = None;
                self.socket.flow.announce(cx);
            }
            Some(dialling) => self.socket.fd = dialling.next()?,
        }
        Ok(())
    }
}

impl Dialling {
    fn next(&mut self) -> Result<OwnedFd> {
        let port = self.port;
        self.untried.find_map(|address| dial((address, port).into()).ok()).ok_or_else(|| closed(port))
    }
}

fn closed(port: u16) -> Error {
    Code::PortClosed.because(format!("no process of the sandbox listens on port {port} of 127.0.0.1 or ::1"))
}

fn dial(address: SocketAddr) -> io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC, None)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    match net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(error) => Err(error.into()),
    }
}

/// Whether the port has listeners, and the sandbox's processes hold them all.
fn is_the_sandboxes(port: u16) -> bool {
    let tables = ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
    let suffix = format!(":{port:04X}");
    let listener = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTENING, _, _, _, _, _, inode, ..] if local.ends_with(&suffix) => {
            Some(PathBuf::from(format!("socket:[{inode}]")))
        }
        _ => None,
    };
    let listeners: Vec<PathBuf> = tables.iter().flat_map(|table| table.lines()).filter_map(listener).collect();
    let descriptors = |folder: &Path| {
        let entries = fs::read_dir(folder.join("fd")).ok()?.flatten();
        Some(entries.filter_map(|entry| entry.path().read_link().ok()).collect::<Vec<_>>())
    };
    let held: Vec<PathBuf> =
        procfs::family().iter().filter_map(|process| process.inspect(descriptors)).flatten().collect();
    !listeners.is_empty() && listeners.iter().all(|listener| held.contains(listener))
}

impl Task for Connection {
    fn wants<'a>(&'a self, wants: &mut Wants<'a>, cx: &Context) {
        let Some(dialling) = &self.dialling else { return self.socket.wants(wants, cx) };
        wants.write(&self.socket.fd);
        wants.wake_at(dialling.deadline);
    }

    fn handle(&mut self, event: Event<'_>, cx: &mut Context) {
        match event {
            _ if self.socket.flow.is_closed() => {}
            Event::Wake(ready) => self.wake(ready, cx).unwrap_or_else(|error| self.socket.flow.fail(error, cx)),
            event => self.socket.handle(event, cx),
        }
    }

    fn is_done(&self) -> bool {
        self.socket.flow.is_closed()
    }

    fn is_busy(&self) -> bool {
        true
    }
}
