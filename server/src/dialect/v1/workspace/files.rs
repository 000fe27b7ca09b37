//! Files and folders, by absolute path.

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use futures::TryStreamExt;
use lifeboat_protocol::{Action, Result, action::List, message::PipeTarget};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Workspace, absolute, page_size};
use crate::{
    dialect::{Form, v1::success},
    http::{Json, Query, Reply},
};

const PAGE_FOLDERS: usize = 100;
const FAVOURITES: usize = 50;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Unlike the `list` action, it passes over files, so a folder with very many of them still shows all its folders.
const FOLDERS: &str = r#"cd "$1" && for name in * .[!.]* ..?*; do
    if [ -d "./$name" ] && [ ! -L "./$name" ]; then printf '%s\0' "$name"; fi
done"#;

#[derive(Deserialize)]
pub struct Place {
    path: String,
}

#[derive(Deserialize)]
pub struct Browse {
    #[serde(default)]
    include_hidden: Flag,
    page_id: Option<String>,
    limit: Option<usize>,
}

/// Python's clients write `True`.
#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Flag {
    #[serde(alias = "True", alias = "1")]
    True,
    #[default]
    #[serde(alias = "False", alias = "0")]
    False,
}

pub async fn upload(workspace: Workspace, Query(Place { path }): Query<Place>, mut form: Form) -> Reply<Json<Value>> {
    absolute(&path)?;
    let mut file_size = 0;
    let file = form.field("file").await?.into_stream().inspect_ok(|chunk| file_size += chunk.len());
    workspace
        .runtime
        .open_pipe(None, PipeTarget::WriteFile { path, user: None, mode: None })
        .await?
        .upload(file)
        .await?;
    Ok(Json(json!({"success": true, "file_size": file_size})))
}

pub async fn download(workspace: Workspace, Query(Place { path }): Query<Place>) -> Reply<Response> {
    let file = PipeTarget::ReadFile { path: absolute(&path)?.to_owned(), user: None };
    let pipe = workspace.runtime.open_pipe(None, file).await?;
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

pub async fn make_folder(workspace: Workspace, Query(Place { path }): Query<Place>) -> Reply<Json<Value>> {
    workspace.script(r#"mkdir -p "$1""#, &[absolute(&path)?]).await?;
    Ok(success())
}

pub async fn home(workspace: Workspace, Query(browse): Query<Browse>) -> Reply<Json<Value>> {
    let home = workspace.script(r#"printf %s "${HOME:-/}""#, &[]).await?;
    // A user's home need not exist.
    let names = folders(&workspace, &home, &browse).await.unwrap_or_default();
    let favorites: Vec<_> =
        names.iter().take(FAVOURITES).map(|name| json!({"label": name, "path": join(&home, name)})).collect();
    Ok(Json(json!({"home": home, "favorites": favorites, "locations": [{"label": "/", "path": "/"}]})))
}

pub async fn subfolders(
    workspace: Workspace,
    Query(Place { path }): Query<Place>,
    Query(browse): Query<Browse>,
) -> Reply<Json<Value>> {
    let limit = page_size(browse.limit, PAGE_FOLDERS, PAGE_FOLDERS)?;
    require_folder(&workspace, &path).await?;
    let names = folders(&workspace, &path, &browse).await?;
    let first = browse.page_id.as_deref().map(sort_key);
    let mut rest = names.iter().skip_while(|name| Some(sort_key(name)) < first);
    let items: Vec<_> =
        rest.by_ref().take(limit).map(|name| json!({"name": name, "path": join(&path, name)})).collect();
    Ok(Json(json!({"items": items, "next_page_id": rest.next()})))
}

/// Fails with the code that says what else is there.
pub async fn require_folder(workspace: &Workspace, path: &str) -> Result<()> {
    workspace.look(Action::List(List { path: Some(absolute(path)?.to_owned()), ..List::default() })).await.map(drop)
}

async fn folders(workspace: &Workspace, path: &str, browse: &Browse) -> Result<Vec<String>> {
    let found = workspace.script(FOLDERS, &[path]).await?;
    let wanted = |name: &&str| browse.include_hidden == Flag::True || !name.starts_with('.');
    let mut names: Vec<_> = found.split_terminator('\0').filter(wanted).map(str::to_owned).collect();
    names.sort_by_cached_key(|name| sort_key(name));
    Ok(names)
}

fn sort_key(name: &str) -> (String, String) {
    (name.to_lowercase(), name.to_owned())
}

fn join(folder: &str, name: &str) -> String {
    format!("{}/{name}", folder.trim_end_matches('/'))
}
