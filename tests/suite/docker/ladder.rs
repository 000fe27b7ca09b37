//! Each cause of a container's death, and each step of recovery.

use lifeboat_tests::{
    EngineProxy, Result, Sandbox, TestServer, assert_contains, assert_has,
    docker::{self, docker},
    eventually, json, list, text,
};

use crate::gate::{gated, hold, runs};

/// A conversation with a kept file, a file outside the kept paths, and state in its shell.
async fn lived_in(server: &TestServer) -> Result<Sandbox> {
    let sandbox = server.conversation(json!({})).await?;
    let state =
        "mkdir sub; cd sub; plain=1; export shared=2; twice() { echo $(($1 * 2)); }; umask 027; set -o noclobber";
    sandbox.step(&format!("echo inside > note; echo outside > /opt/note; {state}")).await?;
    Ok(sandbox)
}

const LOOK_AROUND: &str = "echo $PWD $plain $(printenv shared) $(twice 2) $(umask) $([[ -o noclobber ]] && echo C) \
    $(cat /workspace/note /opt/note 2>/dev/null)";
const ALL_THERE: &str = "/workspace/sub 1 2 4 0027 C inside outside\n";

#[tokio::test]
async fn a_killed_container_is_restarted_unasked_with_every_file_and_its_shell_state() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = lived_in(&server).await?;
    let container = sandbox.container().await?;
    sandbox.kill_container().await?;
    assert_has!(sandbox.until_logged("recovery").await?, {"cause": "killed", "method": "restart", "attempt": 1, "max_attempts": 3});
    sandbox.runtime_becomes(json!({"status": "ready", "generation": 2, "container_id": container})).await?;

    let next = sandbox.run(LOOK_AROUND).await?;
    assert_has!(next, {"output": ALL_THERE, "recoveries": [{"cause": "killed", "method": "restart", "lost": []}]});
    assert_contains!(text(&next["recoveries"][0], "message"), "retry 1 of 3");
    assert_has!(sandbox.run("true").await?, {"recoveries": []});
    Ok(())
}

#[tokio::test]
async fn a_removed_container_is_replaced_with_every_file() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = lived_in(&server).await?;
    let container = sandbox.container().await?;
    sandbox.remove_container().await?;
    assert_has!(sandbox.run(LOOK_AROUND).await?, {
        "output": ALL_THERE,
        "recoveries": [{"cause": "removed", "method": "migrate", "lost": []}],
    });
    assert_ne!(sandbox.container().await?, container);
    Ok(())
}

#[tokio::test]
async fn with_the_history_off_a_removed_workspace_is_named_as_lost() -> Result<()> {
    let mut server = TestServer::docker().env("LIFEBOAT_HISTORY_ENABLED", false).start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.sh("echo inside > note; echo outside > /opt/note; plain=1").await?;
    server.wipe_engine().await?;
    assert_has!(sandbox.run("ls").await?, {
        "output": "",
        "recoveries": [{"cause": "removed", "lost": ["processes", "shell_state", "files_outside_workspace", "workspace"]}],
    });
    Ok(())
}

#[tokio::test]
async fn a_container_that_runs_out_of_memory_is_restarted() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({"memory_mb": 64})).await?;
    // Makes the container's first process the kernel's choice.
    let hog = "echo 0 > /proc/$$/oom_score_adj; echo 1000 > /proc/1/oom_score_adj; python3 -c 'b\"x\" * (256 << 20)'";
    assert_has!(sandbox.run(hog).await?, {"status": "interrupted", "recoveries": [{"cause": "oom", "method": "restart"}]});
    assert_eq!(sandbox.sh("echo back").await?, "back");
    Ok(())
}

#[tokio::test]
async fn a_paused_container_is_resumed_with_nothing_lost() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let location = hold(&sandbox, gated()).await?;
    docker(&["pause", &sandbox.container().await?]).await?;
    assert_has!(sandbox.until_logged("recovery").await?, {"cause": "unresponsive", "method": "reconnect"});
    sandbox.upload("go", "").await?;
    assert_has!(sandbox.outcome(&location).await?, {
        "status": "completed", "output": "before\nafter\n", "attempts": 1, "recoveries": [{"method": "reconnect", "lost": []}],
    });
    assert_has!(sandbox.runtime().await?, {"generation": 1});
    Ok(())
}

#[tokio::test]
async fn an_action_for_a_stopped_guest_runs_once_by_the_fallback() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = lived_in(&server).await?;
    docker(&["kill", "--signal", "STOP", &sandbox.container().await?]).await?;
    let observation = sandbox.run(&format!("echo run >> /workspace/runs; {LOOK_AROUND}")).await?;
    assert_has!(observation, {"status": "completed", "output": ALL_THERE, "attempts": 1});
    assert_has!(observation["recoveries"][0], {"cause": "unresponsive", "method": "fallback"});
    assert_eq!(sandbox.sh("cat /workspace/runs").await?, "run");
    assert_eq!(
        sandbox
            .sh("ls /.lifeboat/state/logs/backend_fallback_*.log >/dev/null && [ ! -e logs ] && echo logged")
            .await?,
        "logged"
    );
    Ok(())
}

