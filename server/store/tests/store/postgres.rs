//! What only a database on the far side of a network can do to a store.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use lifeboat_protocol::Code;
use lifeboat_store::{Database, LeaseState, Replica, Store};
use lifeboat_tests::{PATIENCE, Postgres, eventually, in_time};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_util::sync::CancellationToken;

use crate::{TALK, conversation, event};

pub async fn open(url: &str, term: u64) -> Result<(Store, CancellationToken)> {
    open_with(url, term, PATIENCE).await
}

async fn open_with(url: &str, term: u64, patience: Duration) -> Result<(Store, CancellationToken)> {
    let database = connect(url, patience).await?;
    let term_over = CancellationToken::new();
    Ok((database.open(term, term_over.clone()).await?, term_over))
}

async fn connect(url: &str, patience: Duration) -> Result<Database> {
    Ok(Database::connect(url.parse().map_err(anyhow::Error::msg)?, patience).await?)
}

#[derive(Clone, Copy, PartialEq)]
enum Cut {
    BeforeTheCommit,
    BeforeItsAnswer,
}

/// A proxy that breaks the connection at the next commit, once for each cut that it is given.
async fn cutter(postgres: &Postgres) -> Result<(String, Arc<Mutex<Option<Cut>>>)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let port = postgres.port;
    let cut = Arc::<Mutex<_>>::default();
    let url = postgres.url().replace(&format!(":{port}/"), &format!(":{}/", listener.local_addr()?.port()));
    let next = cut.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, port, next.clone()));
        }
    });
    Ok((url, cut))
}

async fn relay(mut client: TcpStream, port: u16, next: Arc<Mutex<Option<Cut>>>) -> Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    let mut cut = None;
    loop {
        let mut asked = Vec::with_capacity(1 << 16);
        let mut answered = Vec::with_capacity(1 << 16);
        let length = tokio::select! {
            length = client.read_buf(&mut asked) => length?,
            length = server.read_buf(&mut answered) => length?,
        };
        if String::from_utf8_lossy(&asked).contains("EXECUTE") {
            cut = next.lock().take();
        }
        if length == 0 || cut == Some(Cut::BeforeTheCommit) || (cut.is_some() && !answered.is_empty()) {
            return Ok(());
        }
        server.write_all(&asked).await?;
        client.write_all(&answered).await?;
    }
}

#[tokio::test]
async fn a_lost_commit_a_lost_answer_and_a_crash_neither_drop_nor_double_an_event() -> Result<()> {
    let mut postgres = Postgres::start().await?;
    let (url, next) = cutter(&postgres).await?;
    let (store, term_over) = open(&url, 1).await?;
    store.commit(vec![conversation()]).await?;
    for (seq, cut) in [(1, Cut::BeforeItsAnswer), (2, Cut::BeforeTheCommit), (3, Cut::BeforeItsAnswer)] {
        *next.lock() = Some(cut);
        store.commit(vec![event(seq, &seq.to_string())]).await?;
        assert!(next.lock().is_none());
    }
    postgres.crash().await?;
    let (committed, read, started) =
        tokio::join!(store.commit(vec![event(4, "4")]), store.events(TALK, 0, 3), postgres.resume());
    started.and(Ok(committed?))?;
    assert_eq!((read?.len(), store.events(TALK, 0, 9).await?.concat()), (3, b"1234".to_vec()));
    assert!(!term_over.is_cancelled());
    Ok(())
}

#[tokio::test]
async fn a_commit_that_was_reported_failed_either_never_lands_or_voids_the_store() -> Result<()> {
    let mut postgres = Postgres::start().await?;
    let (url, next) = cutter(&postgres).await?;
    let (store, term_over) = open_with(&url, 1, Duration::ZERO).await?;
    store.commit(vec![conversation()]).await?;
    postgres.stop().await?;
    assert_eq!(store.commit(vec![event(1, "lost")]).await.map_err(|error| error.code), Err(Code::StoreFailed));
    assert_eq!(store.events(TALK, 0, 9).await.map_err(|error| error.code), Err(Code::StoreFailed));
    postgres.resume().await?;
    store.commit(vec![event(1, "kept")]).await?;
    assert!(!term_over.is_cancelled());

    *next.lock() = Some(Cut::BeforeItsAnswer);
    assert!(store.commit(vec![event(2, "landed")]).await.is_err());
    in_time("the store to void itself", term_over.cancelled()).await?;
    assert_eq!(store.events(TALK, 0, 9).await?.concat(), b"keptlanded");
    Ok(())
}

