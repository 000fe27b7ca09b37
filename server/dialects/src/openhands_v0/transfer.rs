//! Files and folders in and out, and their names.

use std::path::Path;

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use lifeboat_core::{files, steps::Steps};
use lifeboat_http::{Caller, Json, Query, Reply};
use lifeboat_protocol::{Code, action::List, observation::EntryKind};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    form::Form,
    parameters::{absolute, flag},
    zips::{self, Spool},
};

#[derive(Deserialize, IntoParams)]
pub struct Upload {
    /// A folder.
    destination: String,
    /// The file is a zip to unpack.
    #[serde(default, deserialize_with = "flag")]
    recursive: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v0::Uploaded)]
pub struct Uploaded {
    filename: String,
    destination: String,
    recursive: bool,
}

#[derive(Deserialize, IntoParams, ToSchema)]
#[schema(as = v0::Folder)]
pub struct Folder {
    path: Option<String>,
}

pub async fn upload(caller: Caller, Query(upload): Query<Upload>, mut form: Form) -> Reply<Json<Uploaded>> {
    let Upload { destination, recursive } = upload;
    absolute("destination", &destination)?;
    let runtime = caller.addressed_runtime().await?;
    let file = form.field("file").await?;
    let filename = file.part.file_name().and_then(|name| Path::new(name).file_name()?.to_str()).map(str::to_owned);
    let filename = filename.ok_or_else(|| Code::InvalidRequest.because("file: has no file name"))?;
    let contents = Spool::fill(&caller.app, file.into_stream()).await?;
    match recursive || filename.ends_with(".zip") {
        true => contents.unzip(&runtime, destination.clone()).await?,
        false => contents.save(&runtime, format!("{destination}/{filename}"), None).await?,
    }
    Ok(Json(Uploaded { filename, destination, recursive }))
}

pub async fn download(caller: Caller, Query(Folder { path }): Query<Folder>) -> Reply<Response> {
    let path = absolute("path", path.as_deref().unwrap_or_default())?;
    let zip = zips::download(&caller.addressed_runtime().await?, path).await?;
    Ok(([(header::CONTENT_TYPE, "application/zip")], Body::from_stream(zip)).into_response())
}

/// Folders first.
pub async fn list(caller: Caller, Json(Folder { path }): Json<Folder>) -> Reply<Json<Vec<String>>> {
    let steps = Steps::new(caller.core().clone(), caller.addressed_runtime().await?, None);
    let list = List { path: path.filter(|path| !path.is_empty()), ..List::default() };
    let mut entries = match files::list_whole(&steps, list).await {
        Err(error) if matches!(error.code, Code::FileNotFound | Code::NotADirectory) => Vec::new(),
        entries => entries?,
    };
    entries.sort_by_cached_key(|entry| (entry.kind != EntryKind::Directory, entry.path.to_lowercase()));
    let names = entries.into_iter().map(|entry| entry.path + if entry.kind == EntryKind::Directory { "/" } else { "" });
    Ok(Json(names.collect()))
}
