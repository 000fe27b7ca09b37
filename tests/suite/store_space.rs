//! The SQLite store's files, and the disk under them.

use std::{fs, io::Read, path::Path};

use lifeboat_tests::{
    Api, Replied, Result, Sandbox, TestServer, assert_contains, eventually, json, repository, small_disk::SmallDisk,
};

const MB: u64 = 1_000_000;

/// Adds about this many bytes to the conversation's log.
async fn grow(conversation: &Sandbox, bytes: u64) -> Result<u16> {
    let write = json!({"kind": "edit", "path": "absent", "old": "x".repeat(bytes as usize), "new": ""});
    Ok(conversation.action(&write).reply().await?.status)
}

async fn is_ready(server: &Api) -> Result<bool> {
    Ok(server.get("/ready").await?.status == 200)
}

async fn shrinks_below(store: &Path, bytes: u64) -> Result<()> {
    eventually("the store's file shrinks", async || Ok(fs::metadata(store)?.len() < bytes)).await
}

#[tokio::test]
async fn a_store_that_fills_its_disk_says_so_and_can_be_emptied() -> Result<()> {
    let disk = SmallDisk::of_megabytes(48).await?;
    let server = disk.under(TestServer::builder()).start().await?;
    let kept = server.conversation(json!({})).await?;
    kept.sh("echo kept >note").await?;
    let large = server.conversation(json!({})).await?;
    let mut written = 0;
    while grow(&large, 200_000).await? == 200 {
        written += 200_000;
        assert!(written < 48 * MB);
    }
    assert!(written > 15 * MB, "only {written} bytes fitted");
    assert_contains!(server.get("/ready").await?.problem(503, "store_failed")?, "no room");
    assert_eq!(kept.log().await?.len(), 2);

    server.delete(&large.path).await?.ok()?;
    shrinks_below(&disk.path("data/lifeboat.db"), MB).await?;
    eventually("the server is ready", async || is_ready(&server).await).await?;
    assert_eq!(kept.sh("cat note").await?, "kept");
    Ok(())
}

#[tokio::test]
async fn on_a_disk_that_something_else_has_filled_a_server_starts_and_deletes() -> Result<()> {
    let disk = SmallDisk::of_megabytes(24).await?;
    let mut server = disk.under(TestServer::builder()).start().await?;
    let runtime = server.runtime(json!({})).await?;
    let long = server.conversation_from(json!({"runtime_id": runtime.id})).await?;
    // Events of this size lie in the table's own pages, so deleting them writes more than the reserve holds.
    for _ in 0..100 {
        futures::future::try_join_all((0..20).map(|_| grow(&long, 3000))).await?;
    }
    let fill = || {
        let mut filler = fs::File::options().create(true).append(true).open(disk.path("filler"))?;
        assert!(std::io::copy(&mut std::io::repeat(1).take(100 * MB), &mut filler).is_err());
        anyhow::Ok(())
    };
    // A save that meets the full disk may have the store empty its log, which makes a little room.
    let is_full = async |server: &TestServer| {
        fill()?;
        server.get("/ready").await?.problem(503, "store_failed").map(|_| true)
    };
    eventually("the disk is full", async || is_full(&server).await).await?;
    server.restart().await?;
    eventually("the disk is full again", async || is_full(&server).await).await?;

    server.delete(&long.path).await?.ok()?;
    server.delete(&runtime.path).await?.ok()?;
    assert!(server.items("/api/conversations").await?.is_empty() && server.items("/api/runtimes").await?.is_empty());
    fs::remove_file(disk.path("filler"))?;
    eventually("the server is ready", async || is_ready(&server).await).await?;
    assert_eq!(server.conversation(json!({})).await?.sh("echo again").await?, "again");
    Ok(())
}

#[tokio::test]
async fn after_sigterm_the_one_file_is_the_whole_store() -> Result<()> {
    let mut server = TestServer::builder().start().await?;
    let conversation = server.conversation(json!({})).await?;
    conversation.sh("echo noted").await?;
    let log = conversation.log().await?;
    assert!(server.terminate().await?.success());
    for entry in fs::read_dir(server.data_dir())? {
        assert!(!entry?.file_name().to_string_lossy().starts_with("lifeboat.db-"));
    }
    server.restart().await?;
    assert_eq!(conversation.log().await?, log);
    Ok(())
}

#[tokio::test]
async fn the_first_releases_store_shrinks_after_deletions() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let store = directory.path().join("lifeboat.db");
    fs::copy(repository("tests/released/0.1.0/lifeboat.db"), &store)?;
    let mut server =
        TestServer::builder().engine("local").env("LIFEBOAT_DATA_DIR", directory.path().display()).start().await?;
    let conversation = server.conversation(json!({})).await?;
    for _ in 0..4 {
        assert_eq!(grow(&conversation, 2 * MB).await?, 200);
    }
    server.terminate().await?;
    assert!(fs::metadata(&store)?.len() > 8 * MB);
    server.restart().await?;
    server.delete(&conversation.path).await?.ok()?;
    shrinks_below(&store, MB).await
}
