//! One try at having the holder answer a request.

use std::time::Duration;

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    http::{HeaderMap, StatusCode, Version, header},
    response::Response,
};
use futures::FutureExt;
use hyper::upgrade::OnUpgrade;
use hyper_util::{
    client::legacy::{self, Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
};
use lifeboat_protocol::Code;

use super::{
    attempt::{Answer, DECLINED, TERM, UNFINISHED, Unanswered, problem},
    buffered::KEPT_BYTES,
};

/// Well within a lease, so that a request to a machine that is gone is known never to have been sent.
const CONNECT: Duration = Duration::from_secs(1);

pub struct Forwarder(Client<HttpConnector, Body>);

impl Forwarder {
    /// The holder closes a connection that has been unused for `silence`.
    pub fn new(silence: Duration) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT));
        Self(Client::builder(TokioExecutor::new()).pool_idle_timeout(silence / 2).build(connector))
    }

    /// `replaced` ends when the holder can no longer be waited for.
    pub async fn send(
        &self,
        holder: &str,
        term: u64,
        mut request: Request,
        replaced: impl Future<Output = ()> + Clone + Send + 'static,
    ) -> Result<Answer, Unanswered> {
        let callers_side = request.extensions_mut().remove::<OnUpgrade>();
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        *request.uri_mut() = format!("{holder}{target}").parse().map_err(|error| not_taken(holder, error))?;
        *request.version_mut() = Version::HTTP_11;
        drop_hop_headers(request.headers_mut());
        request.headers_mut().insert(TERM, term.into());
        let mut response = tokio::select! {
            biased;
            response = self.exchange(holder, request) => response?,
            () = replaced.clone() => return Err(Unanswered::cut_off("stopped answering")),
        };
        if let Some(callers_side) = callers_side.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            let tunnel = tunnel(callers_side, hyper::upgrade::on(&mut response));
            tokio::spawn(futures::future::select(tunnel.boxed(), replaced.clone().boxed()).map(drop));
        }
        Ok(Answer { response, gone: replaced.boxed() })
    }

    async fn exchange(&self, holder: &str, request: Request) -> Result<Response, Unanswered> {
        let response = self.0.request(request).await.map_err(|error| failure(holder, error))?;
        let (mut head, mut body) = response.map(Body::new).into_parts();
        if head.headers.contains_key(DECLINED) {
            return Err(not_taken(holder, "the replica there does not serve"));
        }
        drop_hop_headers(&mut head.headers);
        // Until a short answer is whole, the request can still be sent again.
        if body.size_hint().exact().is_some_and(|bytes| bytes <= KEPT_BYTES as u64) {
            body = axum::body::to_bytes(body, KEPT_BYTES).await.map_err(|_| Unanswered::cut_off("hung up"))?.into();
        }
        match head.headers.remove(UNFINISHED) {
            Some(_) => Err(Unanswered::CutOff(Response::from_parts(head, body).into())),
            None => Ok(Response::from_parts(head, body)),
        }
    }
}

fn failure(holder: &str, error: legacy::Error) -> Unanswered {
    let is_connect = error.is_connect();
    let error = anyhow::Error::from(error);
    if is_connect {
        not_taken(holder, format_args!("{error:#}"))
    } else if error.chain().any(|cause| cause.is::<axum::Error>()) {
        // Only the caller's own body gives such an error.
        let broke_off = Code::InvalidRequest.because(format!("the body broke off: {}", error.root_cause()));
        Unanswered::CutOff(problem(broke_off).into())
    } else {
        Unanswered::cut_off("hung up")
    }
}

fn not_taken(holder: &str, why: impl std::fmt::Display) -> Unanswered {
    let detail = format!("the holder's `advertise_url`, {holder}, did not take the request: {why}");
    Unanswered::NotTaken(Code::ReplicaLost.because(detail))
}

/// They are about one connection, and there are two.
fn drop_hop_headers(headers: &mut HeaderMap) {
    if !headers.contains_key(header::UPGRADE) {
        headers.remove(header::CONNECTION);
    }
    for name in ["expect", "keep-alive", "te", "transfer-encoding"] {
        headers.remove(name);
    }
}

async fn tunnel(callers_side: OnUpgrade, holders_side: OnUpgrade) {
    if let Ok((caller, holder)) = tokio::try_join!(callers_side, holders_side) {
        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(caller), &mut TokioIo::new(holder)).await;
    }
}
