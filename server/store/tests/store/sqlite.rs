use anyhow::Result;
use jiff::Timestamp;
use lifeboat_protocol::{ActionId, Code};
use lifeboat_store::{Store, Write, backup};
use uuid::Uuid;

use crate::{TALK, conversation, event};

#[tokio::test]
async fn a_directory_serves_one_store_at_a_time_and_keeps_its_instance() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let first = Store::open(directory.path()).await?;
    assert_eq!(Store::open(directory.path()).await.err().map(|error| error.code), Some(Code::Conflict));
    let instance = first.instance().to_owned();
    drop(first);
    assert_eq!(Store::open(directory.path()).await?.instance(), instance);
    Ok(())
}

#[tokio::test]
async fn a_backup_of_an_open_store_is_a_store_and_overwrites_nothing() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let elsewhere = tempfile::tempdir()?;
    let store = Store::open(directory.path()).await?;
    let file = elsewhere.path().join("lifeboat.db");
    store.commit(vec![conversation(), event(1, "a")]).await?;
    backup(directory.path(), &file).await?;
    store.commit(vec![event(2, "b")]).await?;
    assert!(backup(directory.path(), &file).await.is_err_and(|error| error.detail.contains("exists")));
    let restored = Store::open(elsewhere.path()).await?;
    assert_eq!((restored.instance(), restored.events(TALK, 0, 9).await?), (store.instance(), vec![b"a".to_vec()]));
    Ok(())
}

/// With more than one thread, lone commits are made in place, and others elsewhere.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn commits_are_whole_and_seen_at_once_on_whichever_thread_they_are_made() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let store = Store::open(directory.path()).await?;
    store.commit(vec![conversation()]).await?;
    for seq in 1..=60 {
        let id = ActionId(Uuid::new_v4());
        let payload = if seq % 20 == 0 { "x".repeat(100_000) } else { "x".into() };
        let intent = || Write::Intent { id, owner: TALK.0, fingerprint: None, at: Timestamp::now(), intent: vec![] };
        if seq % 15 == 0 {
            assert!(store.commit(vec![intent(), event(seq - 1, "taken")]).await.is_err());
        }
        assert!(store.action(id).await?.is_none());
        store.commit(vec![intent(), event(seq, &payload)]).await?;
        assert!(store.action(id).await?.is_some());
    }
    assert_eq!(store.events(TALK, 0, 100).await?.len(), 60);
    Ok(())
}
