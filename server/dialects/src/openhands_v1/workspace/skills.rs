//! The skills that are files in the sandbox. Public and organisation skills are cloned from the internet upstream, and
//! are not here.

use std::collections::BTreeMap;

use lifeboat_core::skills::{self, SkillFile, Sources};
use lifeboat_http::{Json, Reply};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::target::Workspace;
use crate::openhands_v1::agent::SKILL_FOLDERS;

#[derive(Deserialize, ToSchema)]
#[schema(as = v1::SkillSources)]
pub struct Request {
    load_public: Option<bool>,
    load_user: Option<bool>,
    load_project: Option<bool>,
    project_dir: Option<String>,
    org_configs: Option<Vec<Value>>,
    registered_marketplaces: Option<Vec<Value>>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::Skills)]
pub struct Skills {
    skills: Vec<Skill>,
    /// How many came from the project, and from the user.
    sources: BTreeMap<String, usize>,
    not_loaded: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::FoundSkill)]
struct Skill {
    name: String,
    #[serde(rename = "type")]
    kind: &'static str,
    content: String,
    triggers: Vec<String>,
    source: String,
    description: Option<String>,
    is_agentskills_format: bool,
    disable_model_invocation: bool,
}

pub async fn list(workspace: Workspace, Json(request): Json<Request>) -> Reply<Json<Skills>> {
    let target = workspace.steps.target();
    let base = target.runtime.record().layout.working_dir.clone();
    let project = request.project_dir.filter(|folder| !folder.is_empty() && request.load_project != Some(false));
    let project = project.map(|folder| std::path::Path::new(&base).join(folder).display().to_string());
    let wanted =
        Sources { project: project.as_deref(), of_user: request.load_user != Some(false), folders: SKILL_FOLDERS };
    let found = skills::find(&workspace.steps.core, &target, wanted).await?;

    let of_user = found.files.iter().filter(|file| file.is_of_user).count();
    let sources = BTreeMap::from([("project".to_owned(), found.files.len() - of_user), ("user".to_owned(), of_user)]);
    let fetched = [
        ("the public skills", request.load_public != Some(false)),
        ("org_configs", request.org_configs.is_some_and(|list| !list.is_empty())),
        ("registered_marketplaces", request.registered_marketplaces.is_some_and(|list| !list.is_empty())),
    ];
    let fetched = fetched.into_iter().filter(|(_, is_asked)| *is_asked).map(|(name, _)| name.to_owned());
    let mut skills: Vec<_> = found.files.into_iter().map(Skill::from).collect();
    skills.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(Json(Skills { skills, sources, not_loaded: fetched.chain(found.problems).collect() }))
}

impl From<SkillFile> for Skill {
    fn from(SkillFile { skill, is_bundle, .. }: SkillFile) -> Self {
        Self {
            kind: match () {
                () if is_bundle => "agentskills",
                () if skill.is_always_on => "repo",
                () => "knowledge",
            },
            name: skill.name,
            content: skill.content,
            triggers: skill.keywords,
            source: skill.path.unwrap_or_default(),
            description: skill.description,
            is_agentskills_format: is_bundle,
            disable_model_invocation: is_bundle && !skill.is_invocable,
        }
    }
}
