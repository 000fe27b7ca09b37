//! The log, its live stream, and snapshots of a conversation.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::try_join_all;
use lifeboat_tests::{Result, TestServer, Value, assert_has, json, text};

use crate::gate::gated;

fn numbers(events: &[Value]) -> Vec<u64> {
    events.iter().filter_map(|event| event["seq"].as_u64()).collect()
}

#[tokio::test]
async fn the_log_is_paged_with_no_gaps() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.conversation(json!({})).await?;
    for _ in 0..5 {
        sandbox.sh("true").await?;
    }
    let page =
        async |query: &str| server.items(&format!("{}/log?{query}", sandbox.path)).await.map(|page| numbers(&page));
    assert_eq!(page("").await?, Vec::from_iter(1..=10));
    assert_eq!(page("after=3&limit=4").await?, [4, 5, 6, 7]);
    assert!(page("after=10").await?.is_empty() && page("after=999").await?.is_empty());
    server.get(&format!("{}/log?after=first", sandbox.path)).await?.problem(422, "invalid_request").map(drop)
}

#[tokio::test]
async fn the_stream_shows_output_before_the_command_ends() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let mut follower = sandbox.follow(None).await?;
    sandbox.begin(gated()).await?;
    let action = follower.next().await?;
    assert_has!(action, {"seq": 1, "kind": "action"});
    let chunk = follower.through("output").await?.pop().unwrap();
    assert_has!(chunk, {"action_id": action["action_id"]});
    assert_eq!(text(&chunk, "text").trim(), "before");
    sandbox.upload("go", "").await?;
    assert_has!(follower.through("observation").await?.pop().unwrap(), {"seq": 2, "observation": {"exit_code": 0}});
    Ok(())
}

#[tokio::test]
async fn a_stream_resumes_after_its_last_event_with_none_missed_or_doubled() -> Result<()> {
    let mut server = TestServer::start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.sh("true").await?;
    server.restart().await?;
    let write = async {
        for _ in 0..50 {
            sandbox.sh("true").await?;
        }
        anyhow::Ok(())
    };
    let read = async {
        let mut seen = vec![1];
        while seen.last() < Some(&102) {
            let mut follower = sandbox.follow(seen.last().copied()).await?;
            seen.extend(numbers(&follower.through("observation").await?));
        }
        Ok(seen)
    };
    assert_eq!(tokio::try_join!(write, read)?.1, Vec::from_iter(1..=102));
    Ok(())
}

#[tokio::test]
async fn a_snapshot_always_agrees_with_its_last_seq_while_many_write() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = &server.conversation(json!({})).await?;
    let original = sandbox.state().await?;
    let finished = AtomicBool::new(false);
    let write = async {
        for _ in 0..40 {
            try_join_all(
                (0..8).map(|shell| sandbox.act(json!({"kind": "run", "command": ":", "shell": shell.to_string()}))),
            )
            .await?;
        }
        finished.store(true, Ordering::Relaxed);
        anyhow::Ok(())
    };
    let read = try_join_all((0..4).map(async |_| {
        let mut snapshots = Vec::new();
        while !finished.load(Ordering::Relaxed) {
            snapshots.push(sandbox.state().await?);
        }
        Ok(snapshots)
    }));
    let ((), readers) = tokio::try_join!(write, read)?;

    let log = sandbox.log().await?;
    assert_eq!(numbers(&log), Vec::from_iter(1..=640));
    assert!(original["workspace"].is_object());
    for snapshots in readers {
        assert!(!snapshots.is_empty() && snapshots.is_sorted_by_key(|snapshot| snapshot["last_seq"].as_u64()));
        for snapshot in snapshots {
            let latest = log.iter().find(|event| event["seq"] == snapshot["last_seq"]);
            let updated_at = latest.map_or(&original["created_at"], |event| &event["timestamp"]);
            assert_has!(snapshot, {"id": sandbox.id, "workspace": original["workspace"], "updated_at": updated_at});
        }
    }
    Ok(())
}
