//! Files and folders in and out, and their names.

use std::path::Path;

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use lifeboat_protocol::{Action, Code, Result, action::List, observation::EntryKind};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    dialect::{
        Form,
        steps::{Steps, succeeded},
        zips::{self, Spool},
    },
    http::{Caller, Json, Query, Reply},
};

#[derive(Deserialize)]
pub struct Upload {
    destination: String,
    #[serde(default)]
    recursive: String,
}

#[derive(Deserialize)]
pub struct Folder {
    path: Option<String>,
}

fn require_absolute(name: &str, path: &str) -> Result<()> {
    match path.starts_with('/') {
        true => Ok(()),
        false => Err(Code::InvalidArgument.because(format!("{name}: `{path}` is not an absolute path"))),
    }
}

pub async fn upload(caller: Caller, Query(upload): Query<Upload>, mut form: Form) -> Reply<Json<Value>> {
    let Upload { destination, recursive } = upload;
    require_absolute("destination", &destination)?;
    let recursive = recursive.eq_ignore_ascii_case("true");
    let (runtime, file) = (caller.addressed_runtime().await?, form.field("file").await?);
    let name = file.part.file_name().and_then(|name| Path::new(name).file_name()?.to_str()).map(str::to_owned);
    let name = name.ok_or_else(|| Code::InvalidRequest.because("file: has no file name"))?;
    let contents = Spool::fill(&caller.app, file.into_stream()).await?;
    match recursive || name.ends_with(".zip") {
        true => contents.unzip(&runtime, destination.clone()).await?,
        false => contents.save(&runtime, format!("{destination}/{name}")).await?,
    }
    Ok(Json(json!({"filename": name, "destination": destination, "recursive": recursive})))
}

pub async fn download(caller: Caller, Query(Folder { path }): Query<Folder>) -> Reply<Response> {
    let path = path.unwrap_or_default();
    require_absolute("path", &path)?;
    let zip = zips::download(&caller.addressed_runtime().await?, &path).await?;
    Ok(([(header::CONTENT_TYPE, "application/zip")], Body::from_stream(zip)).into_response())
}

/// Folders first.
pub async fn list(caller: Caller, Json(Folder { path }): Json<Folder>) -> Reply<Json<Vec<String>>> {
    let steps = Steps::new(caller.app.clone(), caller.addressed_runtime().await?, None);
    let list = List { path: path.filter(|path| !path.is_empty()), ..List::default() };
    let listed = steps.unseen("list", Action::List(list)).await?;
    match succeeded(&listed) {
        Err(error) if !matches!(error.code, Code::FileNotFound | Code::NotADirectory) => return Err(error.into()),
        _ => {}
    }
    let mut entries: Vec<_> =
        listed.entries.iter().flatten().map(|it| (it.kind != EntryKind::Directory, &it.path)).collect();
    entries.sort_by_cached_key(|(is_file, name)| (*is_file, name.to_lowercase()));
    Ok(Json(entries.into_iter().map(|(is_file, name)| format!("{name}{}", if is_file { "" } else { "/" })).collect()))
}
