//! The image routes.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use lifeboat_tests::{
    Api, Replied, Reply, Result, SecondDocker, TestServer, Value, assert_contains, assert_has,
    docker::{BUSYBOX, Sweeper, docker},
    eventually, json, text,
};
use reqwest::Method;

/// The label makes the content new to the engine's cache.
pub fn context(sweeper: &Sweeper, dockerfile: &str, steps: &str) -> Result<Vec<u8>> {
    // A label alone would leave the steps to BuildKit's cache.
    let recipe = format!("FROM {BUSYBOX}\nLABEL {0}\nARG OWN=\"{0}\"\n{steps}", sweeper.label);
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in [(dockerfile, recipe.as_str()), ("cargo", "barrels\n")] {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, name, content.as_bytes())?;
    }
    Ok(archive.into_inner()?)
}

async fn build(api: &Api, query: &str, context: &[u8]) -> Result<Reply> {
    api.request(Method::POST, &format!("/api/images?{query}")).body(context.to_vec()).reply().await
}

/// What the build printed, and its last line.
fn told(reply: &Reply) -> Result<(Vec<String>, Value)> {
    reply.ok()?;
    assert_eq!(reply.header("content-type"), "application/x-ndjson");
    let mut lines: Vec<Value> = reply.text().lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let last = lines.pop().unwrap_or_default();
    Ok((lines.iter().map(|line| text(line, "text").to_owned()).collect(), last))
}

#[tokio::test]
async fn a_hundred_callers_cause_one_build() -> Result<()> {
    let sweeper = Sweeper::unique();
    let server = TestServer::docker().start().await?;
    let context = context(&sweeper, "Dockerfile", "RUN sleep 1; echo ran $(cat /proc/sys/kernel/random/uuid)")?;
    let mut runs = BTreeSet::new();
    let mut names = BTreeSet::new();
    for reply in try_join_all((0..100).map(|_| build(&server, "", &context))).await? {
        let (log, last) = told(&reply)?;
        assert_has!(last, {"kind": "image"});
        runs.extend(log.into_iter().filter(|line| line.starts_with("ran ")));
        names.insert(text(&last, "name").to_owned());
    }
    assert_eq!((runs.len(), names.len()), (1, 1), "{runs:?} {names:?}");
    let (log, again) = told(&build(&server, "", &context).await?)?;
    assert!(log.is_empty() && names.contains(text(&again, "name")), "{log:?} {again}");
    assert_eq!(server.data_dir().join("spool").read_dir()?.count(), 0);
    Ok(())
}

#[tokio::test]
async fn a_built_image_has_its_files_and_arguments_and_can_be_looked_up() -> Result<()> {
    let sweeper = Sweeper::unique();
    let server = TestServer::docker().start().await?;
    let context = context(&sweeper, "ci/Recipe", "ARG PORT\nENV PORT=$PORT\nCOPY cargo /hold/")?;
    let (_, built) = told(&build(&server, "dockerfile=ci/Recipe&arg=PORT%3Da%3Db+c&arg=UNUSED=1", &context).await?)?;
    let name = text(&built, "name");
    assert_has!(server.get(&format!("/api/images?name={name}")).await?.ok()?, {"name": name});
    assert_has!(server.post("/api/images/pull", json!({"name": name})).await?.ok()?, {"name": name});
    let runtime = server.runtime(json!({"image": name})).await?;
    assert_eq!(runtime.sh("cat /hold/cargo; echo $PORT").await?, "barrels\na=b c");

    let confined = server.with_key(text(&runtime.runtime().await?, "key"));
    build(&confined, "", b"").await?.problem(403, "forbidden")?;
    confined.get(&format!("/api/images?name={name}")).await?.problem(403, "forbidden")?;
    confined.post("/api/images/pull", json!({"name": name})).await?.problem(403, "forbidden")?;
    Ok(())
}