#[tokio::test]
async fn a_guest_that_hangs_during_an_action_is_restarted() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let location = hold(&sandbox, gated()).await?;
    docker(&["kill", "--signal", "STOP", &sandbox.container().await?]).await?;
    assert_has!(sandbox.outcome(&location).await?, {
        "status": "interrupted", "output": "before\n", "recoveries": [{"cause": "unresponsive", "method": "restart"}],
    });
    assert_eq!(runs(&sandbox).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_starved_container_is_not_mistaken_for_a_dead_one() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({"cpus": 0.1})).await?;
    let busy = "for i in 1 2 3 4 5 6 7 8; do timeout 8 sh -c 'while :; do :; done' & done 2>/dev/null; wait";
    assert_has!(sandbox.run(busy).await?, {"status": "completed", "recoveries": []});
    assert!(sandbox.logged("recovery").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_container_that_will_not_start_is_migrated_with_every_file() -> Result<()> {
    let proxy = EngineProxy::start().await?;
    let server = TestServer::docker().env("DOCKER_HOST", proxy.host()).start().await?;
    let sandbox = server.conversation(json!({"image": docker::BUSYBOX})).await?;
    sandbox.step("echo inside > note; echo outside > /etc/note").await?;
    proxy.refuse(&format!("{}/start", sandbox.container().await?), 500, usize::MAX);
    sandbox.kill_container().await?;
    assert_has!(sandbox.run("cat note /etc/note").await?, {
        "output": "inside\noutside\n", "recoveries": [{"method": "migrate", "lost": []}],
    });
    assert_has!(json!(sandbox.logged("recovery").await?), [{"method": "restart", "attempt": 1}, {"method": "migrate", "attempt": 2}]);
    Ok(())
}

#[tokio::test]
async fn a_container_with_no_shell_left_goes_back_to_its_last_sound_step() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = lived_in(&server).await?;
    sandbox.run("rm /bin/bash /bin/sh; exit").await?;
    let next = sandbox.run("cat /workspace/note; ls /opt").await?;
    assert_has!(next, {"status": "completed", "output": "inside\nnote\n", "recoveries": [{"method": "reset"}]});
    assert!(list(&next["recoveries"][0], "lost").contains(&json!("files_outside_workspace")));
    Ok(())
}

#[tokio::test]
async fn a_caller_can_migrate_to_more_memory_and_deleting_leaves_nothing() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = lived_in(&server).await?;
    let old = sandbox.container().await?;
    let migrate = format!("{}/migrate", sandbox.runtime_path());
    let moved = server.post(&migrate, json!({"memory_mb": 300})).await?.expect(200)?;
    assert_has!(moved, {"status": "ready", "generation": 2});
    assert_has!(docker::inspect(text(&moved, "container_id")).await?, {"HostConfig": {"Memory": 300 << 20}});
    assert!(docker::inspect(&old).await.is_err());
    assert_has!(sandbox.run(LOOK_AROUND).await?, {"output": ALL_THERE, "recoveries": [{"method": "migrate"}]});

    server.delete(&sandbox.path).await?.ok()?;
    let label = format!("lifeboat.instance={}", server.instance);
    eventually("nothing is left", async || Ok(docker::labelled(&label)?.is_empty())).await
}

#[tokio::test]
async fn a_migration_that_the_engine_refuses_leaves_the_runtime_working() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.runtime(json!({"image": docker::BUSYBOX})).await?;
    sandbox.sh("echo outside > /etc/note").await?;
    let refused = server.post(&format!("{}/migrate", sandbox.path), json!({"runtime_class": "unheard-of"})).await?;
    assert_contains!(refused.problem(422, "engine_refused")?, "unheard-of");
    assert_has!(sandbox.run("cat /etc/note").await?, {"output": "outside\n", "recoveries": [{"cause": "requested"}]});
    Ok(())
}

#[tokio::test]
async fn a_recovery_names_the_jobs_that_it_ended_and_restarts_those_that_asked() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    for (job, restart) in [("watcher", true), ("builder", false)] {
        sandbox.act(json!({"kind": "job_start", "job": job, "command": "sleep 900", "restart": restart})).await?;
    }
    sandbox.remove_container().await?;
    let listed = sandbox.act(json!({"kind": "job_list"})).await?;
    assert_contains!(text(&listed["recoveries"][0], "message"), "ended: builder");
    assert_contains!(text(&listed["recoveries"][0], "message"), "started again: watcher");
    let mut jobs: Vec<_> = list(&listed, "jobs").iter().map(|job| (text(job, "name"), text(job, "status"))).collect();
    jobs.sort();
    assert_eq!(jobs, [("builder", "lost"), ("watcher", "running")]);
    Ok(())
}

#[tokio::test]
async fn attempts_are_counted_afresh_after_each_success() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    for _ in 0..4 {
        sandbox.kill_container().await?;
        assert_contains!(text(&sandbox.run("true").await?["recoveries"][0], "message"), "retry 1 of 3");
    }
    Ok(())
}

#[tokio::test]
async fn each_conversation_on_a_shared_runtime_gets_the_notice_once() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let join = json!({"runtime_id": server.runtime(json!({})).await?.id});
    let first = server.conversation_from(join.clone()).await?;
    let second = server.conversation_from(join.clone()).await?;
    first.kill_container().await?;
    for conversation in [first, second] {
        assert_has!(conversation.run("true").await?, {"recoveries": [{"cause": "killed"}]});
        assert_has!(conversation.run("true").await?, {"recoveries": []});
        assert_eq!(conversation.logged("recovery").await?.len(), 1);
    }
    assert_has!(server.conversation_from(join).await?.run("true").await?, {"recoveries": []});
    Ok(())
}
