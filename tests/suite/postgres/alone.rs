//! One server on PostgreSQL, and the way there from SQLite.

use lifeboat_tests::{
    Postgres, Result, TestServer, assert_contains, assert_has, eventually, json, output, server::lifeboat,
};

use crate::gate::{gated, hold, runs};

#[tokio::test]
async fn a_database_that_stays_away_fails_requests_by_name_and_loses_no_outcome() -> Result<()> {
    let mut postgres = Postgres::start().await?;
    let settings = TestServer::builder().flags(&["--database-url", &postgres.url()]);
    let server = settings.env("LIFEBOAT_STORE_WAIT_SECONDS", 0.5).env("LIFEBOAT_LOG", "debug").start().await?;
    let conversation = server.conversation(json!({})).await?;
    let location = hold(&conversation, gated()).await?;
    postgres.stop().await?;
    let refusal = server.get("/api/conversations").await?.problem(503, "store_failed")?;
    postgres.resume().await?;
    eventually("the server works again", async || conversation.upload("go", "").await.map(|()| true)).await?;
    assert_has!(conversation.outcome(&location).await?, {"status": "completed", "output": "before\nafter\n"});
    assert_eq!((runs(&conversation).await?, conversation.log().await?.len()), (1, 2));
    assert!(!(refusal + &server.output()).contains(Postgres::PASSWORD));
    Ok(())
}

#[tokio::test]
async fn a_wrong_password_a_missing_key_and_another_key_are_refused_by_name() -> Result<()> {
    let postgres = Postgres::start().await?;
    let settings = TestServer::builder().env("LIFEBOAT_DATABASE_URL", postgres.url());
    let first = settings.clone().start().await?;
    first.items("/api/runtimes").await?;
    let wrong = postgres.url().replace(Postgres::PASSWORD, &format!("{}2", Postgres::PASSWORD));
    for (settings, named) in [
        (settings.clone().env("LIFEBOAT_DATABASE_URL", wrong), "password authentication failed"),
        (settings.clone().env("LIFEBOAT_DATABASE_URL", postgres.url().replace("postgres:", "mysql:")), "DATABASE_URL"),
        (settings.clone().env("LIFEBOAT_ADVERTISE_URL", "10.0.0.5:8000"), "advertise_url"),
        (settings.clone().unset("LIFEBOAT_API_KEY"), "set LIFEBOAT_API_KEY"),
        (settings.clone().env("LIFEBOAT_API_KEY", "other"), "another LIFEBOAT_API_KEY"),
        (settings.clone().env("LIFEBOAT_SECRET_KEY", "other"), "LIFEBOAT_SECRET_KEY"),
    ] {
        let refusal = settings.refusal().await?;
        assert_contains!(refusal, named);
        assert!(!refusal.contains(Postgres::PASSWORD), "{refusal}");
    }
    Ok(())
}

#[tokio::test]
async fn a_copied_store_goes_on_with_its_sandbox_its_secrets_and_its_action_under_way() -> Result<()> {
    let (postgres, mut server) = tokio::try_join!(Postgres::start(), TestServer::start())?;
    let conversation = server.conversation(json!({})).await?;
    server.post(&format!("{}/secrets", conversation.path), json!({"secrets": {"TOKEN": "seven77"}})).await?.ok()?;
    let first = conversation.step("echo first > draft").await?;
    conversation.step("rm draft").await?;
    let location = hold(&conversation, gated()).await?;
    let directory = server.directory().to_owned();
    let key = server.key.clone();
    let url = postgres.url();
    let store = async |words: &[&str]| {
        let mut command = lifeboat(&directory);
        command.arg("store").args(words).args(["--data-dir", "data"]).env("LIFEBOAT_API_KEY", &key);
        output(&mut command.into()).await.unwrap_or_else(|error| error.to_string())
    };
    assert_contains!(store(&["backup", "backup.db"]).await, "Wrote backup.db");
    assert_contains!(store(&["copy", "--to", &url]).await, "in use by another Lifeboat server");
    server.kill().await?;
    assert_contains!(store(&["copy", "--to", &url]).await, "1  conversations");
    assert_contains!(store(&["copy", "--to", &url]).await, "already holds a store");

    for file in ["lifeboat.db", "secret-key"] {
        std::fs::remove_file(server.data_dir().join(file))?;
    }
    std::fs::remove_dir_all(server.data_dir().join("history"))?;
    server.restart_with(|settings| settings.flags(&["--database-url", &url])).await?;
    assert_has!(server.get("/health").await?.json(), {"instance": server.instance});
    conversation.upload("go", "").await?;
    assert_has!(conversation.outcome(&location).await?, {"output": "before\nafter\n", "recoveries": []});
    assert_eq!(conversation.sh("echo ${#TOKEN}").await?, "7");
    conversation.rewind(json!({"action_id": first})).await?.ok()?;
    assert_eq!(conversation.sh("cat draft").await?, "first");
    server.restart().await?;
    assert_eq!((conversation.sh("echo ${#TOKEN}").await?, runs(&conversation).await?), ("7".into(), 1));
    Ok(())
}
