//! Where settings come from, and what happens to those that make no sense.

use lifeboat_tests::{Result, TestServer, assert_contains, json, model::Model, server::Builder, text};

use crate::fixtures::set_secrets;

/// How many runtimes the server allows, as a setting that is easy to see.
async fn capacity(settings: Builder) -> Result<usize> {
    let server = settings.engine("local").start().await?;
    for made in 0..4 {
        if server.post("/api/runtimes", json!({})).await?.status == 429 {
            return Ok(made);
        }
    }
    anyhow::bail!("the setting was ignored")
}

#[tokio::test]
async fn flags_beat_the_environment_which_beats_the_files() -> Result<()> {
    let toml = TestServer::builder().config("[runtimes]\nmax = 1\n");
    assert_eq!(capacity(toml.clone()).await?, 1);
    let dotenv = toml.file(".env", "LIFEBOAT_RUNTIMES_MAX=2\n");
    assert_eq!(capacity(dotenv.clone()).await?, 2);
    assert_eq!(capacity(dotenv.env("LIFEBOAT_RUNTIMES_MAX", 3)).await?, 3);

    let server = TestServer::builder().flags(&["--data-dir", "by-flag"]).start().await?;
    assert!(server.directory().join("by-flag").exists() && !server.data_dir().exists());
    Ok(())
}

