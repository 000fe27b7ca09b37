//! Files and folders as raw bytes, streamed: the server holds one window of a transfer at most.

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use lifeboat_protocol::{Code, Result, RuntimeId, limits::UPLOAD_BYTES, message::PipeTarget};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use crate::http::{Body, Caller, Path, Query, Reply};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Place {
    /// A relative one starts at the working directory.
    path: String,
    /// Whose permissions apply, and who owns what is written; the runtime's user if absent.
    user: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Mode {
    /// Octal, such as `755`. If absent, a file that is replaced keeps its mode.
    mode: Option<String>,
}

#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "only describes a body")]
pub struct Binary(Vec<u8>);

impl Mode {
    fn bits(&self) -> Result<Option<u32>> {
        let parse = |text: &str| {
            let bits = u32::from_str_radix(text.trim_start_matches("0o"), 8).ok().filter(|bits| *bits <= 0o7777);
            bits.ok_or_else(|| Code::InvalidRequest.because(format!("mode: `{text}` is not an octal mode such as 644")))
        };
        self.mode.as_deref().map(parse).transpose()
    }
}

/// Download a file
#[utoipa::path(get, path = "/api/runtimes/{id}/files", tag = "files", params(("id" = RuntimeId, Path), Place),
    responses((status = OK, body = Binary, content_type = "application/octet-stream")))]
pub async fn download_file(caller: Caller, Path(id): Path<RuntimeId>, Query(place): Query<Place>) -> Reply<Response> {
    let Place { path, user } = place;
    download(&caller, id, PipeTarget::ReadFile { path, user }, "application/octet-stream").await
}

/// Upload a file
///
/// Makes its parents. The file appears whole or not at all.
#[utoipa::path(put, path = "/api/runtimes/{id}/files", tag = "files", params(("id" = RuntimeId, Path), Place, Mode),
    request_body(content = Binary, content_type = "application/octet-stream"), responses((status = NO_CONTENT)))]
pub async fn upload_file(
    caller: Caller,
    Path(id): Path<RuntimeId>,
    Query(Place { path, user }): Query<Place>,
    Query(mode): Query<Mode>,
    body: Body,
) -> Reply<StatusCode> {
    upload(&caller, id, PipeTarget::WriteFile { path, user, mode: mode.bits()? }, body).await
}

/// Download a folder as tar
///
/// Names are relative to the folder.
#[utoipa::path(get, path = "/api/runtimes/{id}/archive", tag = "files", params(("id" = RuntimeId, Path), Place),
    responses((status = OK, body = Binary, content_type = "application/x-tar")))]
pub async fn download_archive(
    caller: Caller,
    Path(id): Path<RuntimeId>,
    Query(place): Query<Place>,
) -> Reply<Response> {
    let Place { path, user } = place;
    download(&caller, id, PipeTarget::ReadArchive { path, user }, "application/x-tar").await
}

/// Unpack a tar into a folder
#[utoipa::path(put, path = "/api/runtimes/{id}/archive", tag = "files", params(("id" = RuntimeId, Path), Place),
    request_body(content = Binary, content_type = "application/x-tar"), responses((status = NO_CONTENT)))]
pub async fn upload_archive(
    caller: Caller,
    Path(id): Path<RuntimeId>,
    Query(Place { path, user }): Query<Place>,
    body: Body,
) -> Reply<StatusCode> {
    upload(&caller, id, PipeTarget::WriteArchive { path, user }, body).await
}

/// A failure midway breaks the connection, so a short download never passes for a whole one.
async fn download(caller: &Caller, id: RuntimeId, target: PipeTarget, media_type: &'static str) -> Reply<Response> {
    let pipe = caller.runtime(id)?.open_pipe(None, target).await?;
    let headers = [(header::CONTENT_TYPE, media_type), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, axum::body::Body::from_stream(pipe.reader)).into_response())
}

async fn upload(caller: &Caller, id: RuntimeId, target: PipeTarget, body: Body) -> Reply<StatusCode> {
    let (runtime, body) = (caller.runtime(id)?, body.limited(UPLOAD_BYTES)?);
    runtime.open_pipe(None, target).await?.upload(body).await?;
    Ok(StatusCode::NO_CONTENT)
}
