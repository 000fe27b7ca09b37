//! A request, kept so that it can be sent again, and the rule for when that is safe.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    http::{HeaderName, HeaderValue, request::Parts},
};
use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream};
use lifeboat_http::{Repeat, RouteTable, site::PreviewRequest};
use lifeboat_protocol::{Code, Result};
use parking_lot::Mutex;
use tokio::time::timeout;

/// A larger body is streamed, and so sent once. Bodies are kept before any key is checked, so this stays small.
pub const KEPT_BYTES: usize = 1 << 20;
pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

pub struct BufferedRequest {
    pub head: Parts,
    pub repeat: Repeat,
    content: Content,
}

enum Content {
    Kept(Bytes),
    /// Taken when it is first read, so a connection that could not be made costs nothing.
    Streamed(Arc<Mutex<Option<Body>>>),
}

/// Its path, its headers and its answer mean whatever the app makes of them.
fn is_for_a_preview(head: &Parts) -> bool {
    head.extensions.get::<PreviewRequest>().is_some()
}

impl BufferedRequest {
    /// Gives a key to a request that has none, if its route takes one.
    pub async fn read(request: Request, routes: &RouteTable, silence: Duration) -> Result<Self> {
        let (mut head, body) = request.into_parts();
        let repeat = match is_for_a_preview(&head) {
            true => Repeat::usual_for(&head.method),
            false => routes.repeat(&head.method, head.uri.path()),
        };
        // An app may answer a body piece by piece, before its end.
        let open_ended = is_for_a_preview(&head) && body.size_hint().exact().is_none();
        let content = if open_ended { streamed(body) } else { keep(body, silence).await? };
        if let (Content::Kept(_), Repeat::ByHeader(name)) = (&content, repeat)
            && let Ok(name) = HeaderName::try_from(name)
            && let Ok(key) = HeaderValue::try_from(uuid::Uuid::new_v4().to_string())
        {
            head.headers.entry(name).or_insert(key);
        }
        Ok(Self { head, repeat, content })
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
        self.is_whole()
            && match self.repeat {
                Repeat::Never => false,
                Repeat::Freely | Repeat::FromLastEvent => true,
                Repeat::ByHeader(name) => self.head.headers.contains_key(name),
            }
    }

    pub fn is_for_a_preview(&self) -> bool {
        is_for_a_preview(&self.head)
    }
}

fn streamed(body: Body) -> Content {
    Content::Streamed(Arc::new(Mutex::new(Some(body))))
}

/// A body that pauses is streamed too, since only its route knows how long that may last.
async fn keep(body: Body, silence: Duration) -> Result<Content> {
    if body.size_hint().lower() > KEPT_BYTES as u64 {
        return Ok(streamed(body));
    }
    let mut rest = body.into_data_stream();
    let mut start = BytesMut::new();
    let broke_off = |error| Code::InvalidRequest.because(format!("the body broke off: {error}"));
    while start.len() <= KEPT_BYTES
        && let Ok(chunk) = timeout(silence / 2, rest.try_next()).await
    {
        match chunk.map_err(broke_off)? {
            Some(chunk) => start.extend_from_slice(&chunk),
            None => return Ok(Content::Kept(start.freeze())),
        }
    }
    Ok(streamed(Body::from_stream(stream::iter([Ok(start.freeze())]).chain(rest))))
}

#[cfg(test)]
mod tests {
    use lifeboat_http::Routes;

    use super::*;

    #[tokio::test]
    async fn only_a_read_or_a_request_with_a_working_key_is_sent_twice() {
        let routes = Routes::tagged("test")
            .get("/read", "", async || {})
            .post("/keyed/{id}", "", async || {})
            .repeats(Repeat::ByHeader("X-Key"))
            .delete("/keyed/{id}", "", async || {})
            .post("/plain", "", async || {})
            .table();
        for (method, path, bytes, repeatable) in [
            ("GET", "/read", 0, true),
            ("POST", "/keyed/1", 2, true),
            ("POST", "/r/1/keyed/1", KEPT_BYTES, true),
            ("POST", "/keyed/1", KEPT_BYTES + 1, false),
            ("DELETE", "/keyed/1", 0, false),
            ("POST", "/plain", 2, false),
            ("POST", "/r/1/unknown", 2, false),
        ] {
            let request = Request::builder().method(method).uri(path).body(Body::from(vec![0; bytes])).unwrap();
            let buffered = BufferedRequest::read(request, &routes, Duration::MAX).await.unwrap();
            assert_eq!(axum::body::to_bytes(buffered.request().into_body(), usize::MAX).await.unwrap().len(), bytes);
            assert_eq!(buffered.is_repeatable(), repeatable, "{method} {path}");
        }
    }
}