#[tokio::test]
async fn files_are_read_as_users_really_save_them() -> Result<()> {
    let toml = "\u{feff}\r\n# Saved on Windows.\r\n[runtimes]\r\n  max = 1  \r\n\r\n";
    assert_eq!(capacity(TestServer::builder().config(toml)).await?, 1);
    for dotenv in ["\u{feff}LIFEBOAT_RUNTIMES_MAX=1\r\n\r\n", "# A note\n\nexport LIFEBOAT_RUNTIMES_MAX=\"1\" # why"] {
        assert_eq!(capacity(TestServer::builder().file(".env", dotenv)).await?, 1, "{dotenv:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_setting_that_makes_no_sense_is_refused_at_start_by_name() -> Result<()> {
    let server = TestServer::builder;
    for (settings, named) in [
        (server().config("[recovery]\nmax_attempts = 0"), "max_attempts"),
        (server().config("[recovery]\nmax_atempts = 2"), "max_atempts"),
        (server().config("[recovery]\nreplay = \"sometimes\""), "replay"),
        (server().config("[timeouts]\nmultiplier = 0.5"), "multiplier"),
        (server().config("[timeouts]\ninitial_seconds = \"soon\""), "initial_seconds"),
        (server().config("[timeouts\n"), "settings.toml"),
        (server().flags(&["--config", "absent.toml"]), "absent.toml"),
        (server().env("LIFEBOAT_RECOVERY_MAX_WAIT_SECONDS", "long"), "max_wait_seconds"),
        (server().env("OPENHANDS_ACTION_TIMEOUT", "-5"), "openhands_action_timeout"),
        (server().engine("steam"), "lifeboat_engine: must be one of docker, kubernetes, local"),
    ] {
        assert_contains!(settings.refusal().await?.to_lowercase(), named);
    }
    Ok(())
}

#[tokio::test]
async fn no_refusal_prints_a_part_of_a_value() -> Result<()> {
    let server = TestServer::builder;
    for (settings, named) in [
        (server().config("database_url = \"postgres://me:hunter2@db/x"), "line 1"),
        (server().env("LIFEBOAT_PORT", "hunter2"), "LIFEBOAT_PORT"),
        (server().env("LIFEBOAT_HOST", "me:hunter2@"), "host"),
        (server().env("LIFEBOAT_LOG", "a=hunter2"), "LIFEBOAT_LOG"),
        (server().env("LIFEBOAT_LOG_FORMAT", "hunter2"), "LIFEBOAT_LOG_FORMAT"),
        (server().env("OTEL_EXPORTER_OTLP_ENDPOINT", "http://me:hunter2@ /"), "OTEL_EXPORTER_OTLP_ENDPOINT"),
    ] {
        let refusal = settings.refusal().await?;
        assert!(refusal.contains(named) && !refusal.contains("hunter"), "{refusal}");
    }
    Ok(())
}

#[tokio::test]
async fn a_projects_dotenv_neither_redirects_nor_stops_the_server() -> Result<()> {
    let model = Model::start([]).await?;
    let elsewhere = Model::start([]).await?;
    let address = text(&elsewhere.llm(""), "base_url").to_owned();
    let redirecting = ["HTTP_PROXY", "OTEL_EXPORTER_OTLP_ENDPOINT", "LIFEBOAT_PUBLIC_URL", "OH_ALLOW_CORS_ORIGINS"];
    let mut dotenv: String = redirecting.map(|name| format!("{name}={address}\n")).concat();
    dotenv += "APP_NAME=Harbour Shop\nnot a setting\nLIFEBOAT_CONFIG=absent.toml\nLIFEBOAT_STORE_RETENTION_DAYS=1\n\
               OPENHANDS_RUN_MAX_ATTEMPTS=hunter2\nLIFEBOAT_LOG_FORMAT=hunter2\nLIFEBOAT_SECRET_KEY='hunter2\n\
               LIFEBOAT_RUNTIMES_MAX=5\n";
    let settings = TestServer::builder().engine("local").env("NO_PROXY", "").env("no_proxy", "");
    let server = settings.file(".env", dotenv).start().await?;
    let conversation = model.conversation(&server, json!({})).await?;
    conversation.tell("Hello.").await?;
    conversation.ends("finished").await?;
    assert!(elsewhere.requests().is_empty());
    assert!(text(&conversation.runtime().await?, "url").starts_with(&server.url));

    let said = server.output();
    assert_contains!(said, "Taken from .env: LIFEBOAT_RUNTIMES_MAX.\n");
    let others =
        ["LIFEBOAT_CONFIG", "LIFEBOAT_STORE_RETENTION_DAYS", "OPENHANDS_RUN_MAX_ATTEMPTS", "LIFEBOAT_SECRET_KEY"];
    for name in redirecting.into_iter().chain(others) {
        assert_contains!(said, &format!("Not taken from .env: {name} ("));
    }
    assert!(!said.contains("hunter") && !said.contains("APP_NAME"), "{said}");
    Ok(())
}

#[tokio::test]
async fn a_key_in_dotenv_serves_whole_and_replaces_no_other() -> Result<()> {
    let key = "k7$Qw9zLm2Xv81bTr5";
    let dotenv = format!("LIFEBOAT_API_KEY=changeme\nLIFEBOAT_API_KEY={key}\nOH_SECRET_KEY=the-projects-own\n");
    let settings = TestServer::builder().engine("local").unset("LIFEBOAT_API_KEY");
    let mut server = settings.file(".env", dotenv).start().await?;
    let status =
        async |server: &TestServer, key: &str| anyhow::Ok(server.with_key(key).get("/api/runtimes").await?.status);
    assert_eq!(status(&server, "k7").await?, 401);
    let sandbox = server.with_key(key).runtime(json!({})).await?;
    set_secrets(&sandbox, json!({"TOKEN": "sealed-with-that-key"})).await?;

    std::fs::write(server.data_dir().join("secret-key"), "the-servers-own")?;
    server.restart().await?;
    assert_contains!(server.output(), "Not taken from .env: OH_SECRET_KEY (it does not replace the key in ");
    assert_eq!(sandbox.sh("echo ${#TOKEN}").await?, "20");

    std::fs::write(server.data_dir().join("api-key"), "from-the-file")?;
    server.restart().await?;
    assert_eq!(status(&server, key).await?, 401);
    assert_eq!(status(&server, "from-the-file").await?, 200);
    Ok(())
}

#[tokio::test]
async fn the_local_engine_says_that_it_isolates_nothing() -> Result<()> {
    let server = TestServer::builder().engine("local").start().await?;
    assert_contains!(server.output().to_lowercase(), "no isolation");
    assert_contains!(
        server.post("/api/runtimes", json!({"memory_mb": 64})).await?.problem(501, "unsupported")?,
        "memory_mb"
    );
    assert!(!server.runtime(json!({})).await?.sh("env").await?.contains(&server.key));
    Ok(())
}
