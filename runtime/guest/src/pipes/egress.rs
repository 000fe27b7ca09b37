//! The one way out of a sandbox that has a network policy: a proxy's port, whose connections the server takes.
//!
//! Nothing here decides anything. While the server is away, connections wait in the listener's queue.

use std::{
    collections::{BTreeMap, VecDeque},
    fs, io,
    net::{Ipv4Addr, TcpListener},
    os::{fd::OwnedFd, unix::fs::PermissionsExt},
    time::{Duration, Instant},
};

use lifeboat_protocol::{
    Code, Result,
    message::{PROXY_PORT, PipeId},
};
use rustix::net::{self, Shutdown, SocketFlags, sockopt};

use super::{duplex::Duplex, flow::Flow};
use crate::{
    context::Context,
    poll::Wants,
    stream::{self, Got, READ_BYTES},
    task::{Event, Task},
};

const WINDOW_BYTES: usize = 512 * 1024;
const WAITING_CONNECTIONS: i32 = 1024;
/// The requests that may be given to a second server, though the first may have acted on them.
const REPEATABLE: [&[u8]; 3] = [b"CONNECT ", b"GET ", b"HEAD "];
const OPENING_BYTES: usize = 16 * 1024;
/// How long a program that has sent all may wait for more of its answer.
const HALF_CLOSED: Duration = Duration::from_secs(60);
/// `/dev` can be written in any container, and is in no image and no history.
const BUNDLE: &str = "/dev/.lifeboat-authorities.pem";
const APT_SETTINGS: &str = "/dev/.lifeboat-apt.conf";
/// Where Debian, Red Hat and Alpine keep theirs.
const IMAGES_BUNDLES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];
const BUNDLE_VARIABLES: [&str; 9] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

/// Tells programs of the proxy and of whom to trust, unless the runtime's own `env` says otherwise.
pub fn set_up(authorities: &str, env: &mut BTreeMap<String, String>, cx: &mut Context) {
    // A fallback guest finds the port taken while the first still lives.
    _ = cx.proxy.listen();
    let of_the_image = IMAGES_BUNDLES.iter().find_map(|path| fs::read_to_string(path).ok()).unwrap_or_default();
    publish(BUNDLE, &format!("{of_the_image}\n{authorities}"));
    publish(APT_SETTINGS, &format!("Acquire::https::CaInfo \"{BUNDLE}\";\n"));
    let proxy = format!("http://127.0.0.1:{PROXY_PORT}");
    let own = env.get("NO_PROXY").or(env.get("no_proxy")).map(|names| format!(",{names}")).unwrap_or_default();
    env.extend(["NO_PROXY", "no_proxy"].map(|name| (name.into(), format!("localhost,127.0.0.1,::1{own}"))));
    let proxies = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"].map(|name| (name, proxy.as_str()));
    let bundles = BUNDLE_VARIABLES.map(|name| (name, BUNDLE));
    for (name, value) in [&proxies[..], &bundles, &[("APT_CONFIG", APT_SETTINGS), ("NODE_USE_ENV_PROXY", "1")]].concat()
    {
        env.entry(name.into()).or_insert_with(|| value.into());
    }
}

/// Whole, since programs may be reading it. Without it TLS fails, which they report.
fn publish(path: &str, text: &str) {
    let draft = format!("{path}.new");
    _ = fs::write(&draft, text)
        .and_then(|()| fs::set_permissions(&draft, fs::Permissions::from_mode(0o644)))
        .and_then(|()| fs::rename(&draft, path));
}

#[derive(Default)]
pub struct Proxy {
    listener: Option<TcpListener>,
    /// Connections that a server left unanswered, each with what it had sent. The guest cannot tell that its server has
    /// gone, so the first connection after that is given to a pipe that leads nowhere.
    unanswered: VecDeque<(OwnedFd, Vec<u8>)>,
}

impl Proxy {
    fn listen(&mut self) -> io::Result<TcpListener> {
        let listener = match self.listener.take() {
            Some(listener) => listener,
            None => {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, PROXY_PORT))?;
                listener.set_nonblocking(true)?;
                net::listen(&listener, WAITING_CONNECTIONS)?;
                listener
            }
        };
        self.listener.insert(listener).try_clone()
    }
}

pub enum Outgoing {
    Awaited { flow: Flow, listener: TcpListener },
    Made(Connection),
}

pub struct Connection {
    socket: Duplex,
    /// All that the program has sent, for as long as the connection could be given to another server.
    opening: Option<Vec<u8>>,
    has_all_input: bool,
    /// Set once the program has sent all. It may have hung up, which shows only when something is written to it.
    give_up_at: Option<Instant>,
}

