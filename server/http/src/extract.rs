//! Bodies, paths and queries, refused with a problem that names the cause.

use std::sync::Arc;

use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    http::{header, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use lifeboat_protocol::{Code, Error, Result, limits::JSON_BODY_BYTES};
use lifeboat_runtime::memory::{SMALL_BYTES, Spool};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{task::spawn_blocking, time::timeout};

use crate::{
    app::{App, Settings},
    memory::RequestMemory,
    problem::{Problem, Reply},
};

/// In one body. A value of two bytes takes forty times that in memory.
const JSON_VALUES: usize = 500_000;

/// As a request: any content type is taken, so that a bare `curl -d` works, and no body at all is `{}`.
pub struct Json<T>(pub T);

pub struct Path<T>(pub T);

/// A field that is a `Vec` takes a key that is given more than once.
pub struct Query<T>(pub T);

/// A body that has not been read yet.
pub struct Body {
    declared_bytes: Option<u64>,
    body: axum::body::Body,
}

impl<S: Sync> FromRequest<S> for Body {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Reply<Self> {
        let declared_bytes = request.headers().get(header::CONTENT_LENGTH).and_then(|n| n.to_str().ok()?.parse().ok());
        Ok(Self { declared_bytes, body: request.into_body() })
    }
}

impl Body {
    /// Fails as soon as the body is known to be longer than `max_bytes`.
    pub fn limited(self, max_bytes: u64) -> Result<impl Stream<Item = Result<Bytes>> + Send + Unpin> {
        let too_large = move || Code::TooLarge.because(format!("the body is larger than {max_bytes} bytes"));
        if self.declared_bytes.is_some_and(|declared| declared > max_bytes) {
            return Err(too_large());
        }
        let mut seen = 0;
        Ok(self.body.into_data_stream().map(move |chunk| {
            let chunk = chunk.map_err(|error| Code::InvalidRequest.because(format!("the body broke off: {error}")))?;
            seen += chunk.len() as u64;
            if seen > max_bytes { Err(too_large()) } else { Ok(chunk) }
        }))
    }
}

/// The body is received on disk, and waits there for its turn in memory.
impl<T: DeserializeOwned + Send + 'static> FromRequest<Arc<App>> for Json<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, app: &Arc<App>) -> Reply<Self> {
        let memory = request.extensions().get::<RequestMemory>().cloned().unwrap_or_default();
        let body = receive(Body::from_request(request, app).await?, &app.settings).await?;
        if body.size() <= SMALL_BYTES {
            return Ok(Self(parse(&body.into_bytes().map_err(no_room)?)?));
        }
        let reservation = app.core.memory.requests.reserve(body.size()).await;
        // The reservation goes along, since the thread carries on if the client hangs up.
        let read = move || (body.into_bytes().map_err(no_room).and_then(|bytes| parse(&bytes)), reservation);
        let (value, reservation) = spawn_blocking(read).await.map_err(|panic| Code::Internal.because(panic))?;
        memory.hold(reservation);
        Ok(Self(value?))
    }
}

async fn receive(body: Body, settings: &Settings) -> Result<Spool> {
    let mut chunks = body.limited(JSON_BODY_BYTES as u64)?;
    let mut spool = Spool::new(&settings.spool_dir);
    let seconds = settings.silence.as_secs_f64();
    let silent = |_| Code::InvalidRequest.because(format!("the body broke off: nothing came for {seconds} s"));
    while let Some(chunk) = timeout(settings.silence, chunks.try_next()).await.map_err(silent)?? {
        spool.push(&chunk).map_err(no_room)?;
    }
    Ok(spool)
}

fn no_room(error: std::io::Error) -> Error {
    Code::StoreFailed.because(format!("the data directory has no room for the body: {error}"))
}

/// Counts the commas outside strings, of which each value but the first of its list has one.
fn has_too_many_values(json: &[u8]) -> bool {
    if json.len() < JSON_VALUES {
        return false;
    }
    let mut commas = 0;
    let mut in_string = false;
    let mut escaped_at = None;
    for at in memchr::memchr3_iter(b',', b'"', b'\\', json) {
        match json[at] {
            _ if escaped_at == Some(at) => {}
            b'\\' => escaped_at = Some(at + 1),
            b'"' => in_string = !in_string,
            _ => commas += usize::from(!in_string),
        }
    }
    commas >= JSON_VALUES
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    if has_too_many_values(bytes) {
        return Err(Code::TooLarge.because(format!("the body has more than {JSON_VALUES} values")));
    }
    // Windows editors and PowerShell start a file with a byte order mark.
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut reader = serde_json::Deserializer::from_slice(if text.trim_ascii().is_empty() { b"{}" } else { text });
    let malformed =
        |error: &serde_json::Error| Code::MalformedJson.because(format!("the body is not valid JSON: {error}"));
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| match error.inner().is_data() {
        true => Code::InvalidRequest.because(error),
        false => malformed(error.inner()),
    })?;
    reader.end().map_err(|error| malformed(&error))?;
    Ok(value)
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|rejection| Code::InvalidRequest.because(rejection.body_text()))?.0))
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        let query = serde_html_form::Deserializer::from_bytes(parts.uri.query().unwrap_or_default().as_bytes());
        let invalid = |error| Code::InvalidRequest.because(format!("the query is not valid: {error}"));
        Ok(Self(serde_path_to_error::deserialize(query).map_err(invalid)?))
    }
}
