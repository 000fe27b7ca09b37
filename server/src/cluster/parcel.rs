//! A request, kept so that it can be sent again, and the rule for when that is safe.

use std::sync::Arc;

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    http::{HeaderName, HeaderValue, Method, request::Parts},
};
use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream};
use lifeboat_protocol::{Code, Result};
use parking_lot::Mutex;

use crate::preview::Visit;

/// A larger body is streamed, and so sent once. Bodies are kept before any key is checked, so this stays small.
pub const KEPT_BYTES: usize = 1 << 20;
pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

pub struct Parcel {
    pub head: Parts,
    content: Content,
}

enum Content {
    Kept(Bytes),
    /// Taken when it is first read, so a connection that could not be made costs nothing.
    Streamed(Arc<Mutex<Option<Body>>>),
}

/// The segments of a path, less the prefix that names a runtime.
fn segments(path: &str) -> Vec<&str> {
    path.split('/').skip(if path.starts_with("/r/") { 3 } else { 1 }).collect()
}

/// Its path, its headers and its answer mean whatever the app makes of them.
fn is_for_a_preview(head: &Parts) -> bool {
    head.extensions.get::<Visit>().is_some()
}

/// The header, if any, that makes a repeat get the first call's answer, and do nothing.
fn key_header(head: &Parts) -> Option<HeaderName> {
    match segments(head.uri.path())[..] {
        _ if head.method != Method::POST || is_for_a_preview(head) => None,
        ["api", "actions" | "runtimes" | "conversations"]
        | ["api", "runtimes" | "conversations", _, "actions"]
        | ["api", "runtimes", _, "checkpoints"]
        | ["api", "conversations", _, "events"]
        | ["mcp"]
        | ["api", .., "bash", "start_bash_command" | "execute_bash_command"] => Some(IDEMPOTENCY_KEY),
        ["run_in_session" | "execute"] => Some(HeaderName::from_static("x-request-id")),
        _ => None,
    }
}

impl Parcel {
    pub async fn pack(request: Request) -> Result<Self> {
        let (head, body) = request.into_parts();
        // An app may answer a body piece by piece, before its end.
        let open_ended = is_for_a_preview(&head) && body.size_hint().exact().is_none();
        let mut parcel = Self { head, content: if open_ended { streamed(body) } else { keep(body).await? } };
        if matches!(parcel.content, Content::Kept(_))
            && let Some(name) = key_header(&parcel.head)
            && let Ok(key) = HeaderValue::try_from(uuid::Uuid::new_v4().to_string())
        {
            parcel.head.headers.entry(name).or_insert(key);
        }
        Ok(parcel)
    }

    pub fn request(&self) -> Request {
        let body = match &self.content {
            Content::Kept(bytes) => Body::from(bytes.clone()),
            Content::Streamed(body) => {
                let body = body.clone();
                let taken = async move { body.lock().take().map(Body::into_data_stream) };
                let taken = stream::once(taken).map(|body| body.ok_or_else(|| axum::Error::new("it was already sent")));
                Body::from_stream(taken.try_flatten())
            }
        };
        Request::from_parts(self.head.clone(), body)
    }

    /// All of the body is still here.
    pub fn is_whole(&self) -> bool {
        match &self.content {
            Content::Kept(_) => true,
            Content::Streamed(body) => body.lock().is_some(),
        }
    }

    /// It may be sent again even if a server has acted on it.
    pub fn is_repeatable(&self) -> bool {
        let has_key = || key_header(&self.head).is_some_and(|name| self.head.headers.contains_key(name));
        self.is_whole() && (self.head.method.is_safe() || has_key())
    }

    pub fn is_for_a_preview(&self) -> bool {
        is_for_a_preview(&self.head)
    }

    pub fn is_for_a_log(&self) -> bool {
        matches!(segments(self.head.uri.path())[..], ["api", "conversations", _, "log"])
    }
}

fn streamed(body: Body) -> Content {
    Content::Streamed(Arc::new(Mutex::new(Some(body))))
}

async fn keep(body: Body) -> Result<Content> {
    if body.size_hint().lower() > KEPT_BYTES as u64 {
        return Ok(streamed(body));
    }
    let (mut rest, mut start) = (body.into_data_stream(), BytesMut::new());
    let broke_off = |error| Code::InvalidRequest.because(format!("the body broke off: {error}"));
    while let Some(chunk) = rest.try_next().await.map_err(broke_off)? {
        start.extend_from_slice(&chunk);
        if start.len() > KEPT_BYTES {
            return Ok(streamed(Body::from_stream(stream::iter([Ok(start.freeze())]).chain(rest))));
        }
    }
    Ok(Content::Kept(start.freeze()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_read_or_a_request_with_a_working_key_is_sent_twice() {
        for (method, path, bytes, repeatable) in [
            ("GET", "/api/runtimes", 0, true),
            ("POST", "/api/runtimes", 2, true),
            ("POST", "/r/1/api/actions", KEPT_BYTES, true),
            ("POST", "/api/conversations/1/actions", KEPT_BYTES + 1, false),
            ("POST", "/api/runtimes/1/migrate", 2, false),
            ("POST", "/r/1/run_in_session", 2, true),
            ("POST", "/api/conversations/1/events", 2, true),
            ("POST", "/api/conversations/1/run", 2, false),
            ("DELETE", "/api/runtimes/1", 0, false),
        ] {
            let request = Request::builder().method(method).uri(path).body(Body::from(vec![0; bytes])).unwrap();
            let parcel = Parcel::pack(request).await.unwrap();
            assert_eq!(axum::body::to_bytes(parcel.request().into_body(), usize::MAX).await.unwrap().len(), bytes);
            assert_eq!(parcel.is_repeatable(), repeatable, "{method} {path}");
        }
    }
}
