//! A project's start, beside Compose's.

use std::time::Instant;

use lifeboat_tests::{
    Result, TestServer,
    docker::{DEBIAN, docker},
    json, text,
};

use crate::{
    measure::{medians, timed},
    row::{Row, Target},
};

const ROUNDS: usize = 5;

/// No service has a health check: Compose would wait a whole interval for one, and Lifeboat would not.
pub async fn ready() -> Result<Vec<Row>> {
    let serve = json!(["python3", "-m", "http.server"]);
    let side = json!({"image": DEBIAN, "command": serve, "stop_signal": "SIGKILL"});
    let main =
        json!({"image": DEBIAN, "command": "sleep infinity", "stop_signal": "SIGKILL", "depends_on": ["api", "db"]});
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("compose.yaml").to_string_lossy().into_owned();
    std::fs::write(&file, json!({"services": {"main": main, "api": side, "db": side}}).to_string())?;
    let name = format!("lifeboat-bench-{}", uuid::Uuid::new_v4());
    let compose = ["compose", "--project-name", &name, "--file", &file];

    let networks = json!({"default": []});
    let side = json!({"runtime": {"image": DEBIAN, "container": {"command": serve}}, "networks": networks});
    let main =
        json!({"runtime": {"image": DEBIAN}, "networks": networks, "depends_on": {"api": "started", "db": "started"}});
    let spec = json!({"networks": {"default": {}}, "services": {"main": main, "api": side, "db": side}});
    let server = TestServer::docker().start().await?;
    let [ours, theirs] = medians(ROUNDS, async || {
        let started = Instant::now();
        let project = server.post("/api/projects", spec.clone()).await?.ok()?;
        let ours = started.elapsed();
        server.delete(&format!("/api/projects/{}", text(&project, "id"))).await?.ok()?;
        let theirs = timed(docker(&[&compose[..], &["up", "--wait"]].concat())).await;
        docker(&[&compose[..], &["down"]].concat()).await?;
        Ok([ours, theirs?])
    })
    .await?;
    let row = Row::new("A project of three services is ready", Target::Within(1.2), ours);
    Ok(vec![row.beside("`docker compose up --wait`", theirs)])
}
