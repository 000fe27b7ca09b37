//! `/api/projects` and `/api/compose`. A project chooses its own networks and privileges, so all need the server's key.

use lifeboat_core::{project_lifecycle, projects::Project};
use lifeboat_http::{
    Caller, Created, IDEMPOTENCY_KEY, Json, Path, Query, Repeat, Reply, Routes,
    page::{Page, PageQuery},
};
use lifeboat_protocol::{
    ProjectId,
    api::{CheckpointInfo, CheckpointRequest, ComposeAnswer, ComposeRequest, ProjectInfo, ProjectSpec},
};
use lifeboat_runtime::engine::blocking;

use crate::{
    checkpoints,
    runtimes::{self, LabelQuery},
};

pub fn routes() -> Routes {
    Routes::tagged("projects")
        .post("/api/compose", "Read Compose files as a project", read_compose)
        .about("It answers with the files and variables that it still needs, or else with a plan. It makes nothing.")
        .repeats(Repeat::Freely)
        .post("/api/projects", "Create a project", create_project)
        .about("Answers once every service is ready. If one fails, nothing is left.")
        .repeats(Repeat::ByHeader(IDEMPOTENCY_KEY))
        .get("/api/projects", "List projects", list_projects)
        .get("/api/projects/{id}", "Get a project", get_project)
        .post("/api/projects/{id}/start", "Start a project that was created with `hold`", start_project)
        .about("Answers once every service is ready. If one fails, nothing is left.")
        .post("/api/projects/{id}/checkpoints", "Take a checkpoint of a whole project", take_project_checkpoint)
        .about("`POST /api/projects {\"checkpoint\": id}` forks it.")
        .repeats(Repeat::ByHeader(IDEMPOTENCY_KEY))
        .delete("/api/projects/{id}", "Delete a project", delete_project)
        .about("Removes its runtimes, volumes and networks, and answers with the project as it last was.")
}

fn describe(caller: &Caller, project: Project) -> ProjectInfo {
    let services = project_lifecycle::services(caller.core(), project.id).into_iter();
    ProjectInfo {
        id: project.id,
        status: project.status,
        main: project.main().to_owned(),
        services: services.map(|(name, runtime)| (name, runtimes::describe(caller, &runtime))).collect(),
        volumes: project_lifecycle::volumes(caller.core(), &project),
        created_at: project.created_at,
        labels: project.spec.labels,
    }
}

async fn read_compose(caller: Caller, Json(request): Json<ComposeRequest>) -> Reply<Json<ComposeAnswer>> {
    caller.require_server_key()?;
    let reading = blocking(move || lifeboat_compose::read(&request)).await?;
    if let ComposeAnswer::Plan(plan) = &reading.answer {
        project_lifecycle::vet(caller.core(), &plan.project)?;
    }
    for (service, text) in &reading.dockerfiles {
        let vetted = async { caller.core().runtimes.engine().images()?.vet_dockerfile(text).await };
        vetted.await.map_err(|error| error.in_service(service))?;
    }
    Ok(Json(reading.answer))
}

async fn create_project(caller: Caller, Json(mut spec): Json<ProjectSpec>) -> Reply<Created<ProjectInfo>> {
    caller.require_server_key()?;
    let request_key = caller.request_key("projects", &spec)?;
    for service in spec.services.values_mut() {
        lifeboat_http::openhands::translate_runtime(&mut service.runtime)?;
    }
    Ok(Created(describe(&caller, project_lifecycle::create(caller.core(), spec, request_key).await?)))
}

async fn list_projects(
    caller: Caller,
    Query(filter): Query<LabelQuery>,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<ProjectInfo>>> {
    caller.require_server_key()?;
    let matching = caller.core().projects.list().into_iter().filter(|project| filter.is_among(&project.spec.labels));
    Ok(Json(page.select(matching.map(|project| describe(&caller, project)), |info| info.id.0)?))
}

async fn get_project(caller: Caller, Path(id): Path<ProjectId>) -> Reply<Json<ProjectInfo>> {
    caller.require_server_key()?;
    Ok(Json(describe(&caller, caller.core().projects.get(id)?)))
}

async fn start_project(caller: Caller, Path(id): Path<ProjectId>) -> Reply<Json<ProjectInfo>> {
    caller.require_server_key()?;
    Ok(Json(describe(&caller, project_lifecycle::start(caller.core(), id).await?)))
}

async fn take_project_checkpoint(
    caller: Caller,
    Path(id): Path<ProjectId>,
    Json(request): Json<CheckpointRequest>,
) -> Reply<Created<CheckpointInfo>> {
    caller.require_server_key()?;
    let request_key = caller.request_key(("checkpoints", id), &request)?;
    Ok(Created(checkpoints::describe(project_lifecycle::checkpoint(caller.core(), id, request, request_key).await?)))
}

async fn delete_project(caller: Caller, Path(id): Path<ProjectId>) -> Reply<Json<ProjectInfo>> {
    caller.require_server_key()?;
    let info = describe(&caller, caller.core().projects.get(id)?);
    project_lifecycle::delete(caller.core(), id).await?;
    Ok(Json(info))
}
