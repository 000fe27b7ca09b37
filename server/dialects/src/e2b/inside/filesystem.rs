//! Files by their names.

use std::path::Path;

use jiff::Timestamp;
use lifeboat_core::files;
use lifeboat_http::{Json, Reply};
use lifeboat_protocol::{
    Action, Code, Result,
    action::{List, Mkdir, Move, Remove, Stat},
    observation::{EntryKind, FileFacts},
};
use lifeboat_runtime::engine::normal_path;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{rpc::Empty, visit::Visit};

const FOLDER: &str = "FILE_TYPE_DIRECTORY";

#[derive(Deserialize, ToSchema)]
#[schema(as = e2b::PathRequest)]
pub struct Request {
    #[serde(default)]
    path: String,
    /// For a list; 1 if absent.
    #[serde(default)]
    depth: usize,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = e2b::MoveRequest)]
pub struct MoveRequest {
    source: String,
    destination: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::Entry)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    name: String,
    pub path: String,
    /// `FILE_TYPE_FILE` or `FILE_TYPE_DIRECTORY`. A link has its target's.
    #[serde(rename = "type")]
    kind: &'static str,
    size: u64,
    mode: u32,
    /// As `ls -l` shows them.
    permissions: String,
    owner: String,
    group: String,
    #[schema(value_type = String, format = DateTime)]
    modified_time: Timestamp,
    is_symlink: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    symlink_target: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::OneEntry)]
pub struct OneEntry {
    entry: Entry,
}

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::Entries)]
pub struct Entries {
    entries: Vec<Entry>,
}

pub fn name_of(path: &str) -> String {
    Path::new(path).file_name().map_or(path.into(), |name| name.to_string_lossy().into_owned())
}

impl Entry {
    pub fn new(path: String, facts: FileFacts) -> Self {
        let is_folder = facts.kind == EntryKind::Directory;
        let rights = "rwxrwxrwx"
            .chars()
            .zip((0..9).rev())
            .map(|(letter, bit)| if facts.mode >> bit & 1 == 1 { letter } else { '-' });
        let folder = Path::new(&path).parent().unwrap_or(Path::new("/"));
        let symlink_target = facts.link_target.map(|target| normal_path(&folder.join(target).to_string_lossy()));
        Self {
            name: name_of(&path),
            path,
            kind: if is_folder { FOLDER } else { "FILE_TYPE_FILE" },
            size: facts.size,
            mode: facts.mode & 0o777,
            permissions: [if is_folder { 'd' } else { '-' }].into_iter().chain(rights).collect(),
            owner: facts.owner.unwrap_or(facts.uid.to_string()),
            group: facts.group.unwrap_or(facts.gid.to_string()),
            modified_time: Timestamp::from_second(facts.modified).unwrap_or_default(),
            is_symlink: symlink_target.is_some(),
            symlink_target,
        }
    }

    pub async fn at(visit: &Visit, path: &str) -> Result<Self> {
        let stat = Action::Stat(Stat { path: visit.path(path), user: visit.user_for_files() });
        let found = visit.act(stat).await.map_err(|error| match error.code {
            Code::NotADirectory => Code::FileNotFound.because(error),
            _ => error,
        })?;
        let described = found.path.clone().zip(found.stat.clone());
        described
            .map(|(path, facts)| Self::new(path, facts))
            .ok_or_else(|| Code::IoError.because("the sandbox described nothing"))
    }
}

pub async fn stat(visit: Visit, Json(request): Json<Request>) -> Reply<Json<OneEntry>> {
    Ok(Json(OneEntry { entry: Entry::at(&visit, &request.path).await? }))
}

pub async fn make_folder(visit: Visit, Json(Request { path, .. }): Json<Request>) -> Reply<Json<OneEntry>> {
    match Entry::at(&visit, &path).await {
        Err(error) if error.code == Code::FileNotFound => {}
        Err(error) => return Err(error.into()),
        // The SDK takes `already_exists` to mean that the folder is there.
        Ok(entry) if entry.kind == FOLDER => {
            return Err(Code::AlreadyExists.because(format!("{} is there already", entry.path)).into());
        }
        Ok(entry) => {
            return Err(Code::InvalidArgument.because(format!("{} exists, and is not a folder", entry.path)).into());
        }
    }
    visit.act(Action::Mkdir(Mkdir { path: visit.path(&path), user: visit.user_for_files() })).await?;
    visit.make_safe(&[&path]).await?;
    Ok(Json(OneEntry { entry: Entry::at(&visit, &path).await? }))
}

pub async fn move_to(
    visit: Visit,
    Json(MoveRequest { source, destination }): Json<MoveRequest>,
) -> Reply<Json<OneEntry>> {
    let request =
        Move { path: visit.path(&source), to: visit.path(&destination), overwrite: true, user: visit.user_for_files() };
    visit.act(Action::Move(request)).await?;
    visit.make_safe(&[&source, &destination]).await?;
    Ok(Json(OneEntry { entry: Entry::at(&visit, &destination).await? }))
}

pub async fn list(visit: Visit, Json(Request { path, depth }): Json<Request>) -> Reply<Json<Entries>> {
    let folder = Entry::at(&visit, &path).await?.path;
    let list = List {
        path: Some(folder.clone()),
        depth: Some(depth.max(1)),
        with_facts: true,
        user: visit.user_for_files(),
        ..List::default()
    };
    let entries = files::list_whole(&visit.steps(), list).await?.into_iter().filter_map(|entry| {
        Some(Entry::new(Path::new(&folder).join(entry.path).to_string_lossy().into_owned(), *entry.facts?))
    });
    Ok(Json(Entries { entries: entries.collect() }))
}

pub async fn remove(visit: Visit, Json(Request { path, .. }): Json<Request>) -> Reply<Json<Empty>> {
    // An empty path would stand for the working directory.
    if path.is_empty() {
        return Err(Code::InvalidRequest.because("path: is empty").into());
    }
    match visit
        .act(Action::Remove(Remove { path: visit.path(&path), recursive: true, user: visit.user_for_files() }))
        .await
    {
        Err(error) if error.code != Code::FileNotFound => Err(error.into()),
        _ => Ok(visit.make_safe(&[&path]).await.map(|()| Json(Empty {}))?),
    }
}