#[tokio::test]
async fn nothing_is_read_from_a_standby() -> Result<()> {
    let mut postgres = Postgres::start().await?;
    let (store, _) = open_with(&postgres.url(), 1, Duration::ZERO).await?;
    postgres.demote().await?;
    assert!(store.events(TALK, 0, 9).await.is_err(), "the old connection works");
    let refusal = store.events(TALK, 0, 9).await.map_err(|error| error.to_string());
    assert!(refusal.as_ref().is_err_and(|said| said.contains("read-only")), "{refusal:?}");
    Ok(())
}

#[tokio::test]
async fn a_later_term_ends_the_earlier_ones_lease_and_commits() -> Result<()> {
    let postgres = Postgres::start().await?;
    let database = connect(&postgres.url(), PATIENCE).await?;
    let candidate = |name: &str| Replica { name: name.into(), url: name.into(), keys: String::new() };
    let first = database.take_lease(0, &candidate("old"), PATIENCE).await?.unwrap();
    let (old, term_over) = open(&postgres.url(), first).await?;
    old.commit(vec![conversation()]).await?;
    assert_eq!(database.take_lease(first, &candidate("new"), PATIENCE).await?, None);
    assert!(database.renew_lease(first, Duration::ZERO).await?);
    eventually("it expires", async || Ok(database.lease().await?.state == LeaseState::Expired)).await?;
    let second = database.take_lease(first, &candidate("new"), PATIENCE).await?.unwrap();
    assert!(second > first);
    assert!(!database.renew_lease(first, PATIENCE).await?);

    let (new, _) = open(&postgres.url(), second).await?;
    assert!(old.commit(vec![event(1, "old")]).await.is_err() && term_over.is_cancelled());
    assert!(open(&postgres.url(), first).await.is_err());
    new.commit(vec![event(1, "new")]).await?;
    assert_eq!((new.instance(), new.events(TALK, 0, 9).await?.concat()), (old.instance(), b"new".to_vec()));
    Ok(())
}

#[tokio::test]
async fn a_database_that_lacks_the_latest_terms_still_begins_a_later_one() -> Result<()> {
    let candidate = Replica { name: "one".into(), url: "one".into(), keys: String::new() };
    let primary = Postgres::start().await?;
    let database = connect(&primary.url(), PATIENCE).await?;
    let mut term = 0;
    for _ in 0..3 {
        term = database.take_lease(term, &candidate, PATIENCE).await?.unwrap();
    }
    let behind = Postgres::start().await?;
    let next = connect(&behind.url(), PATIENCE).await?.take_lease(0, &candidate, PATIENCE).await?;
    assert!(next > Some(term), "{next:?} after {term}");
    Ok(())
}

#[tokio::test]
async fn a_database_that_says_its_disk_is_full_has_no_room() -> Result<()> {
    let postgres = Postgres::start().await?;
    let (store, _) = open(&postgres.url(), 1).await?;
    let refuse = "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS \
                  $$ BEGIN RAISE 'no space left' USING ERRCODE = 'disk_full'; END $$; \
                  CREATE TRIGGER full_disk BEFORE INSERT ON events EXECUTE FUNCTION refuse()";
    let (client, socket) = tokio_postgres::connect(&postgres.url(), tokio_postgres::NoTls).await?;
    tokio::spawn(socket);
    client.batch_execute(refuse).await?;
    store.commit(vec![conversation()]).await?;
    store.check_room().await?;
    assert!(store.commit(vec![event(1, "refused")]).await.is_err());
    assert_eq!(store.check_room().await.map_err(|error| error.code), Err(Code::StoreFailed));
    Ok(())
}
