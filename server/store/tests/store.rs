use anyhow::Result;
use futures::future::join_all;
use jiff::Timestamp;
use lifeboat_protocol::{ActionId, Code, ConversationId, state::ExecutionStatus};
use lifeboat_store::{Outcome, Store, Write};
use uuid::Uuid;

const TALK: ConversationId = ConversationId(Uuid::from_u128(1));
const ACTION: ActionId = ActionId(Uuid::from_u128(2));

fn conversation() -> Write {
    let (created_at, status) = (Timestamp::now(), ExecutionStatus::Idle);
    Write::PutConversation { id: TALK, runtime: Uuid::nil().into(), created_at, status, state: b"{}".into() }
}

fn event(seq: u64, payload: &str) -> Write {
    Write::Append { conversation: TALK, seq, at: Timestamp::now(), payload: payload.into() }
}

fn intent() -> Write {
    Write::Intent { id: ACTION, owner: TALK.0, fingerprint: None, at: Timestamp::now(), intent: b"7".into() }
}

#[tokio::test]
async fn a_bad_commit_leaves_nothing_and_spares_those_batched_with_it() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let store = Store::open(directory.path()).await?;
    store.commit(vec![conversation()]).await?;
    let commits = [vec![event(1, "a")], vec![event(2, "half"), event(1, "clash")], vec![event(2, "b\0")]];
    let results = join_all(commits.map(|writes| store.commit(writes))).await;
    let codes: Vec<_> = results.into_iter().map(|result| result.err().map(|error| error.code)).collect();
    assert_eq!(codes, [None, Some(Code::StoreFailed), None]);
    assert_eq!(store.events(TALK, 0, 10).await?, [&b"a"[..], b"b\0"]);
    Ok(())
}

#[tokio::test]
async fn an_intent_is_unfinished_until_its_outcome_is_stored() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let store = Store::open(directory.path()).await?;
    store.commit(vec![conversation(), intent()]).await?;
    assert_eq!(store.unfinished_intents::<u8>().await?, [7]);
    store.commit(vec![event(1, "done"), Write::Outcome(ACTION, Outcome::Event(1))]).await?;
    assert!(store.unfinished_intents::<u8>().await?.is_empty());
    assert_eq!(store.action(ACTION).await?.and_then(|action| action.outcome), Some(b"done".into()));
    Ok(())
}

#[tokio::test]
async fn deleting_a_conversation_takes_all_that_it_owns() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let store = Store::open(directory.path()).await?;
    let notes = [Write::document("note", "its", Some(TALK.0), &1)?, Write::document("note", "other", None, &2)?];
    store.commit([conversation(), event(1, "a"), intent()].into_iter().chain(notes).collect()).await?;
    store.commit(vec![Write::DeleteConversation(TALK)]).await?;
    assert!(store.conversation(TALK).await?.is_none() && store.action(ACTION).await?.is_none());
    assert!(store.events(TALK, 0, 10).await?.is_empty());
    assert_eq!(store.documents::<u8>("note", "").await?, [2]);
    Ok(())
}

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
