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
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
};
use lifeboat_protocol::Code;

use super::{
    front::{Answer, DECLINED, Miss, TERM, UNFINISHED},
    parcel::KEPT_BYTES,
};

/// Well within a lease, so that a request to a machine that is gone is known never to have been sent.
const CONNECT: Duration = Duration::from_secs(1);

pub struct Forwarder(Client<HttpConnector, Body>);

impl Forwarder {
    pub fn new() -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT));
        Self(Client::builder(TokioExecutor::new()).build(connector))
    }

    /// `replaced` ends when the holder can no longer be waited for.
    pub async fn send(
        &self,
        holder: &str,
        term: u64,
        mut request: Request,
        replaced: impl Future<Output = ()> + Clone + Send + 'static,
    ) -> Result<Answer, Miss> {
        let callers_side = request.extensions_mut().remove::<OnUpgrade>();
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        *request.uri_mut() = format!("{holder}{target}").parse().map_err(|error| not_taken(holder, error))?;
        *request.version_mut() = Version::HTTP_11;
        drop_hop_headers(request.headers_mut());
        request.headers_mut().insert(TERM, term.into());
        let mut response = tokio::select! {
            biased;
            response = self.exchange(holder, request) => response?,
            () = replaced.clone() => return Err(Miss::cut_off("stopped answering")),
        };
        if let Some(callers_side) = callers_side.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            let tunnel = tunnel(callers_side, hyper::upgrade::on(&mut response));
            tokio::spawn(futures::future::select(tunnel.boxed(), replaced.clone().boxed()).map(drop));
        }
        Ok(Answer { response, gone: replaced.boxed() })
    }

    async fn exchange(&self, holder: &str, request: Request) -> Result<Response, Miss> {
        let response = self.0.request(request).await.map_err(|error| match error.is_connect() {
            true => not_taken(holder, format_args!("{:#}", anyhow::Error::from(error))),
            false => Miss::cut_off("hung up"),
        })?;
        let (mut head, mut body) = response.map(Body::new).into_parts();
        if head.headers.contains_key(DECLINED) {
            return Err(not_taken(holder, "the replica there does not serve"));
        }
        drop_hop_headers(&mut head.headers);
        // Until a short answer is whole, the request can still be sent again.
        if body.size_hint().exact().is_some_and(|bytes| bytes <= KEPT_BYTES as u64) {
            body = axum::body::to_bytes(body, KEPT_BYTES).await.map_err(|_| Miss::cut_off("hung up"))?.into();
        }
        match head.headers.remove(UNFINISHED) {
            Some(_) => Err(Miss::CutOff(Response::from_parts(head, body).into())),
            None => Ok(Response::from_parts(head, body)),
        }
    }
}

fn not_taken(holder: &str, why: impl std::fmt::Display) -> Miss {
    let detail = format!("the holder's `advertise_url`, {holder}, did not take the request: {why}");
    Miss::NotTaken(Code::ReplicaLost.because(detail))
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
