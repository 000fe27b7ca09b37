use anyhow::Result;
use lifeboat_protocol::Code;
use lifeboat_store::{Store, backup};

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
    let (directory, elsewhere) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let (store, file) = (Store::open(directory.path()).await?, elsewhere.path().join("lifeboat.db"));
    store.commit(vec![conversation(), event(1, "a")]).await?;
    backup(directory.path(), &file).await?;
    store.commit(vec![event(2, "b")]).await?;
    assert!(backup(directory.path(), &file).await.is_err_and(|error| error.detail.contains("exists")));
    let restored = Store::open(elsewhere.path()).await?;
    assert_eq!((restored.instance(), restored.events(TALK, 0, 9).await?), (store.instance(), vec![b"a".to_vec()]));
    Ok(())
}
