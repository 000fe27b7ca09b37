//! The server removes from the engine only what its store recorded as deleted, spare or half made.

use std::{collections::BTreeSet, path::Path};

use lifeboat_tests::{
    Context, EngineProxy, Replied, Result, TestServer, assert_contains, assert_has, docker, eventually, json,
    kubernetes, output, server::Builder, text,
};
use reqwest::Method;

fn sweeping(settings: Builder) -> Builder {
    settings.env("LIFEBOAT_RUNTIMES_SWEEP_SECONDS", 0.2)
}

/// The paths under `folder` that have `id` in them.
fn files_of(folder: &Path, id: &str) -> Vec<String> {
    let mut found = Vec::new();
    for path in std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        found.extend(Some(path.display().to_string()).filter(|path| path.contains(id)));
        found.extend(files_of(&path, id));
    }
    found
}

/// All that any engine and the history have of a runtime.
async fn traces(server: &TestServer, id: &str) -> Result<BTreeSet<String>> {
    let mut found = BTreeSet::from_iter(files_of(&server.data_dir(), id));
    if kubernetes::selected() {
        let objects = kubernetes::labelled(&format!("lifeboat.runtime={id}")).await?;
        found.extend(objects.iter().map(|object| text(&object["metadata"], "uid").to_owned()));
    } else if docker::available() {
        found.extend(docker::labelled(&format!("lifeboat.runtime={id}"))?);
    }
    Ok(found)
}

async fn until_pool_is_full(server: &TestServer) -> Result<()> {
    eventually("the pool is full", async || Ok(server.get("/api/pool").await?.ok()?["ready"] == 1)).await
}

/// Returns once the server has swept the engine from start to end, as the removal of a killed server's spare shows.
async fn until_swept(server: &mut TestServer) -> Result<()> {
    let sweeps = |server: &TestServer| server.output().matches("removing what is left of").count();
    for _ in 0..2 {
        until_pool_is_full(server).await?;
        let before = sweeps(server);
        server.restart().await?;
        eventually("the spare is removed", async || Ok(sweeps(server) > before)).await?;
    }
    Ok(())
}

/// The backup knows one runtime as a spare, and has never heard of the other.
async fn a_backup_destroys_nothing_newer(settings: Builder) -> Result<()> {
    let mut server = sweeping(settings).env("LIFEBOAT_POOL_SIZE", 1).start().await?;
    until_pool_is_full(&server).await?;
    let backup = server.back_up().await?;
    let mut newer = Vec::new();
    for spec in [json!({}), json!({"persist": ["/data"]})] {
        let runtime = server.runtime(spec).await?;
        runtime.step("echo precious > work").await?;
        newer.push(runtime.id);
    }
    let mut before = Vec::new();
    for id in &newer {
        before.push(traces(&server, id).await?);
    }

    server.restore(&backup).await?;
    assert!(server.items("/api/runtimes").await?.is_empty());
    until_swept(&mut server).await?;
    for (id, before) in newer.iter().zip(before) {
        let left = traces(&server, id).await?;
        assert!(!before.is_empty() && before.is_subset(&left), "{id} had {before:?}, and has {left:?}");
    }

    let live = server.runtime(json!({})).await?;
    let report = output(server.command(&["doctor"]).env("LIFEBOAT_PORT", "0")).await?;
    let listed = output(&mut server.command(&["prune"])).await?;
    assert!(!listed.contains(&live.id) && !report.contains(&live.id), "{listed}\n{report}");
    for id in &newer {
        assert_contains!(report, id);
        assert_contains!(listed, id);
    }
    let refusal = output(&mut server.command(&["prune", &newer[0], &live.id])).await.err().context("it was pruned")?;
    assert_contains!(refusal.to_string(), "is no orphan");
    assert_eq!(output(&mut server.command(&["prune", &newer[0]])).await?, format!("Removed runtime {}", newer[0]));
    assert!(!traces(&server, &newer[1]).await?.is_empty());
    output(&mut server.command(&["prune", "--all"])).await?;
    for id in &newer {
        assert_eq!(traces(&server, id).await?, BTreeSet::new());
    }
    // The pool's spare is no orphan, since the store has recorded it.
    until_pool_is_full(&server).await?;
    assert_eq!(output(&mut server.command(&["prune"])).await?, "There are no orphans.");
    assert_has!(live.run("true").await?, {"exit_code": 0, "recoveries": []});
    Ok(())
}

