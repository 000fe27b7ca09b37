//! Steps, their changes, and going back to one, on any engine.

use lifeboat_tests::{Replied, Result, TestServer, assert_contains, assert_has, eventually, json, list, output, text};
use reqwest::Method;
use tokio::process::Command;

use super::steps_of;
use crate::gate::{gated, hold};

#[tokio::test]
async fn changes_are_listed_by_action_or_since_one_and_in_pages() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let folder = sandbox.sh("pwd").await?;
    let first = sandbox.step("mkdir d; echo a > old; echo a > gone; echo a > touched").await?;
    let second = sandbox.step("echo b >> old; rm gone; echo c > d/new; touch touched").await?;
    let quiet = sandbox.step("cat old").await?;
    sandbox.step("chmod +x d/new; echo d > last").await?;
    let changes = async |query: String| {
        let items = server.items(&format!("{}/changes?{query}", sandbox.runtime_path())).await?;
        let line = |item| format!("{} {}", text(item, "change"), text(item, "path").replace(&folder, "."));
        anyhow::Ok(items.iter().map(line).collect::<Vec<_>>().join(", "))
    };
    assert_eq!(changes(format!("action_id={second}")).await?, "added ./d/new, removed ./gone, modified ./old");
    assert_eq!(changes(format!("action_id={quiet}")).await?, "");
    assert_eq!(changes(format!("since={second}")).await?, "modified ./d/new, added ./last");

    let page = server.get(&format!("{}/changes?since={first}&limit=3", sandbox.runtime_path())).await?.ok()?;
    assert_eq!(list(&page, "items").len(), 3);
    assert_eq!(changes(format!("since={first}&page_id={}", text(&page, "next_page_id"))).await?, "modified ./old");
    let unknown = format!("{}/changes?action_id={}", sandbox.runtime_path(), uuid::Uuid::new_v4());
    server.get(&unknown).await?.problem(404, "not_found").map(drop)
}

#[tokio::test]
async fn git_makes_the_later_tree_of_the_earlier_one_and_a_patch() -> Result<()> {
    const BEFORE: &str = r"seq 50 > long; printf 'a\r\nb' > crlf; echo x > gone; echo x > tool; echo x > to-link";
    const AFTER: &str = r#"sed -i 's/^25$/x/' long; printf 'a\r\nc' > crlf; rm gone; chmod +x tool; ln -sf long to-link
        mkdir 'a b'; echo new > 'a b/"é'; : > empty"#;
    const LIST: &str = "find . ! -type d -printf '%p %y %l\\n' -type f -executable -print | sort; find . -type f | sort | xargs -d '\\n' md5sum";
    let server = TestServer::start().await?;
    let sandbox = server.runtime(json!({})).await?;
    sandbox.step(BEFORE).await?;
    let action = sandbox.step(AFTER).await?;
    let home = tempfile::tempdir()?;
    let patch = server.get(&format!("{}/patch?action_id={action}", sandbox.path)).await?;
    std::fs::write(home.path().join("patch"), patch.bytes)?;
    let script = format!("mkdir tree; cd tree; {BEFORE}; git apply ../patch; {LIST}");
    let patched = output(Command::new("bash").args(["-ec", &script]).env("LC_ALL", "C").current_dir(&home)).await?;
    assert_eq!(patched, sandbox.sh(&format!("(export LC_ALL=C; {LIST})")).await?);
    Ok(())
}

#[tokio::test]
async fn a_rewind_ends_processes_takes_the_shell_back_and_can_be_undone() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let good = sandbox.step("mkdir src; echo good > src/work; cd src; mood=calm").await?;
    sandbox.step("cd ..; rm -rf src; mood=rash; while :; do echo >> ticks; sleep 0.01; done &").await?;
    let rewound = sandbox.rewind(json!({"action_id": good})).await?.ok()?;
    let seen = sandbox.run("sleep 0.1; echo $mood $(cat work) $(ls ..)").await?;
    assert_has!(seen, {"output": "calm good src\n", "recoveries": [{"method": "rewind", "lost": ["processes"]}]});
    assert_contains!(text(&seen["recoveries"][0], "message"), "mood=calm");

    sandbox.rewind(json!({"step": rewound["previous_step"]})).await?.ok()?;
    assert_eq!(sandbox.sh("echo $mood *").await?, "rash ticks");
    Ok(())
}

