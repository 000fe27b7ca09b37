//! The HTTP proxy that a sandbox's programs talk to. All that it reads is theirs, and is not trusted.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http_body_util::{Either, Full};
use hyper::{
    HeaderMap, Method, Request, Response, StatusCode, Uri, Version,
    body::Incoming,
    client,
    ext::ReasonPhrase,
    header::{self, HeaderValue},
    server,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, copy_buf},
    net::TcpStream,
};
use tokio_rustls::rustls::{pki_types::ServerName, server::Acceptor};

use tokio_util::sync::CancellationToken;

use super::{
    gate::{Failure, Gate},
    policy::Origin,
    rules::{Destination, parse_host},
    tls,
};

/// Also between two requests, so that idle connections give their places up.
const HEAD_WAIT: Duration = Duration::from_secs(30);
pub const BUFFER_BYTES: usize = 64 * 1024;
const TLS_HANDSHAKE: u8 = 0x16;
/// They are about one connection, and there are two.
const HOP: [&str; 6] = ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "upgrade"];

type Answer = Response<Either<Incoming, Full<Bytes>>>;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Socket for T {}

/// One connection of a program's.
#[derive(Clone)]
pub struct Caller {
    pub gate: Arc<Gate>,
    /// Cancelled if an answer is cut short. The connection is then reset, since an answer with no length ends with it.
    pub cut: CancellationToken,
}

/// With `within`, the socket is an opened TLS connection to that origin.
pub fn serve(caller: Caller, socket: impl Socket, within: Option<Origin>) -> BoxFuture<'static, ()> {
    let cut = caller.cut.clone();
    let service = service_fn(move |request| answer(caller.clone(), request, within.clone()).map(Ok::<_, Infallible>));
    let mut builder = server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_WAIT).preserve_header_case(true).half_close(true);
    let serving = builder.serve_connection(TokioIo::new(socket), service).with_upgrades();
    async move {
        // To hyper, a body that fails is its user's error.
        if std::pin::pin!(serving).await.is_err_and(|error| error.is_user()) {
            cut.cancel();
        }
    }
    .boxed()
}

async fn answer(caller: Caller, request: Request<Incoming>, within: Option<Origin>) -> Answer {
    let uri = request.uri();
    let named = |usual_port| Some(Destination { host: parse_host(uri.host()?)?, port: uri.port_u16().or(usual_port)? });
    let answered = match (request.method() == Method::CONNECT, within, uri.scheme_str()) {
        (true, None, _) if let Some(to) = named(None) => connect(caller, request, to).await,
        (false, Some(origin), _) => forward(&caller, request, origin).await,
        (false, None, Some(scheme @ ("http" | "https")))
            if let Some(to) = named(Some(if scheme == "http" { 80 } else { 443 })) =>
        {
            let is_tls = scheme == "https";
            forward(&caller, request, Origin { is_tls, to }).await
        }
        _ => {
            return own_answer(StatusCode::BAD_REQUEST, "This is an HTTP proxy, and the request names no host.".into());
        }
    };
    answered.unwrap_or_else(|failure| match failure {
        Failure::Denied(denial) => own_answer(StatusCode::FORBIDDEN, denial.to_string()),
        Failure::Unreachable(why) => own_answer(StatusCode::BAD_GATEWAY, why),
    })
}

/// Most programs show only the status line of a tunnel's refusal.
fn own_answer(status: StatusCode, words: String) -> Answer {
    let mut answer = Response::new(Either::Right(format!("{words}\n").into()));
    *answer.status_mut() = status;
    // A flood of refusals must not hold the places of connections that are allowed.
    answer.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    if let Ok(phrase) = ReasonPhrase::try_from(words) {
        answer.extensions_mut().insert(phrase);
    }
    answer
}

async fn connect(caller: Caller, request: Request<Incoming>, to: Destination) -> Result<Answer, Failure> {
    let origin = Origin { is_tls: true, to };
    let policy = caller.gate.policy();
    let is_opened = policy.allows(&origin.to) && !policy.headers_for(&origin).is_empty();
    let direct = if is_opened { None } else { Some(caller.gate.dial(&origin.to).await?) };
    tokio::spawn(async move {
        let program = TokioIo::new(hyper::upgrade::on(request).await?);
        match direct {
            Some(remote) => tunnel(&caller, program, remote, &origin.to).await,
            None => {
                let opened = caller.gate.authority.acceptor(origin.to.name())?.accept(program).await?;
                serve(caller, opened, Some(origin)).await;
            }
        }
        anyhow::Ok(())
    });
    Ok(Response::new(Either::Right(Full::default())))
}

