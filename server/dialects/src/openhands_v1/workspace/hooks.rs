//! A project's `.openhands/hooks.json`, for an application that then gives it to an agent.

use lifeboat_core::files;
use lifeboat_http::{Json, Reply};
use lifeboat_protocol::Code;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::target::Workspace;
use crate::openhands_v1::agent::hooks_as_configured;

const FILE: &str = ".openhands/hooks.json";
const FILE_BYTES: usize = 1 << 20;

#[derive(Deserialize, ToSchema)]
#[schema(as = v1::HookSource)]
pub struct Request {
    project_dir: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::ProjectHooks)]
pub struct Hooks {
    #[schema(value_type = Option<Object>)]
    hook_config: Option<Value>,
}

pub async fn read(workspace: Workspace, Json(Request { project_dir }): Json<Request>) -> Reply<Json<Hooks>> {
    let Some(folder) = project_dir.filter(|it| !it.is_empty()) else { return Ok(Json(Hooks { hook_config: None })) };
    let bytes = match files::read(&workspace.steps.target(), &format!("{folder}/{FILE}"), FILE_BYTES).await {
        Err(error) if error.code == Code::FileNotFound => return Ok(Json(Hooks { hook_config: None })),
        bytes => bytes?,
    };
    let config = serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0);
    let config = config.map_err(|error| Code::InvalidRequest.because(format!("{FILE}: {error}")))?;
    Ok(Json(Hooks { hook_config: Some(hooks_as_configured(FILE, &config)?) }))
}