#[tokio::test]
async fn a_repeated_rewind_takes_no_later_work_back() -> Result<()> {
    let mut server = TestServer::start().await?;
    let sandbox = server.runtime(json!({})).await?;
    let to = json!({"action_id": sandbox.step("echo one > note").await?});
    let path = format!("{}/rewind", sandbox.path);
    let request = || sandbox.api.request(Method::POST, &path).header("idempotency-key", "same").json(&to).reply();
    let first = request().await?.ok()?;
    sandbox.sh("echo two > note").await?;
    server.restart().await?;
    assert_eq!(request().await?.ok()?, first);
    assert_eq!(sandbox.sh("cat note").await?, "two");
    Ok(())
}

#[tokio::test]
async fn a_step_that_there_is_not_is_refused_and_the_nearest_is_named() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let running = hold(&sandbox, gated()).await?;
    let queued = sandbox.begin(json!({"kind": "run", "command": "echo next > next"})).await?;
    let merged = running.rsplit('/').next();
    assert_contains!(sandbox.rewind(json!({"action_id": merged})).await?.problem(409, "conflict")?, "under way");
    sandbox.upload("go", "").await?;
    let last = sandbox.outcome(&queued).await?;
    sandbox.saved().await?;
    assert_contains!(
        sandbox.rewind(json!({"action_id": merged})).await?.problem(409, "no_such_step")?,
        text(&last, "action_id")
    );
    sandbox.rewind(json!({"step": 9999})).await?.problem(409, "no_such_step")?;
    sandbox.rewind(json!({})).await?.problem(422, "invalid_request")?;
    assert_has!(sandbox.run("cat next").await?, {"output": "next\n", "recoveries": []});
    Ok(())
}

#[tokio::test]
async fn what_runs_in_the_background_is_saved_unasked() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.runtime(json!({})).await?;
    let action = sandbox.step("(sleep 1; echo late > late; sleep 900) &").await?;
    let changes = format!("{}/changes", sandbox.path);
    eventually("the file is saved", async || Ok(server.get(&changes).await?.text().contains("/late"))).await?;
    assert_contains!(json!(steps_of(&sandbox).await?).to_string(), action);
    Ok(())
}

#[tokio::test]
async fn a_fork_of_a_step_outlives_its_parent() -> Result<()> {
    let mut server = TestServer::start().await?;
    let parent = server.runtime(json!({"env": {"SHIP": "ark"}})).await?;
    let first = parent.step("echo first > stage").await?;
    parent.step("echo second > stage").await?;
    let early = server.runtime(json!({"from": {"runtime_id": parent.id, "action_id": first}})).await?;
    let present = server.runtime(json!({"from": {"runtime_id": parent.id}})).await?;
    server.delete(&parent.path).await?.ok()?;
    server.restart().await?;
    assert_eq!(present.sh("cat stage").await?, "second");
    early.step("echo $SHIP >> stage; cat stage > copy").await?;
    assert_eq!(early.sh("cat copy").await?, "first\nark");
    early.rewind(json!({"step": 1})).await?.ok()?;
    assert_eq!(early.sh("cat *").await?, "first");
    Ok(())
}

