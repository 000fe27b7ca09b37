//! Checkpoints, forks, and clean-up by label.

use lifeboat_tests::{
    Result, TestServer, assert_has,
    docker::{self, NONROOT},
    json, list, text,
};

#[tokio::test]
async fn forks_are_independent_and_outlive_their_parent_and_their_checkpoint() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let parent =
        server.runtime(json!({"image": NONROOT, "env": {"SHIP": "ark"}, "labels": {"role": "parent"}})).await?;
    let files = "/app/note /data/note /tmp/note";
    let owner = "stat -c %U /app/note /data | uniq";
    parent.sh(&format!("echo set up | tee {files}")).await?;
    let checkpoint = server.post(&format!("{}/checkpoints", parent.path), json!({})).await?.expect(201)?;
    parent.sh(&format!("echo later | tee {files}")).await?;
    server.restart().await?;

    let fork = json!({"checkpoint": checkpoint["id"]});
    let (one, other) = tokio::try_join!(server.runtime(fork.clone()), server.runtime(fork.clone()))?;
    one.sh(&format!("echo mine | tee {files}")).await?;
    assert_eq!(parent.sh(&format!("cat {files} | uniq")).await?, "later");
    assert_has!(server.delete("/api/runtimes?label=role").await?.ok()?, {"deleted": [parent.id]});
    server.delete(&format!("/api/checkpoints/{}", text(&checkpoint, "id"))).await?.ok()?;
    server.post("/api/runtimes", fork).await?.problem(404, "not_found")?;

    one.kill_container().await?;
    other.remove_container().await?;
    assert_eq!(one.sh(&format!("cat {files} | uniq")).await?, "mine");
    let seen = other.sh(&format!("cat {files} | uniq; echo $SHIP $GREETING $PWD; {owner}")).await?;
    assert_eq!(seen, "set up\nark ahoy /app\nagent");
    for fork in [one, other] {
        server.delete(&fork.path).await?.ok()?;
    }
    assert_eq!(docker::labelled(&format!("lifeboat.instance={}", server.instance))?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn deleting_by_label_removes_all_of_one_run_and_nothing_of_another() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let of = |run: &str| server.runtime(json!({"labels": {"run": run}}));
    let (busy, dead, other) = tokio::try_join!(of("a=b c"), of("a=b c"), of("a"))?;
    busy.begin(json!({"kind": "run", "command": "sleep 600"})).await?;
    dead.kill_container().await?;
    server.delete("/api/runtimes").await?.problem(422, "invalid_request")?;
    assert_eq!(list(&server.delete("/api/runtimes?label=run%3Da%3Db+c").await?.ok()?, "deleted").len(), 2);
    for gone in [busy, dead] {
        assert_eq!(docker::labelled(&format!("lifeboat.runtime={}", gone.id))?, [""; 0]);
    }
    assert_has!(json!(server.items("/api/runtimes").await?), [{"id": other.id}]);
    other.sh("true").await.map(drop)
}
