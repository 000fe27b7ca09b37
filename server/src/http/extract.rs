//! Bodies, paths and queries, refused with a problem that names the cause.

use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    http::{header, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::{Bytes, BytesMut};
use futures::{Stream, StreamExt, TryStreamExt};
use lifeboat_protocol::{Code, Result, limits::JSON_BODY_BYTES};
use serde::{Serialize, de::DeserializeOwned};

use super::{Problem, Reply};

/// As a request: any content type is taken, so that a bare `curl -d` works, and no body at all is `{}`.
pub struct Json<T>(pub T);

pub struct Path<T>(pub T);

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

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Json<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Reply<Self> {
        let bytes: BytesMut =
            Body::from_request(request, state).await?.limited(JSON_BODY_BYTES as u64)?.try_collect().await?;
        Ok(Self(parse(&bytes)?))
    }
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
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
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        Ok(Self(query.map_err(|rejection| Code::InvalidRequest.because(rejection.body_text()))?.0))
    }
}
