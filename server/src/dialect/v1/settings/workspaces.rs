//! The folders that a front-end offers to work in. They are only a list: nothing here touches a sandbox.

use lifeboat_protocol::{Code, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Owner, Saved};
use crate::http::{Json, Query, Reply};

#[derive(Serialize, Deserialize)]
pub struct Folder {
    id: String,
    name: String,
    path: String,
    #[serde(rename = "parentPath", alias = "parent_path", skip_serializing_if = "Option::is_none")]
    parent_path: Option<String>,
}

#[derive(Deserialize)]
pub struct Additions {
    workspaces: Option<Vec<Folder>>,
    parents: Option<Vec<Folder>>,
}

#[derive(Deserialize)]
pub struct Removal {
    path: String,
}

fn render(saved: &Saved) -> Json<Value> {
    Json(json!({"workspaces": saved.workspaces, "workspaceParents": saved.workspace_parents}))
}

pub async fn list(owner: Owner) -> Reply<Json<Value>> {
    Ok(render(&owner.read().await?))
}

/// A path that is already listed keeps its first entry.
pub async fn add(owner: Owner, Json(Additions { workspaces, parents }): Json<Additions>) -> Reply<Json<Value>> {
    if workspaces.is_none() && parents.is_none() {
        return Err(Code::InvalidRequest.because("give `workspaces` or `parents`").into());
    }
    let add = |saved: &mut Saved| {
        for (list, new) in [(&mut saved.workspaces, workspaces), (&mut saved.workspace_parents, parents)] {
            let mut seen = std::collections::HashSet::new();
            list.extend(new.into_iter().flatten());
            list.retain(|folder| seen.insert(folder.path.clone()));
        }
        Ok(render(saved))
    };
    Ok(owner.change(add).await?)
}

pub async fn remove(owner: Owner, Query(Removal { path }): Query<Removal>) -> Reply<Json<Value>> {
    Ok(owner.change(|saved| take_out(&mut saved.workspaces, &path)).await?)
}

pub async fn remove_parent(owner: Owner, Query(Removal { path }): Query<Removal>) -> Reply<Json<Value>> {
    Ok(owner.change(|saved| take_out(&mut saved.workspace_parents, &path)).await?)
}

fn take_out(list: &mut Vec<Folder>, path: &str) -> Result<Json<Value>> {
    let place = list.iter().position(|folder| folder.path == path);
    list.remove(place.ok_or_else(|| Code::NotFound.because(format!("{path} is not in the list")))?);
    Ok(Json(json!({"deleted": true})))
}
