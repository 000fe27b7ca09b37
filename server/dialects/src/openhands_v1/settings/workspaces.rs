//! The folders that a front-end offers to work in. They are only a list: nothing here touches a sandbox.

use lifeboat_http::{Json, Query, Reply};
use lifeboat_protocol::{Code, Result};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Deleted, Owner, Saved};

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = v1::SavedFolder)]
pub struct Folder {
    id: String,
    name: String,
    path: String,
    #[serde(rename = "parentPath", alias = "parent_path", skip_serializing_if = "Option::is_none")]
    parent_path: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = v1::NewSavedFolders)]
pub struct Additions {
    workspaces: Option<Vec<Folder>>,
    parents: Option<Vec<Folder>>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Removal {
    path: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = v1::SavedFolders)]
pub struct Folders {
    workspaces: Vec<Folder>,
    workspace_parents: Vec<Folder>,
}

fn render(saved: &Saved) -> Json<Folders> {
    Json(Folders { workspaces: saved.workspaces.clone(), workspace_parents: saved.workspace_parents.clone() })
}

pub async fn list(owner: Owner) -> Reply<Json<Folders>> {
    Ok(render(&owner.read().await?))
}

/// A path that is already listed keeps its first entry.
pub async fn add(owner: Owner, Json(Additions { workspaces, parents }): Json<Additions>) -> Reply<Json<Folders>> {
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

pub async fn remove(owner: Owner, Query(Removal { path }): Query<Removal>) -> Reply<Json<Deleted>> {
    Ok(owner.change(|saved| take_out(&mut saved.workspaces, &path)).await?)
}

pub async fn remove_parent(owner: Owner, Query(Removal { path }): Query<Removal>) -> Reply<Json<Deleted>> {
    Ok(owner.change(|saved| take_out(&mut saved.workspace_parents, &path)).await?)
}

fn take_out(list: &mut Vec<Folder>, path: &str) -> Result<Json<Deleted>> {
    let place = list.iter().position(|folder| folder.path == path);
    list.remove(place.ok_or_else(|| Code::NotFound.because(format!("{path} is not in the list")))?);
    Ok(Json(Deleted { deleted: true }))
}
