//! Files and folders as raw bytes, streamed: the server holds one window of a transfer at most.

use std::sync::Arc;

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use lifeboat_protocol::{
    Action, Code, Result, RuntimeId, action::List, limits::UPLOAD_BYTES, message::PipeTarget, observation::Entry,
};
use lifeboat_runtime::Runtime;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    actions::{self, Call, Target},
    http::{Body, Caller, Json, Pass, Path, Query, Reply, TicketQuery},
    tickets::Grant,
};

/// What is escaped in a file's name in a header.
const UNSAFE_IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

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

impl Place {
    fn opened_by(&self, pass: &Pass, runtime_id: RuntimeId) -> Result<Runtime> {
        if pass.is_ticket() && self.user.is_some() {
            return Err(Code::BadTicket.because("user: a ticket reads only as the runtime's user"));
        }
        pass.runtime(runtime_id, &Grant::File { runtime_id, path: self.path.clone() })
    }

    /// What a browser saves it as.
    fn name(&self) -> String {
        std::path::Path::new(&self.path).file_name().map_or("files".into(), |name| name.to_string_lossy().into_owned())
    }
}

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
#[utoipa::path(get, path = "/api/runtimes/{id}/files", tag = "files",
    params(("id" = RuntimeId, Path), Place, TicketQuery),
    responses((status = OK, body = Binary, content_type = "application/octet-stream")))]
pub async fn download_file(pass: Pass, Path(id): Path<RuntimeId>, Query(place): Query<Place>) -> Reply<Response> {
    let (runtime, name, Place { path, user }) = (place.opened_by(&pass, id)?, place.name(), place);
    download(&runtime, PipeTarget::ReadFile { path, user }, "application/octet-stream", &name).await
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

#[derive(Serialize, ToSchema)]
pub struct Folder {
    /// Absolute.
    path: String,
    items: Vec<Entry>,
    /// There are more than the first 2,000.
    truncated: bool,
}

/// List a folder
///
/// Unlike the `list` action, it leaves the runtime's recovery notices for whoever works there.
#[utoipa::path(get, path = "/api/runtimes/{id}/entries", tag = "files", params(("id" = RuntimeId, Path), Place),
    responses((status = OK, body = Folder)))]
pub async fn list_folder(
    caller: Caller,
    Path(id): Path<RuntimeId>,
    Query(Place { path, user }): Query<Place>,
) -> Reply<Json<Folder>> {
    let action = Action::List(List { path: Some(path.clone()), user, ..List::default() });
    let call = Call { target: Target::runtime(caller.runtime(id)?), action, origin: None, unseen: true };
    let listed = Arc::unwrap_or_clone(actions::perform(&caller.app, call).await?);
    if let Some(error) = listed.error {
        return Err(error.code.because(error.message).into());
    }
    let (path, items) = (listed.path.unwrap_or(path), listed.entries.unwrap_or_default());
    Ok(Json(Folder { path, items, truncated: listed.truncated }))
}

/// Download a folder as tar
///
/// Names are relative to the folder.
#[utoipa::path(get, path = "/api/runtimes/{id}/archive", tag = "files",
    params(("id" = RuntimeId, Path), Place, TicketQuery),
    responses((status = OK, body = Binary, content_type = "application/x-tar")))]
pub async fn download_archive(pass: Pass, Path(id): Path<RuntimeId>, Query(place): Query<Place>) -> Reply<Response> {
    let (runtime, name, Place { path, user }) = (place.opened_by(&pass, id)?, place.name() + ".tar", place);
    download(&runtime, PipeTarget::ReadArchive { path, user }, "application/x-tar", &name).await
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
async fn download(runtime: &Runtime, target: PipeTarget, media_type: &str, name: &str) -> Reply<Response> {
    let pipe = runtime.open_pipe(None, target).await?;
    let attachment = format!("attachment; filename*=UTF-8''{}", utf8_percent_encode(name, UNSAFE_IN_A_NAME));
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_DISPOSITION, attachment.as_str()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    // Not `Content-Length`, with which a failure after the last byte could not break the download.
    let size = pipe.size.map(|bytes| [("lifeboat-size", bytes.to_string())]);
    Ok((headers, size, axum::body::Body::from_stream(pipe.reader)).into_response())
}

async fn upload(caller: &Caller, id: RuntimeId, target: PipeTarget, body: Body) -> Reply<StatusCode> {
    let (runtime, body) = (caller.runtime(id)?, body.limited(UPLOAD_BYTES)?);
    runtime.open_pipe(None, target).await?.upload(body).await?;
    Ok(StatusCode::NO_CONTENT)
}
