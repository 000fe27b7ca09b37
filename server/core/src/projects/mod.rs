//! Projects: runtimes that share networks and volumes, and that start, fork and end together.
//!
//! Each service is an ordinary runtime, with its own supervisor and history. The volumes that services share are the
//! kept paths of one more runtime, the *keeper*, so they have one history, and are restored once.

mod news;
pub(crate) mod wiring;

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use lifeboat_protocol::{
    Code, ProjectId, Result,
    api::{ProjectSpec, ProjectStatus},
};
use lifeboat_runtime::{Manager, Runtime};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(crate) use self::news::News;
use crate::documents::{Documents, Kind};

pub(crate) const PROJECTS: Kind<Project> = Kind::named("project");

/// It is stored.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Project {
    pub id: ProjectId,
    pub created_at: Timestamp,
    pub status: ProjectStatus,
    /// A digest of the request that made it.
    pub(crate) fingerprint: Option<Uuid>,
    /// Without the services' own settings, which are their runtimes'. A fork has its parent's services here.
    pub spec: ProjectSpec,
}

impl Project {
    pub fn main(&self) -> &str {
        self.spec.main.as_ref().or(self.spec.services.keys().next()).map_or("", String::as_str)
    }
}

pub struct Projects {
    documents: Documents,
    manager: Arc<Manager>,
    known: Mutex<BTreeMap<ProjectId, Project>>,
}

pub fn service_of(runtime: &Runtime) -> Option<String> {
    runtime.record().membership.as_ref()?.service.clone()
}

impl Projects {
    pub(crate) async fn load(documents: Documents, manager: Arc<Manager>) -> Result<Self> {
        let known = documents.list(&PROJECTS, "").await?.into_iter().map(|project| (project.id, project)).collect();
        Ok(Self { documents, manager, known: Mutex::new(known) })
    }

    pub fn get(&self, id: ProjectId) -> Result<Project> {
        self.known.lock().get(&id).cloned().ok_or_else(|| Code::NotFound.because(format!("there is no project {id}")))
    }

    /// In the order of their ids.
    pub fn list(&self) -> Vec<Project> {
        self.known.lock().values().cloned().collect()
    }

    /// Its services and its keeper.
    pub fn runtimes(&self, id: ProjectId) -> Vec<Runtime> {
        let is_member = |runtime: &Runtime| runtime.record().membership.as_ref().is_some_and(|it| it.project == id);
        self.manager.list().into_iter().filter(is_member).collect()
    }

    pub(crate) async fn put(&self, project: Project) -> Result<Project> {
        self.documents.put(&PROJECTS, &project.id.to_string(), None, &project).await?;
        self.known.lock().insert(project.id, project.clone());
        Ok(project)
    }

    /// Call it once its runtimes have been deleted.
    pub(crate) async fn forget(&self, id: ProjectId) -> Result<()> {
        self.manager.delete_project(id).await?;
        self.known.lock().remove(&id);
        Ok(())
    }
}
