//! The promises that both databases keep, and then those of each.

mod postgres;
mod sqlite;

use anyhow::Result;
use futures::future::join_all;
use jiff::Timestamp;
use lifeboat_protocol::{ActionId, Code, ConversationId, state::ExecutionStatus};
use lifeboat_store::{ConversationQuery, Outcome, Store, Write};
use uuid::Uuid;

const TALK: ConversationId = ConversationId(Uuid::from_u128(1));
const ACTION: ActionId = ActionId(Uuid::from_u128(2));

fn conversation() -> Write {
    let created_at = Timestamp::now();
    let status = ExecutionStatus::Idle;
    Write::PutConversation { id: TALK, runtime: Uuid::nil().into(), created_at, status, state: b"{}".into() }
}

fn event(seq: u64, payload: &str) -> Write {
    Write::Append { conversation: TALK, seq, at: Timestamp::now(), payload: payload.into() }
}

fn intent() -> Write {
    Write::Intent { id: ACTION, owner: TALK.0, fingerprint: None, at: Timestamp::now(), intent: b"7".into() }
}

async fn a_bad_commit_leaves_nothing_and_spares_those_batched_with_it(store: &Store) -> Result<()> {
    store.commit(vec![conversation()]).await?;
    let commits = [vec![event(1, "a")], vec![event(2, "half"), event(1, "clash")], vec![event(2, "b\0")]];
    let results = join_all(commits.map(|writes| store.commit(writes))).await;
    let codes: Vec<_> = results.into_iter().map(|result| result.err().map(|error| error.code)).collect();
    assert_eq!(codes, [None, Some(Code::StoreFailed), None]);
    assert_eq!(store.events(TALK, 0, 10).await?, [&b"a"[..], b"b\0"]);
    Ok(())
}

async fn an_intent_is_unfinished_until_its_outcome_is_stored(store: &Store) -> Result<()> {
    store.commit(vec![conversation(), intent()]).await?;
    assert_eq!(store.unfinished_actions().await?, [ACTION]);
    assert_eq!(store.intent(ACTION).await?, Some(b"7".into()));
    store.commit(vec![event(1, "done"), Write::Outcome(ACTION, Outcome::Event(1))]).await?;
    assert!(store.unfinished_actions().await?.is_empty() && store.intent(ACTION).await?.is_none());
    assert_eq!(store.action(ACTION).await?.and_then(|action| action.outcome_bytes), Some(4));
    assert_eq!(store.outcome(ACTION).await?, Some(b"done".into()));
    Ok(())
}

async fn deleting_a_conversation_takes_all_that_it_owns(store: &Store) -> Result<()> {
    let notes = [Write::document("note", "its", Some(TALK.0), &1)?, Write::document("note", "other", None, &2)?];
    store.commit([conversation(), event(1, "a"), intent()].into_iter().chain(notes).collect()).await?;
    store.commit(vec![Write::DeleteConversation(TALK)]).await?;
    assert!(store.conversation(TALK).await?.is_none() && store.action(ACTION).await?.is_none());
    assert!(store.events(TALK, 0, 10).await?.is_empty());
    assert_eq!(store.documents::<u8>("note", "").await?, [2]);
    Ok(())
}

async fn a_page_of_events_ends_at_its_limit_or_its_size(store: &Store) -> Result<()> {
    let large = "x".repeat(8 << 20);
    store.commit(vec![conversation(), event(1, "a"), event(2, "b"), event(3, &large), event(4, "d")]).await?;
    for (after, limit, length) in [(0, 2, 2), (0, 9, 3), (3, 9, 1), (4, 9, 0), (u64::MAX, 9, 0)] {
        assert_eq!(store.events(TALK, after, limit).await?.len(), length, "after {after}");
        assert_eq!(
            store.events_bytes(TALK, after, limit).await?,
            store.events(TALK, after, limit).await?.concat().len()
        );
    }
    assert_eq!(store.conversation(TALK).await?.and_then(|stored| stored.last_event).map(|(seq, _)| seq), Some(4));
    Ok(())
}

