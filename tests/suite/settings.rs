//! Where settings come from, and what happens to those that make no sense.

use lifeboat_tests::{Result, TestServer, assert_contains, json, server::Builder};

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
        (server().file(".env", "OPENHANDS_RUN_MAX_ATTEMPTS=many"), "openhands_run_max_attempts"),
        (server().file(".env", "not a setting"), ".env"),
        (server().engine("steam"), "steam"),
    ] {
        assert_contains!(settings.refusal().await?.to_lowercase(), named);
    }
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
