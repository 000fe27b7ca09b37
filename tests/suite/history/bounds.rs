//! A history that is full, away or damaged stops no command, and says what it lacks.

use lifeboat_tests::{
    Context, Result, TestServer, assert_contains, assert_has, eventually, json, metric, output, text,
};

use super::{bytes_in, packs_in, steps_of};

#[tokio::test]
async fn old_steps_give_way_but_not_the_latest_or_a_checkpoints_and_deleting_leaves_nothing() -> Result<()> {
    let server = TestServer::builder().engine("local").env("LIFEBOAT_HISTORY_MAX_GB", 0.005).start().await?;
    let folder = server.data_dir().join("history");
    let sandbox = server.runtime(json!({})).await?;
    let write = "head -c 1000000 /dev/urandom > big";
    let oldest = sandbox.step(write).await?;
    let sum = sandbox.sh("md5sum big").await?;
    let checkpoint = server.post(&format!("{}/checkpoints", sandbox.path), json!({})).await?.ok()?;
    for _ in 0..15 {
        sandbox.step(write).await?;
    }
    eventually("it fits", async || Ok(bytes_in(&folder) <= 5_000_000)).await?;
    sandbox.rewind(json!({"action_id": oldest})).await?.problem(409, "no_such_step")?;
    let fork = server.runtime(json!({"checkpoint": checkpoint["id"]})).await?;
    assert_eq!(fork.sh("md5sum big").await?, sum);
    assert_contains!(output(&mut server.command(&["doctor"])).await?, "steps are whole");

    for path in [&sandbox.path, &fork.path, &format!("/api/checkpoints/{}", text(&checkpoint, "id"))] {
        server.delete(path).await?.ok()?;
    }
    eventually("no pack is left", async || Ok(packs_in(&folder).is_empty())).await
}

#[tokio::test]
async fn a_file_past_max_gb_is_named_as_unsaved_and_the_others_are_saved() -> Result<()> {
    let server = TestServer::builder().env("LIFEBOAT_HISTORY_MAX_GB", 0.002).start().await?;
    let sandbox = server.runtime(json!({})).await?;
    sandbox.sh("head -c 5000000 /dev/urandom > huge; echo small > small").await?;
    eventually("the runtime says so", async || Ok(text(&sandbox.runtime().await?, "unsaved_reason").contains("huge")))
        .await?;
    assert_contains!(sandbox.run("true").await?["notes"].to_string(), "max_gb");
    assert_contains!(server.get(&format!("{}/changes", sandbox.path)).await?.text(), "/small");
    assert_contains!(
        server.post(&format!("{}/migrate", sandbox.path), json!({})).await?.problem(409, "conflict")?,
        "huge"
    );
    sandbox.step("rm huge").await?;
    assert_has!(sandbox.runtime().await?, {"unsaved_reason": null});
    Ok(())
}

#[tokio::test]
async fn copies_and_unchanged_parts_are_stored_once_compressed_and_sealed() -> Result<()> {
    let server = TestServer::builder().engine("local").start().await?;
    let folder = server.data_dir().join("history");
    let sandbox = server.runtime(json!({})).await?;
    sandbox
        .step("head -c 8M /dev/urandom > big; yes plain-words | head -c 8M > text; echo plain-words > plain-name")
        .await?;
    sandbox.step("cp big copy; echo end >> big").await?;
    assert!((8 << 20..9 << 20).contains(&bytes_in(&folder)), "{}", bytes_in(&folder));
    for pack in packs_in(&folder) {
        assert!(!std::fs::read(pack)?.windows(6).any(|window| window == b"plain-"));
    }
    assert!(metric(&server.get("/metrics").await?.text(), "history_bytes")? > 8e6);
    Ok(())
}

