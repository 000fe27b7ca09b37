//! No output or input ends a runtime, however little memory or CPU it has.

use lifeboat_tests::{Result, TestServer, assert_contains, assert_has, json, text};

const MAX_OUTPUT_BYTES: usize = 64 << 20;

#[tokio::test]
async fn more_than_a_runtimes_memory_goes_in_and_comes_out() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let sandbox = server.runtime(json!({"memory_mb": 20})).await?;
    let content = format!("{}\n", "x".repeat(999)).repeat(22_000);
    let written = sandbox.act(json!({"kind": "write", "path": "long", "content": content})).await?;
    assert_has!(written, {"status": "completed"});
    let exec = json!({"kind": "exec", "argv": ["cat", "long"], "max_output_bytes": MAX_OUTPUT_BYTES});
    assert!(text(&sandbox.act(exec).await?, "stdout") == content);
    assert_has!(sandbox.act(json!({"kind": "grep", "pattern": "x"})).await?, {"status": "completed", "truncated": true});

    let edit = sandbox.act(json!({"kind": "edit", "path": "long", "old": "x", "new": content[..5_000_000]})).await?;
    assert_has!(edit, {"status": "failed", "error": {"code": "invalid_argument"}});
    assert_contains!(text(&edit["error"], "message"), "memory");
    assert_has!(sandbox.runtime().await?, {"status": "ready", "generation": 1});
    Ok(())
}

#[tokio::test]
async fn a_huge_outcome_that_the_first_release_left_in_the_journal_ends_no_guest() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let sandbox = server.runtime(json!({"memory_mb": 20})).await?;
    let leave_outcome = r#"id=00000000-0000-0000-0000-000000000001; {
        printf '\n{"finished":{"action_id":"%s","status":"completed","exit_code":0,"output":"' $id
        head -c 30M /dev/zero | tr '\0' x
        printf '","truncated":false,"attempts":1,"recoveries":[],"error":null}}'
    } > /.lifeboat/state/journal/$id.1"#;
    sandbox.sh(leave_outcome).await?;
    sandbox.kill_container().await?;
    sandbox.sh("while ls /.lifeboat/state/journal/00000000-*; do sleep 0.05; done").await?;
    assert_has!(sandbox.runtime().await?, {"status": "ready", "generation": 2});
    Ok(())
}

#[tokio::test]
async fn a_guest_with_little_cpu_hands_over_a_large_answer_without_being_taken_for_hung() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let sandbox = server.conversation(json!({"cpus": 0.05})).await?;
    let exec = json!({"kind": "exec", "argv": ["head", "-c", "2M", "/dev/zero"], "max_output_bytes": MAX_OUTPUT_BYTES});
    let answer = sandbox.act(exec).await?;
    assert_eq!((text(&answer, "stdout").len(), &answer["recoveries"]), (2 << 20, &json!([])));
    Ok(())
}

#[tokio::test]
async fn a_move_into_the_workspace_keeps_what_a_rename_would_and_the_workspace_itself_stays() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let sandbox = server.runtime(json!({})).await?;
    let describe = "stat -c '%N %a %u %h %Y' . *";
    let set_up = "mkdir /tmp/a; cd /tmp/a; echo x > f; ln f twin; ln -s f link; mkfifo fifo; chown 7 f; chmod 751 f";
    let before = sandbox.sh(&format!("({set_up}; touch -hd 2001-01-01 . *; {describe} | tail -n +2)")).await?;
    assert_has!(sandbox.act(json!({"kind": "move", "path": "/tmp/a", "to": "b"})).await?, {"status": "completed"});
    let refused = sandbox.act(json!({"kind": "remove", "path": ".", "recursive": true})).await?;
    assert_has!(refused, {"error": {"code": "invalid_argument"}});
    assert_eq!(sandbox.sh(&format!("[ ! -e /tmp/a ] && cd b && {describe} | tail -n +2")).await?, before);
    Ok(())
}
