//! Files and folders, by absolute path.

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use futures::TryStreamExt;
use lifeboat_core::{files, steps::succeeded};
use lifeboat_http::{Json, Query, Reply, Success};
use lifeboat_protocol::{
    Action, Code, Result,
    action::{List, Mkdir},
    message::PipeTarget,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::target::Workspace;
use crate::{
    form::Form,
    openhands_v1::answers::success,
    parameters::{absolute, flag, page_size},
};

const PAGE_FOLDERS: usize = 100;
const FAVOURITES: usize = 50;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Deserialize, IntoParams)]
pub struct AbsolutePath {
    path: String,
}

impl AbsolutePath {
    fn checked(&self) -> Result<String> {
        absolute("path", &self.path).map(str::to_owned)
    }
}

#[derive(Deserialize, IntoParams)]
pub struct Browse {
    #[serde(default, deserialize_with = "flag")]
    include_hidden: bool,
    page_id: Option<String>,
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::Uploaded)]
pub struct Uploaded {
    success: bool,
    file_size: usize,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::Home)]
pub struct Home {
    home: String,
    favorites: Vec<Shortcut>,
    locations: Vec<Shortcut>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::Shortcut)]
struct Shortcut {
    label: String,
    path: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::FolderPage)]
pub struct FolderPage {
    items: Vec<Folder>,
    next_page_id: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::Folder)]
struct Folder {
    name: String,
    path: String,
}

pub async fn upload(workspace: Workspace, Query(path): Query<AbsolutePath>, mut form: Form) -> Reply<Json<Uploaded>> {
    let target = PipeTarget::WriteFile { path: path.checked()?, user: None, mode: None };
    let mut file_size = 0;
    let file = form.field("file").await?.into_stream().inspect_ok(|chunk| file_size += chunk.len());
    workspace.steps.runtime.open_pipe(None, target).await?.upload(file).await?;
    Ok(Json(Uploaded { success: true, file_size }))
}

pub async fn download(workspace: Workspace, Query(path): Query<AbsolutePath>) -> Reply<Response> {
    let path = path.checked()?;
    let pipe = workspace.steps.runtime.open_pipe(None, PipeTarget::ReadFile { path: path.clone(), user: None }).await?;
    let mut response = attachment(name_of(&path), "application/octet-stream", Body::from_stream(pipe.reader));
    response.headers_mut().extend(pipe.size.map(|size| (header::CONTENT_LENGTH, size.into())));
    Ok(response)
}

pub fn name_of(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}

pub fn header_safe(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// A browser saves it, and never runs it as a page of ours.
pub fn attachment(name: &str, media_type: &str, body: Body) -> Response {
    let disposition = match header_safe(name) {
        plain if plain == name => format!("attachment; filename=\"{name}\""),
        escaped => format!("attachment; filename*=utf-8''{escaped}"),
    };
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_DISPOSITION, &disposition),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, body).into_response()
}

pub async fn make_folder(workspace: Workspace, Query(path): Query<AbsolutePath>) -> Reply<Json<Success>> {
    let made = workspace.steps.unseen("mkdir", Action::Mkdir(Mkdir { path: path.checked()?, user: None })).await?;
    // The protocol has status 400 for whatever is in the way.
    succeeded(&made).map_err(|error| Code::IoError.because(error))?;
    Ok(success())
}

pub async fn home(workspace: Workspace, Query(browse): Query<Browse>) -> Reply<Json<Home>> {
    let home = workspace.script(r#"printf %s "${HOME:-/}""#, &[]).await?;
    // A user's home need not exist.
    let names = folders(&workspace, &home, &browse).await.unwrap_or_default();
    let favorites = names.into_iter().take(FAVOURITES).map(|label| Shortcut { path: join(&home, &label), label });
    let root = Shortcut { label: "/".into(), path: "/".into() };
    Ok(Json(Home { favorites: favorites.collect(), home, locations: vec![root] }))
}

pub async fn subfolders(
    workspace: Workspace,
    Query(path): Query<AbsolutePath>,
    Query(browse): Query<Browse>,
) -> Reply<Json<FolderPage>> {
    let limit = page_size(browse.limit, PAGE_FOLDERS, PAGE_FOLDERS)?;
    let path = path.checked()?;
    let first = browse.page_id.as_deref().map(sort_key);
    let names = folders(&workspace, &path, &browse).await?;
    let mut rest = names.into_iter().skip_while(|name| Some(sort_key(name)) < first);
    let items = rest.by_ref().take(limit).map(|name| Folder { path: join(&path, &name), name }).collect();
    Ok(Json(FolderPage { items, next_page_id: rest.next() }))
}

async fn folders(workspace: &Workspace, path: &str, browse: &Browse) -> Result<Vec<String>> {
    let list =
        List { path: Some(path.into()), only_folders: true, skip_hidden: !browse.include_hidden, ..List::default() };
    let mut names: Vec<_> = files::list_whole(&workspace.steps, list).await?.into_iter().map(|it| it.path).collect();
    names.sort_by_cached_key(|name| sort_key(name));
    Ok(names)
}

fn sort_key(name: &str) -> (String, String) {
    (name.to_lowercase(), name.to_owned())
}

fn join(folder: &str, name: &str) -> String {
    format!("{}/{name}", folder.trim_end_matches('/'))
}