#[tokio::test]
async fn while_the_packs_cannot_be_written_commands_run_and_say_so_and_saving_catches_up() -> Result<()> {
    let outside = tempfile::tempdir()?;
    let folder = outside.path().join("packs");
    std::fs::write(&folder, "a file in the way")?;
    let server = TestServer::builder().env("LIFEBOAT_HISTORY_URL", folder.display()).start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.sh("echo one > note").await?;
    eventually("the runtime says so", async || Ok(sandbox.runtime().await?["unsaved_reason"].is_string())).await?;
    let seen = sandbox.run("echo two >> note").await?;
    assert_contains!(seen["notes"].to_string(), "unsaved");
    let metrics = server.get("/metrics").await?.text();
    assert!(metric(&metrics, "history_unsaved_actions")? == 2.0 && metric(&metrics, "history_lag_seconds")? > 0.0);

    std::fs::remove_file(&folder)?;
    sandbox.saved().await?;
    sandbox.step("rm note").await?;
    sandbox.rewind(json!({"action_id": seen["action_id"]})).await?.ok()?;
    assert_eq!(sandbox.sh("cat note").await?, "one\ntwo");
    Ok(())
}

#[tokio::test]
async fn a_damaged_chunk_is_named_and_never_restored_as_if_whole() -> Result<()> {
    let server = TestServer::builder().start().await?;
    let sandbox = server.runtime(json!({})).await?;
    let action = sandbox.step("head -c 3000000 /dev/urandom > big; echo sound > small").await?;
    sandbox.step("mv big moved").await?;
    let size = |pack: &std::path::PathBuf| pack.metadata().map_or(0, |metadata| metadata.len());
    let pack = packs_in(&server.data_dir().join("history"))
        .into_iter()
        .filter(|pack| pack.to_string_lossy().contains(&sandbox.id))
        .max_by_key(size);
    let pack = pack.context("there is no pack")?;
    let mut bytes = std::fs::read(&pack)?;
    bytes[1000] ^= 1;
    std::fs::write(&pack, bytes)?;

    let report = output(&mut server.command(&["doctor"])).await.err().context("the doctor found nothing")?.to_string();
    assert_contains!(report, "/moved in step");
    let fork = json!({"from": {"runtime_id": sandbox.id, "action_id": action}});
    assert_contains!(server.post("/api/runtimes", fork).await?.problem(409, "history_damaged")?, "/big");
    assert_contains!(sandbox.rewind(json!({"action_id": action})).await?.problem(409, "history_damaged")?, "/big");

    // The sound copy is left alone, and is saved anew.
    let fork = server.runtime(json!({"from": {"runtime_id": sandbox.id}})).await?;
    assert_eq!(fork.sh("md5sum < moved").await?, sandbox.sh("md5sum < moved").await?);
    Ok(())
}

#[tokio::test]
async fn a_file_of_over_half_of_max_gb_can_be_replaced_again_and_again() -> Result<()> {
    let server = TestServer::builder().engine("local").env("LIFEBOAT_HISTORY_MAX_GB", 0.005).start().await?;
    let sandbox = server.runtime(json!({})).await?;
    for _ in 0..4 {
        sandbox.step("head -c 3000000 /dev/urandom > big").await?;
    }
    eventually("the old versions have gone", async || {
        Ok(sandbox.runtime().await?["history_bytes"].as_u64() < Some(5_000_000))
    })
    .await
}

#[tokio::test]
async fn an_emptied_history_is_filled_again_from_the_sandbox() -> Result<()> {
    let server = TestServer::builder().start().await?;
    let sandbox = server.runtime(json!({})).await?;
    sandbox.step("echo early > early").await?;
    std::fs::remove_dir_all(server.data_dir().join("history"))?;
    sandbox.step("echo late > late").await?;
    let last = steps_of(&sandbox).await?.pop().context("no step")?;
    let fork = server.runtime(json!({"from": {"runtime_id": sandbox.id, "step": last["step"]}})).await?;
    assert_eq!(fork.sh("cat early late").await?, "early\nlate");
    Ok(())
}