async fn conversations_are_found_by_every_filter(store: &Store) -> Result<()> {
    store.commit(vec![conversation(), event(1, "a")]).await?;
    let matching = || ConversationQuery {
        runtimes: Some(vec![Uuid::max().into(), Uuid::nil().into()]),
        runtime: Some(Uuid::nil().into()),
        status: Some(ExecutionStatus::Idle),
        quiet_since: Some(Timestamp::MAX),
        after: Some((Timestamp::UNIX_EPOCH, TALK)),
        from: Some(TALK),
        limit: Some(1),
        by_activity: true,
        newest_first: false,
    };
    assert_eq!(store.conversations(&matching()).await?, [TALK]);
    assert_eq!(store.count_conversations(&matching()).await?, 1);
    let backwards = ConversationQuery { after: Some((Timestamp::MAX, TALK)), newest_first: true, ..matching() };
    assert_eq!(store.conversations(&backwards).await?, [TALK]);
    for query in [
        ConversationQuery { from: Some(Uuid::max().into()), ..matching() },
        ConversationQuery { runtime: Some(Uuid::max().into()), ..matching() },
        ConversationQuery { runtimes: Some(Vec::new()), ..matching() },
        ConversationQuery { status: Some(ExecutionStatus::Running), ..matching() },
        ConversationQuery { quiet_since: Some(Timestamp::UNIX_EPOCH), ..matching() },
        ConversationQuery { after: Some((Timestamp::MAX, TALK)), ..matching() },
    ] {
        assert_eq!(store.conversations(&query).await?, [], "{query:?}");
    }
    Ok(())
}

async fn any_text_is_a_key_and_keys_sort_by_their_bytes(store: &Store) -> Result<()> {
    let keys = ["k/", "k/'); DROP TABLE documents; --", "k/B", "k/\\x?", "k/a", "k/a\0", "k/é"];
    let notes = keys.iter().rev().chain(&["k0"]).map(|key| Write::document("note", key, None, key));
    store.commit(notes.collect::<Result<_, _>>()?).await?;
    assert_eq!(store.documents::<String>("note", "k/").await?, keys);
    store.commit(vec![Write::DeleteDocument { kind: "note", key: "k/a\0".into() }]).await?;
    assert_eq!(store.document::<String>("note", "k/a\0").await?, None);
    assert_eq!(store.document::<String>("note", "k/a").await?.as_deref(), Some("k/a"));
    Ok(())
}

async fn any_large_payload_comes_back_as_it_was(store: &Store) -> Result<()> {
    let payloads = [r"'); \' \\ '' $$ ?".repeat(100_000) + "\\", "é\0'".repeat(400_000)];
    store.commit(vec![conversation(), event(1, &payloads[0]), event(2, &payloads[1])]).await?;
    assert!(store.events(TALK, 0, 2).await? == payloads.map(String::into_bytes));
    Ok(())
}

async fn a_runtimes_finished_actions_expire(store: &Store) -> Result<()> {
    let runtime = Write::PutRuntime { id: TALK.0.into(), record: b"1".into() };
    store.commit(vec![runtime, intent(), Write::ExpireActions { before: Timestamp::MAX }]).await?;
    store.commit(vec![Write::Outcome(ACTION, Outcome::Payload(b"done".into()))]).await?;
    assert_eq!(store.outcome(ACTION).await?, Some(b"done".into()));
    store.commit(vec![Write::ExpireActions { before: Timestamp::MAX }]).await?;
    assert!(store.action(ACTION).await?.is_none());
    assert_eq!(store.runtimes::<u8>().await?, [1]);
    store.commit(vec![Write::DeleteRuntime(TALK.0.into())]).await?;
    assert!(store.runtimes::<u8>().await?.is_empty());
    Ok(())
}

macro_rules! on_both_databases {
    ($($promise:ident),* $(,)?) => {$(
        mod $promise {
            #[tokio::test]
            async fn sqlite() -> anyhow::Result<()> {
                let directory = tempfile::tempdir()?;
                super::$promise(&lifeboat_store::Store::open(directory.path()).await?).await
            }

            #[tokio::test]
            async fn postgres() -> anyhow::Result<()> {
                let server = lifeboat_tests::Postgres::start().await?;
                super::$promise(&crate::postgres::open(&server.url(), 1).await?.0).await
            }
        }
    )*};
}

on_both_databases!(
    a_bad_commit_leaves_nothing_and_spares_those_batched_with_it,
    an_intent_is_unfinished_until_its_outcome_is_stored,
    deleting_a_conversation_takes_all_that_it_owns,
    a_page_of_events_ends_at_its_limit_or_its_size,
    conversations_are_found_by_every_filter,
    any_text_is_a_key_and_keys_sort_by_their_bytes,
    any_large_payload_comes_back_as_it_was,
    a_runtimes_finished_actions_expire,
);