async fn tunnel(Caller { gate, cut }: &Caller, program: impl Socket, mut remote: TcpStream, to: &Destination) {
    let revoked = gate.revoked(to, &remote);
    let (from_program, mut to_program) = tokio::io::split(program);
    let (from_remote, mut to_remote) = remote.split();
    let outwards = async {
        let mut from_program = BufReader::with_capacity(BUFFER_BYTES, from_program);
        to_remote.write_all(&checked_opening(gate, &mut from_program, to).await?).await?;
        copy_buf(&mut from_program, &mut to_remote).await?;
        to_remote.shutdown().await
    };
    let mut from_remote = BufReader::with_capacity(BUFFER_BYTES, from_remote);
    let inwards = copy_buf(&mut from_remote, &mut to_program);
    tokio::select! {
        () = revoked => cut.cancel(),
        () = cut.cancelled() => {}
        copied = inwards => if copied.is_err() { cut.cancel() },
        // However else that direction ends, an answer may still be on its way.
        true = outwards.map(|ended| ended.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)) => {}
    }
}

/// The program's first bytes. If they begin TLS for another site at the same address, that must be allowed too.
async fn checked_opening(gate: &Gate, program: &mut (impl AsyncRead + Unpin), to: &Destination) -> io::Result<Vec<u8>> {
    let mut opening = Vec::with_capacity(BUFFER_BYTES);
    let mut acceptor = Acceptor::default();
    let mut fed = 0;
    let named = loop {
        if program.read_buf(&mut opening).await? == 0 || opening[0] != TLS_HANDSHAKE || to.address().is_some() {
            return if fed == 0 { Ok(opening) } else { Err(io::ErrorKind::PermissionDenied.into()) };
        }
        match read_hello(&mut acceptor, &opening[fed..]) {
            Ok(Some(named)) => break named,
            Ok(None) if opening.len() < BUFFER_BYTES => fed = opening.len(),
            Ok(None) | Err(_) => return Err(io::ErrorKind::PermissionDenied.into()),
        }
    };
    match named.as_deref().and_then(parse_host).map(|host| Destination { host, port: to.port }) {
        Some(other) if !gate.policy().allows(&other) => {
            gate.deny(&other, format!("it is not in the allowlist, and was asked for through {to}"), Some(&other))
                .await;
            Err(io::ErrorKind::PermissionDenied.into())
        }
        _ => Ok(opening),
    }
}

/// `None` until the hello is whole, and then the name in it, if any.
fn read_hello(acceptor: &mut Acceptor, mut bytes: &[u8]) -> io::Result<Option<Option<String>>> {
    while !bytes.is_empty() {
        acceptor.read_tls(&mut bytes)?;
        if let Some(accepted) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
            return Ok(Some(accepted.client_hello().server_name().map(str::to_owned)));
        }
    }
    Ok(None)
}

fn drop_hop_headers(headers: &mut HeaderMap) {
    HOP.iter().for_each(|name| drop(headers.remove(*name)));
}

/// Over a connection of its own, so that each request is checked.
async fn forward(
    Caller { gate, cut }: &Caller,
    mut request: Request<Incoming>,
    origin: Origin,
) -> Result<Answer, Failure> {
    let Origin { is_tls, to } = &origin;
    let failed = |error: anyhow::Error| Failure::Unreachable(format!("{to} gave no answer: {error:#}"));
    let credentials = gate.policy().headers_for(&origin);
    if request.method() == Method::TRACE && !credentials.is_empty() {
        return Err(gate.deny(to, "TRACE would hand its credential back".into(), None).await);
    }
    let remote = gate.dial(to).await?;
    let revoked = gate.revoked(to, &remote);
    let exchange = async {
        let has_usual_port = to.port == if *is_tls { 443 } else { 80 };
        let host = HeaderValue::try_from(if has_usual_port { to.host.to_string() } else { to.to_string() })?;
        *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
        *request.version_mut() = Version::HTTP_11;
        drop_hop_headers(request.headers_mut());
        // Whatever the program wrote there, which could name another site at the same address.
        request.headers_mut().insert(header::HOST, host);
        request.headers_mut().extend(credentials.into_iter().map(|(name, value)| (Some(name), value)));
        let remote: Box<dyn Socket> = match is_tls {
            true => Box::new(tls::connector()?.connect(ServerName::try_from(to.name())?, remote).await?),
            false => Box::new(remote),
        };
        let mut builder = client::conn::http1::Builder::new();
        let (mut sender, connection) =
            builder.preserve_header_case(true).title_case_headers(true).handshake(TokioIo::new(remote)).await?;
        let cut = cut.clone();
        tokio::spawn(async move {
            let mut connection = std::pin::pin!(connection);
            tokio::select! { _ = &mut connection => {}, () = revoked => cut.cancel() }
        });
        anyhow::Ok(sender.send_request(request).await?)
    };
    let mut answer = exchange.await.map_err(failed)?;
    drop_hop_headers(answer.headers_mut());
    Ok(answer.map(Either::Left))
}
