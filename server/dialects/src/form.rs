//! A `multipart/form-data` body, read one field at a time, so that a file of any size passes in flat memory.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use axum::{
    extract::{FromRequest, Request},
    http::header,
};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use lifeboat_http::{Body, Input, Problem, Reply, media::Binary};
use lifeboat_protocol::{
    Code, Error, Result,
    limits::{PATH_BYTES, UPLOAD_BYTES},
};
use utoipa::ToSchema;

/// The parser keeps whatever it cannot place, so a body with no boundary in it must be cut short.
const UNPLACED_BYTES: usize = 16 << 20;

pub struct Form {
    parts: multer::Multipart<'static>,
    unplaced: Arc<AtomicUsize>,
}

/// Its route names the fields, with `takes`.
impl Input for Form {}

#[derive(ToSchema)]
#[expect(dead_code, reason = "only describes a form")]
pub struct OneFile {
    #[schema(inline)]
    file: Binary,
}

/// It must be read or dropped before the next one is asked for.
pub struct Field {
    pub part: multer::Field<'static>,
    unplaced: Arc<AtomicUsize>,
}

fn malformed(error: multer::Error) -> Error {
    let own = match &error {
        multer::Error::StreamReadFailed(cause) => cause.downcast_ref::<Error>().cloned(),
        _ => None,
    };
    own.unwrap_or_else(|| Code::InvalidRequest.because(format!("the body is not a multipart form: {error}")))
}

impl<S: Sync> FromRequest<S> for Form {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Reply<Self> {
        let media_type = request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let boundary = multer::parse_boundary(media_type.unwrap_or_default()).map_err(malformed)?;
        let unplaced = Arc::<AtomicUsize>::default();
        let counter = unplaced.clone();
        let body = Body::from_request(request, state).await?.limited(UPLOAD_BYTES)?.map(move |chunk| {
            let chunk = chunk?;
            if counter.fetch_add(chunk.len(), Ordering::Relaxed) > UNPLACED_BYTES {
                return Err(Code::TooLarge.because(format!("the form has {UNPLACED_BYTES} bytes that nothing reads")));
            }
            Ok(chunk)
        });
        Ok(Self { parts: multer::Multipart::new(body, boundary), unplaced })
    }
}

impl Form {
    pub async fn next(&mut self) -> Result<Option<Field>> {
        let part = self.parts.next_field().await.map_err(malformed)?;
        Ok(part.map(|part| Field { part, unplaced: self.unplaced.clone() }))
    }

    /// Passes over the fields before it.
    pub async fn field(&mut self, name: &str) -> Result<Field> {
        while let Some(field) = self.next().await? {
            if field.part.name() == Some(name) {
                return Ok(field);
            }
        }
        Err(Self::missing(name))
    }

    pub fn missing(name: &str) -> Error {
        Code::InvalidRequest.because(format!("the form has no field `{name}`"))
    }
}

impl Field {
    pub fn into_stream(self) -> impl Stream<Item = Result<Bytes>> + Send + Unpin {
        let Self { part, unplaced } = self;
        part.map_err(malformed).inspect(move |_| unplaced.store(0, Ordering::Relaxed))
    }

    /// For a short value, such as a path or a name.
    pub async fn text(self) -> Result<String> {
        let name = self.part.name().unwrap_or_default().to_owned();
        let mut chunks = self.into_stream();
        let mut bytes = Vec::new();
        while let Some(chunk) = chunks.try_next().await? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > PATH_BYTES {
                return Err(Code::InvalidRequest.because(format!("{name}: is longer than {PATH_BYTES} bytes")));
            }
        }
        String::from_utf8(bytes).map_err(|_| Code::InvalidRequest.because(format!("{name}: is not UTF-8")))
    }
}
