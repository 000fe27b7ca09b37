//! Files and folders as raw bytes, streamed: the server holds one window of a transfer at most.

use lifeboat_protocol::api::Folder;
use lifeboat_protocol::api::Grant;
use std::sync::Arc;

use axum::{
    http::header,
    response::{IntoResponse, NoContent, Response},
};
use lifeboat_core::{actions::Call, target::Target};
use lifeboat_http::{Body, Caller, Json, KeyOrTicket, Path, Query, Reply, Routes, media};
use lifeboat_protocol::{Action, Code, Result, RuntimeId, action::List, limits::UPLOAD_BYTES, message::PipeTarget};
use lifeboat_runtime::Runtime;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use utoipa::IntoParams;

/// What is escaped in a file's name in a header.
const UNSAFE_IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub fn routes() -> Routes {
    Routes::tagged("files")
        .get("/api/runtimes/{id}/files", "Download a file", download_file)
        .answers::<media::Binary>()
        .put("/api/runtimes/{id}/files", "Upload a file", upload_file)
        .about("Makes its parents. The file appears whole or not at all.")
        .get("/api/runtimes/{id}/entries", "List a folder", list_folder)
        .about("Unlike the `list` action, it leaves the runtime's recovery notices for whoever works there.")
        .get("/api/runtimes/{id}/archive", "Download a folder as tar", download_archive)
        .about("Names are relative to the folder.")
        .answers::<media::Tar>()
        .put("/api/runtimes/{id}/archive", "Unpack a tar into a folder", upload_archive)
        .takes::<media::Tar>()
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FileQuery {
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

impl FileQuery {
    fn opened_by(&self, access: &KeyOrTicket, runtime_id: RuntimeId) -> Result<Runtime> {
        if access.is_ticket() && self.user.is_some() {
            return Err(Code::BadTicket.because("user: a ticket reads only as the runtime's user"));
        }
        access.runtime(runtime_id, &Grant::File { runtime_id, path: self.path.clone() })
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

async fn download_file(
    access: KeyOrTicket,
    Path(id): Path<RuntimeId>,
    Query(file): Query<FileQuery>,
) -> Reply<Response> {
    let runtime = file.opened_by(&access, id)?;
    let name = file.name();
    let FileQuery { path, user } = file;
    download(&runtime, PipeTarget::ReadFile { path, user }, "application/octet-stream", &name).await
}

async fn upload_file(
    caller: Caller,
    Path(id): Path<RuntimeId>,
    Query(FileQuery { path, user }): Query<FileQuery>,
    Query(mode): Query<Mode>,
    body: Body,
) -> Reply<NoContent> {
    upload(&caller, id, PipeTarget::WriteFile { path, user, mode: mode.bits()? }, body).await
}

async fn list_folder(
    caller: Caller,
    Path(id): Path<RuntimeId>,
    Query(FileQuery { path, user }): Query<FileQuery>,
) -> Reply<Json<Folder>> {
    let action = Action::List(List { path: Some(path.clone()), user, ..List::default() });
    let call = Call { target: Target::runtime(caller.runtime(id)?), action, request_key: None, unseen: true };
    let listed = Arc::unwrap_or_clone(caller.core().actions.perform(call).await?);
    if let Some(error) = listed.error {
        return Err(error.code.because(error.message).into());
    }
    let path = listed.path.unwrap_or(path);
    let items = listed.entries.unwrap_or_default();
    Ok(Json(Folder { path, items, truncated: listed.truncated }))
}

async fn download_archive(
    access: KeyOrTicket,
    Path(id): Path<RuntimeId>,
    Query(file): Query<FileQuery>,
) -> Reply<Response> {
    let runtime = file.opened_by(&access, id)?;
    let name = file.name() + ".tar";
    let FileQuery { path, user } = file;
    download(&runtime, PipeTarget::ReadArchive { path, user }, "application/x-tar", &name).await
}

async fn upload_archive(
    caller: Caller,
    Path(id): Path<RuntimeId>,
    Query(FileQuery { path, user }): Query<FileQuery>,
    body: Body,
) -> Reply<NoContent> {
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
    let mode = pipe.mode.map(|mode| [("lifeboat-mode", format!("{:o}", mode & 0o777))]);
    Ok((headers, size, mode, axum::body::Body::from_stream(pipe.reader)).into_response())
}

async fn upload(caller: &Caller, id: RuntimeId, target: PipeTarget, body: Body) -> Reply<NoContent> {
    let runtime = caller.runtime(id)?;
    let body = body.limited(UPLOAD_BYTES)?;
    runtime.open_pipe(None, target).await?.upload(body).await?;
    Ok(NoContent)
}
