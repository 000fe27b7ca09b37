//! Where the packs are kept: a backup's folder, the database of two replicas, or a bucket.

use lifeboat_tests::{
    Replicas, Result, TestServer, assert_contains, assert_has, bucket::Bucket, docker::Sweeper, eventually, json,
    output,
};

use super::packs_in;

const WORK: &str = "head -c 3M /dev/urandom > /opt/big; md5sum /opt/big > sum";

#[tokio::test]
async fn a_backup_and_the_secret_key_bring_everything_back_on_an_empty_docker() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.step(WORK).await?;
    let backup = server.back_up().await?;
    server.kill().await?;
    drop(Sweeper::of_instance(&server.instance));
    std::fs::remove_dir_all(server.data_dir().join("history"))?;
    std::fs::rename(backup.with_extension("db.history"), server.data_dir().join("history"))?;
    server.restore(&backup).await?;
    assert_has!(sandbox.run("md5sum -c sum").await?, {"exit_code": 0, "recoveries": [{"lost": []}]});
    Ok(())
}

#[tokio::test]
async fn under_another_secret_key_nothing_is_saved_or_destroyed() -> Result<()> {
    let mut server = TestServer::builder().env("LIFEBOAT_SECRET_KEY", "first").start().await?;
    let sandbox = server.runtime(json!({})).await?;
    let action = sandbox.step("echo one > note").await?;
    server.restart_with(|settings| settings.env("LIFEBOAT_SECRET_KEY", "second")).await?;
    sandbox.sh("echo two > note").await?;
    eventually("the runtime says why", async || Ok(sandbox.runtime().await?.to_string().contains("another key")))
        .await?;
    server.restart_with(|settings| settings.env("LIFEBOAT_SECRET_KEY", "first")).await?;
    sandbox.rewind(json!({"action_id": action})).await?.ok()?;
    assert_eq!(sandbox.sh("cat note").await?, "one");
    Ok(())
}

#[tokio::test]
async fn replicas_on_postgres_share_the_history_of_a_docker_runtime() -> Result<()> {
    let mut replicas = Replicas::start(TestServer::docker().env("LIFEBOAT_LEASE_SECONDS", 3)).await?;
    let sandbox = replicas.standby.conversation(json!({})).await?;
    sandbox.step(WORK).await?;
    replicas.holder.kill().await?;
    drop(Sweeper { label: format!("lifeboat.runtime={}", sandbox.runtime_id) });
    assert!(packs_in(&replicas.holder.data_dir().join("history")).is_empty());
    replicas.takeover().await?;
    assert_eq!(sandbox.sh("md5sum -c sum").await?, "/opt/big: OK");
    Ok(())
}

#[tokio::test]
async fn seaweedfs_holds_the_history_of_a_docker_runtime_and_may_be_away() -> Result<()> {
    let mut bucket = Bucket::start().await?;
    let mut server = bucket.holding_history_of(TestServer::docker()).start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.step(WORK).await?;
    assert!(!server.data_dir().join("history").exists());

    bucket.kill()?;
    sandbox.sh("echo meanwhile > /opt/note").await?;
    eventually("the runtime says so", async || Ok(sandbox.runtime().await?["unsaved_reason"].is_string())).await?;
    assert_contains!(sandbox.run("true").await?["notes"].to_string(), "s3://");
    bucket.resume().await?;
    sandbox.saved().await?;

    server.wipe_engine().await?;
    assert_has!(sandbox.run("md5sum -c sum; cat /opt/note").await?, {
        "output": "/opt/big: OK\nmeanwhile\n", "recoveries": [{"lost": []}],
    });
    assert_contains!(output(&mut server.command(&["doctor"])).await?, "steps are whole");
    assert!(bucket.holds(&sandbox.runtime_id).await?);
    server.delete(&sandbox.path).await?.ok()?;
    eventually("its packs are gone", async || Ok(!bucket.holds(&sandbox.runtime_id).await?)).await
}