impl Outgoing {
    pub fn await_next(id: PipeId, cx: &mut Context) -> Result<Self> {
        let mut flow = Flow::new(id, WINDOW_BYTES);
        if let Some((fd, opening)) = cx.proxy.unanswered.pop_front() {
            flow.announce(cx);
            flow.send_bytes(&opening, cx);
            return Ok(Self::Made(Connection::new(flow, fd, None)));
        }
        let taken = |error| Code::Conflict.because(format!("the proxy cannot have port {PROXY_PORT}: {error}"));
        Ok(Self::Awaited { flow, listener: cx.proxy.listen().map_err(taken)? })
    }
}

impl Connection {
    fn new(flow: Flow, fd: OwnedFd, opening: Option<Vec<u8>>) -> Self {
        Self { socket: Duplex::new(flow, fd), opening, has_all_input: false, give_up_at: None }
    }

    fn handle(&mut self, event: Event<'_>, cx: &mut Context) {
        match event {
            _ if self.socket.flow.is_closed() => return,
            Event::Wake(ready) if ready.reached(self.give_up_at) && self.socket.is_drained() => {
                self.socket.flow.close(None, None, cx)
            }
            Event::Wake(_) => {
                self.give_up_at = self.give_up_at.map(|_| Instant::now() + HALF_CLOSED);
                self.socket.feed(cx);
                self.send(cx);
            }
            Event::Eof => {
                self.opening = None;
                self.has_all_input = true;
            }
            Event::Data(_) => {
                self.opening = None;
                self.give_up_at = self.give_up_at.map(|_| Instant::now() + HALF_CLOSED);
                self.socket.handle(event, cx);
            }
            Event::Close => {
                let is_harmless = |sent: &Vec<u8>| sent.is_empty() || REPEATABLE.iter().any(|it| sent.starts_with(it));
                cx.proxy
                    .unanswered
                    .extend(self.socket.fd.try_clone().ok().zip(self.opening.take().filter(is_harmless)));
                self.socket.handle(event, cx);
            }
            event => self.socket.handle(event, cx),
        }
        let has_all_arrived = self.has_all_input && self.socket.is_drained();
        if has_all_arrived {
            _ = sockopt::set_socket_linger(&self.socket.fd, None);
            _ = net::shutdown(&self.socket.fd, Shutdown::Write);
        }
        if self.give_up_at.is_some() && (has_all_arrived || net::getpeername(&self.socket.fd).is_err()) {
            self.socket.flow.close(None, None, cx);
        }
    }

    fn send(&mut self, cx: &mut Context) {
        let flow = &mut self.socket.flow;
        if self.give_up_at.is_some() || !flow.has_room_for(READ_BYTES, cx) {
            return;
        }
        let got = stream::read(&self.socket.fd, |bytes| {
            flow.send_bytes(bytes, cx);
            self.opening.iter_mut().for_each(|opening| opening.extend(bytes));
        });
        self.opening.take_if(|opening| opening.len() > OPENING_BYTES);
        if got == Got::End {
            flow.send_eof(cx);
            self.give_up_at = Some(Instant::now() + HALF_CLOSED);
        }
    }
}

impl Task for Outgoing {
    fn wants<'a>(&'a self, wants: &mut Wants<'a>, cx: &Context) {
        match self {
            Self::Awaited { listener, .. } => wants.read(listener),
            Self::Made(Connection { socket, give_up_at, .. }) => {
                if give_up_at.is_none() && socket.flow.has_room_for(READ_BYTES, cx) {
                    wants.read(&socket.fd);
                }
                if !socket.is_drained() {
                    wants.write(&socket.fd);
                }
                wants.wake_at(give_up_at.filter(|_| socket.is_drained()));
            }
        }
    }

    fn handle(&mut self, event: Event<'_>, cx: &mut Context) {
        match (&mut *self, event) {
            (Self::Awaited { flow, listener }, Event::Wake(_)) => {
                let Ok(fd) = net::accept_with(listener, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC) else { return };
                _ = sockopt::set_tcp_nodelay(&fd, true);
                // Unless the server has sent all, closing resets it. A cut download would otherwise look complete.
                _ = sockopt::set_socket_linger(&fd, Some(Duration::ZERO));
                flow.announce(cx);
                let mut connection = Connection::new(flow.clone(), fd, Some(Vec::new()));
                connection.send(cx);
                *self = Self::Made(connection);
            }
            (Self::Awaited { flow, .. }, event) => drop(flow.handle(event, cx)),
            (Self::Made(connection), event) => connection.handle(event, cx),
        }
    }

    fn is_done(&self) -> bool {
        let (Self::Awaited { flow, .. } | Self::Made(Connection { socket: Duplex { flow, .. }, .. })) = self;
        flow.is_closed()
    }
}