#[tokio::test]
async fn a_server_on_a_backup_destroys_nothing_newer() -> Result<()> {
    a_backup_destroys_nothing_newer(TestServer::builder()).await
}

#[tokio::test]
async fn a_server_on_a_backup_destroys_no_newer_local_folder() -> Result<()> {
    a_backup_destroys_nothing_newer(TestServer::builder().engine("local")).await
}

#[tokio::test]
async fn a_damaged_log_costs_records_but_no_workspace() -> Result<()> {
    let mut server = sweeping(TestServer::builder()).env("LIFEBOAT_POOL_SIZE", 1).start().await?;
    until_pool_is_full(&server).await?;
    let log = server.data_dir().join("lifeboat.db-wal");
    let earlier = std::fs::read(&log)?;
    let runtime = server.runtime(json!({})).await?;
    runtime.sh("echo precious > work").await?;
    let before = traces(&server, &runtime.id).await?;
    server.kill().await?;
    let mut bytes = std::fs::read(&log)?;
    let first_change = earlier.iter().zip(&bytes).take_while(|(then, now)| then == now).count();
    bytes[first_change + 100..][..4].iter_mut().for_each(|byte| *byte = !*byte);
    std::fs::write(&log, bytes)?;

    server.restart().await?;
    server.get(&runtime.path).await?.problem(404, "not_found")?;
    until_swept(&mut server).await?;
    assert!(!before.is_empty() && before.is_subset(&traces(&server, &runtime.id).await?));
    Ok(())
}

#[tokio::test]
async fn a_runtime_that_a_killed_server_had_half_made_on_docker_is_removed() -> Result<()> {
    let proxy = EngineProxy::start().await?;
    let mut server = sweeping(TestServer::docker()).env("DOCKER_HOST", proxy.host()).start().await?;
    // Each refusal is tried again, so the creation goes no further.
    proxy.refuse("/create?name=lifeboat-", 409, usize::MAX);
    let creation = tokio::spawn(server.request(Method::POST, "/api/runtimes").json(&json!({})).reply());
    eventually("its container is asked for", async || Ok(proxy.refusals_left() < usize::MAX)).await?;
    server.kill().await?;
    assert!(creation.await?.is_err());
    let ours = format!("lifeboat.instance={}", server.instance);
    assert!(!docker::labelled(&ours)?.is_empty());
    server.restart().await?;
    eventually("nothing is left", async || Ok(docker::labelled(&ours)?.is_empty())).await
}

#[tokio::test]
async fn a_deletion_that_the_store_refuses_changes_nothing() -> Result<()> {
    let server = TestServer::builder().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let running = crate::gate::hold(&sandbox, crate::gate::gated()).await?;
    let mut jam = crate::restarts::jam_store(&server).await?;
    server.delete(&sandbox.runtime_path()).await?.problem(503, "store_failed")?;
    jam.kill().await?;
    sandbox.upload("go", "").await?;
    assert_has!(sandbox.outcome(&running).await?, {"status": "completed", "output": "before\nafter\n", "recoveries": []});
    Ok(())
}

#[tokio::test]
async fn a_runtimes_own_job_keeps_it_when_its_conversation_is_deleted() -> Result<()> {
    let server = TestServer::start().await?;
    let conversation = server.conversation(json!({})).await?;
    let actions = format!("{}/actions", conversation.runtime_path());
    server.post(&actions, json!({"kind": "job_start", "command": "sleep 600"})).await?.ok()?;
    server.delete(&conversation.path).await?.ok()?;
    assert_contains!(server.post(&actions, json!({"kind": "job_list"})).await?.ok()?.to_string(), "sleep 600");
    Ok(())
}
