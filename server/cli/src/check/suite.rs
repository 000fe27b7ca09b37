//! The tasks in a folder, each as its harness would give it to Compose.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use lifeboat_protocol::api::{ComposeRequest, TaskFile};
use serde::Deserialize;
use serde_json::json;

const HARBOR_TASK: &str = "task.toml";
/// What Terminal-Bench's first format has in its place.
const TERMINAL_BENCH_TASK: &str = "task.yaml";
const TASKS_COMPOSE_FILE: &str = "docker-compose.yaml";

pub struct Task {
    pub root: PathBuf,
    pub request: ComposeRequest,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct HarborTask {
    environment: HarborEnvironment,
    agent: HarborPhase,
    verifier: HarborPhase,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct HarborEnvironment {
    docker_image: Option<String>,
    gpus: u32,
    tpu: Option<toml::Value>,
    os: Option<String>,
    network_mode: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct HarborPhase {
    network_mode: Option<String>,
}

/// In the order of their paths. An error is why that task cannot run.
pub fn find(top: &Path) -> anyhow::Result<Vec<(PathBuf, anyhow::Result<Task>)>> {
    let mut tasks = Vec::new();
    let mut pending = vec![top.to_owned()];
    while let Some(path) = pending.pop() {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let task = if path.join(HARBOR_TASK).is_file() {
            harbor_task(&path)
        } else if path.join(TERMINAL_BENCH_TASK).is_file() && path.join(TASKS_COMPOSE_FILE).is_file() {
            Ok(Task::of(&path.join(TASKS_COMPOSE_FILE), &path))
        } else if path.is_file() && (path == top || is_compose_name(&name)) {
            Ok(Task::of(&path, package_of(&path)))
        } else {
            if path == top || (path.is_dir() && !path.is_symlink() && !name.starts_with('.')) {
                let entries = fs::read_dir(&path).with_context(|| format!("cannot read {}", path.display()))?;
                pending.extend(entries.flatten().map(|entry| entry.path()));
            }
            continue;
        };
        tasks.push((path, task));
    }
    tasks.sort_by(|(one, _), (other, _)| one.cmp(other));
    Ok(tasks)
}

fn is_compose_name(name: &str) -> bool {
    name.contains("compose") && (name.ends_with(".yaml") || name.ends_with(".yml"))
}

/// An Inspect task's folder: the outermost Python package that has the file, else the file's own folder.
fn package_of(file: &Path) -> &Path {
    let folders = || file.ancestors().skip(1);
    folders().filter(|folder| folder.join("__init__.py").is_file()).last().or(folders().next()).unwrap_or(file)
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

impl Task {
    fn of(compose_file: &Path, root: &Path) -> Self {
        let request = ComposeRequest {
            compose_files: vec![text(compose_file)],
            root: Some(text(root)),
            check_builds: true,
            ..ComposeRequest::default()
        };
        Self { root: root.to_owned(), request }
    }
}

fn harbor_task(root: &Path) -> anyhow::Result<Task> {
    let written = fs::read_to_string(root.join(HARBOR_TASK)).context(HARBOR_TASK)?;
    let HarborTask { environment, agent, verifier } = toml::from_str(&written).context(HARBOR_TASK)?;
    ensure!(environment.tpu.is_none(), "a TPU is not supported");
    ensure!(environment.os.is_none_or(|os| os.eq_ignore_ascii_case("linux")), "only Linux is supported");
    let usual_network = environment.network_mode.unwrap_or_else(|| "public".into());
    for mode in [agent.network_mode, verifier.network_mode].into_iter().flatten() {
        ensure!(mode == usual_network, "another `network_mode` for one phase is not supported");
    }
    ensure!(usual_network != "allowlist", "`network_mode = \"allowlist\"` is not supported");

    let folder = root.join("environment");
    let is_defined = ["Dockerfile", TASKS_COMPOSE_FILE].iter().any(|name| folder.join(name).exists());
    ensure!(
        is_defined || environment.docker_image.is_some(),
        "it has no `docker_image` and no `environment/Dockerfile`"
    );
    let mut main = environment.docker_image.map_or_else(|| json!({"build": "."}), |image| json!({"image": image}));
    if environment.gpus > 0 {
        main["gpus"] = json!([{"count": environment.gpus}]);
    }
    let volumes = json!({"harbor-logs": null});
    let base64 = Some(BASE64_STANDARD.encode(json!({"services": {"main": main}, "volumes": volumes}).to_string()));
    let harbors_own = folder.join("Harbor's own settings");
    let mut task = Task::of(&harbors_own, root);
    task.request.files.insert(text(&harbors_own), TaskFile::File { base64 });
    task.request.variables.insert("CONTEXT_DIR".into(), Some(text(&folder)));
    task.request
        .compose_files
        .extend(Some(folder.join(TASKS_COMPOSE_FILE)).filter(|it| it.exists()).as_deref().map(text));
    Ok(task)
}

/// This process's, or else a stand-in for one that a harness sets only when the task runs.
pub fn variable(name: &str) -> Option<String> {
    let is = |starts: &[&str], end: &str| starts.iter().any(|start| name.starts_with(start)) && name.ends_with(end);
    std::env::var(name).ok().or_else(|| match name {
        "CPUS" => Some("1".into()),
        "MEMORY" => Some("1G".into()),
        _ if is(&["HOST_"], "_PATH") => Some("harbor-logs".into()),
        _ if is(&["T_BENCH_TASK_"], "_PATH") => Some("./logs".into()),
        _ if is(&["ENV_", "T_BENCH_CONTAINER_"], "_PATH") => Some(format!("/{name}")),
        _ if is(&["SAMPLE_METADATA_", "T_BENCH_"], "") || is(&["MAIN_", "PREBUILT_"], "IMAGE_NAME") => {
            Some("task".into())
        }
        _ => None,
    })
}