#[tokio::test]
async fn a_build_or_a_pull_that_fails_names_the_cause() -> Result<()> {
    let sweeper = Sweeper::unique();
    let server = TestServer::docker().start().await?;
    let context = context(&sweeper, "Dockerfile", "RUN echo no $((6 * 7)) sails; exit 3")?;
    let (_, last) = told(&build(&server, "", &context).await?)?;
    assert_has!(last, {"kind": "error", "problem": {"code": "engine_refused", "retryable": false}});
    assert_contains!(text(&last["problem"], "detail"), "no 42 sails");
    for (query, body, cause) in [
        ("dockerfile=Other", &context[..], "no file named Other"),
        ("", b"FROM text", "the build context"),
        ("arg=NAME", &context, "NAME=value"),
        ("tag=x", &context, "`tag`"),
    ] {
        assert_contains!(build(&server, query, body).await?.problem(422, "invalid_request")?, cause);
    }
    let missing = "127.0.0.1:1/missing";
    server.get(&format!("/api/images?name={missing}")).await?.problem(404, "not_found")?;
    let pull = server.post("/api/images/pull", json!({"name": missing})).await?;
    assert_contains!(pull.problem(422, "image_unavailable")?, missing);
    Ok(())
}

#[tokio::test]
async fn a_build_is_buildkits_follows_its_base_and_can_be_forced() -> Result<()> {
    let sweeper = Sweeper::unique();
    let server = TestServer::docker().start().await?;
    let name_of = async |query: &str, context: &[u8]| {
        let (_, last) = told(&build(&server, query, context).await?)?;
        assert_has!(last, {"kind": "image"});
        Result::<_>::Ok(text(&last, "name").to_owned())
    };
    let base = format!("lifeboat-test/base:{}", uuid::Uuid::new_v4());
    let steps = format!(
        "FROM {base} AS wanted\nARG TARGETOS\nCOPY --chmod=750 cargo /cargo\n\
         RUN --mount=type=bind,source=cargo,target=/in echo $TARGETOS $AGE $(stat -c %a /cargo) $(cat /in) > /made\n\
         RUN cat /proc/sys/kernel/random/uuid > /chance\nFROM wanted\nRUN false"
    );
    let app = context(&sweeper, "Dockerfile", &steps)?;
    let mut chances = BTreeSet::new();
    for (age, query) in [("old", "target=wanted"), ("new", "target=wanted"), ("new", "target=wanted&force=true")] {
        docker(&["tag", &name_of("", &context(&sweeper, "Dockerfile", &format!("ENV AGE={age}"))?).await?, &base])
            .await?;
        let sandbox = server.runtime(json!({"image": name_of(query, &app).await?})).await?;
        assert_eq!(sandbox.sh("cat /made").await?, format!("linux {age} 750 barrels"));
        chances.insert(sandbox.sh("cat /chance").await?);
    }
    assert_eq!(chances.len(), 3);
    Ok(())
}

#[tokio::test]
async fn a_built_image_is_removed_once_nothing_has_used_it_for_long() -> Result<()> {
    let sweeper = Sweeper::unique();
    let settings = "[builds]\nkeep_days = 0.00005\n[runtimes]\nsweep_seconds = 0.1";
    let server = TestServer::docker().config(settings).start().await?;
    let built = async |steps| {
        let (_, last) = told(&build(&server, "", &context(&sweeper, "Dockerfile", steps)?).await?)?;
        Result::<_>::Ok(text(&last, "name").to_owned())
    };
    let is_gone = async |name: &str| Ok(server.get(&format!("/api/images?name={name}")).await?.status == 404);
    let used = built("ENV USED=yes").await?;
    let sandbox = server.runtime(json!({"image": used})).await?;
    let unused = built("ENV USED=no").await?;
    eventually("the unused image goes", async || is_gone(&unused).await).await?;
    assert!(!is_gone(&used).await?);
    server.delete(&sandbox.runtime_path()).await?.ok()?;
    eventually("the other goes too", async || is_gone(&used).await).await
}

#[tokio::test]
async fn a_heredoc_is_run_on_a_second_daemon_of_a_current_version() -> Result<()> {
    let daemon = SecondDocker::start(json!({})).await?;
    let server = TestServer::docker().env("DOCKER_HOST", &daemon.host).start().await?;
    let context = context(&Sweeper::unique(), "Dockerfile", "RUN <<END\necho made > /made\nEND")?;
    let (_, last) = told(&build(&server, "", &context).await?)?;
    assert_has!(last, {"kind": "image"});
    assert_eq!(server.runtime(json!({"image": last["name"]})).await?.sh("cat /made").await?, "made");
    Ok(())
}