#[tokio::test]
async fn a_checkpoint_is_found_by_its_label_and_goes_at_the_end_of_its_lifetime() -> Result<()> {
    let server = TestServer::start().await?;
    let path = format!("{}/checkpoints", server.runtime(json!({})).await?.path);
    let lasting = server.post(&path, json!({"labels": {"stage": "base"}})).await?.expect(201)?;
    let brief = server.post(&path, json!({"ttl_seconds": 1})).await?.expect(201)?;
    assert_has!(json!(server.items("/api/checkpoints?label=stage=base").await?), [{"id": lasting["id"], "expires_at": null}]);
    let brief = format!("/api/checkpoints/{}", text(&brief, "id"));
    eventually("it has expired", async || Ok(server.get(&brief).await?.status == 404)).await?;
    assert_eq!(server.items("/api/checkpoints").await?.len(), 1);

    let keyed = |body| server.request(Method::POST, &path).header("idempotency-key", "once").json(&body).reply();
    let first = keyed(json!({"ttl_seconds": 600})).await?.expect(201)?;
    assert_eq!(keyed(json!({"ttl_seconds": 600})).await?.expect(201)?, first);
    keyed(json!({"ttl_seconds": 60})).await?.problem(422, "idempotency_mismatch")?;
    server.post(&path, json!({"ttl_seconds": -1})).await?.problem(422, "invalid_request").map(drop)
}

#[tokio::test]
async fn a_rewind_joins_a_moved_hard_link_with_the_name_that_stayed() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.runtime(json!({})).await?;
    sandbox.step("mkdir a c; echo 1 > a/f; ln a/f c/f").await?;
    let linked = sandbox.step("touch later").await?;
    sandbox.step("mv a moved").await?;
    sandbox.rewind(json!({"action_id": linked})).await?.ok()?;
    assert_eq!(sandbox.sh("echo 2 >> a/f; cat c/f").await?, "1\n2");
    Ok(())
}

#[tokio::test]
async fn a_patch_of_one_file_hides_secrets_only_if_it_is_asked_to() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.command("secrets", json!({"secrets": {"TOKEN": "a-long-secret-value"}})).await?;
    sandbox.step("echo $TOKEN | tee .env > other").await?;
    let path = format!("{}/patch?path=.env", sandbox.runtime_path());
    assert!(server.get(&path).await?.text().ends_with("+++ b/.env\n@@ -0,0 +1 @@\n+a-long-secret-value\n"));
    assert!(server.get(&format!("{path}&masked=true")).await?.text().ends_with("\n+<secret-hidden>\n"));
    Ok(())
}

#[tokio::test]
async fn a_keyed_rewind_whose_answer_was_never_stored_is_not_made_again() -> Result<()> {
    let mut server = TestServer::builder().start().await?;
    let sandbox = server.runtime(json!({})).await?;
    let to = json!({"action_id": sandbox.step("echo one > note").await?});
    sandbox.step("echo two > note").await?;
    let rewind = async || {
        let request = sandbox.api.request(Method::POST, &format!("{}/rewind", sandbox.path));
        request.header("idempotency-key", "once").json(&to).reply().await?.ok()
    };
    let first = rewind().await?;
    // As if the server had died just before that.
    server.kill().await?;
    let forget = "import sqlite3, sys; store = sqlite3.connect(sys.argv[1], isolation_level=None); \
                  assert store.execute(\"DELETE FROM documents WHERE kind = 'rewind'\").rowcount == 1";
    output(Command::new("python3").args(["-c", forget]).arg(server.data_dir().join("lifeboat.db"))).await?;
    server.restart().await?;
    sandbox.step("echo three >> note").await?;
    assert_has!(rewind().await?, {"step": first["step"], "previous_step": first["previous_step"]});
    assert_eq!(sandbox.sh("cat note").await?, "one\nthree");
    Ok(())
}

#[tokio::test]
async fn a_fork_that_is_rewound_to_its_start_has_neither_its_own_shells_nor_its_parents() -> Result<()> {
    let server = TestServer::start().await?;
    let parent = server.runtime(json!({})).await?;
    parent.step("export WHOSE=parent").await?;
    let fork = server.runtime(json!({"from": {"runtime_id": parent.id}})).await?;
    fork.step("export WHOSE=fork").await?;
    fork.rewind(json!({"step": 1})).await?.ok()?;
    assert_eq!(fork.sh("echo ${WHOSE-nobody}").await?, "nobody");
    Ok(())
}
