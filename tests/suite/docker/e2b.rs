//! The E2B dialect, with two releases of its SDK and the frameworks that are built on them.

use lifeboat_tests::{Pytest, Result, TestServer, assert_contains, json, pytest::e2b_variables, repository, text};

async fn suite(name: &str, server: &TestServer) -> Result<Pytest> {
    let suite = Pytest::new(name, server).await?;
    Ok(e2b_variables(server).into_iter().fold(suite, |suite, (name, value)| suite.env(name, value)))
}

#[tokio::test]
async fn the_current_sdk_and_smolagents_work() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    suite("e2b_sdk", &server).await?.run_with_outages(&mut server).await
}

#[tokio::test]
async fn an_older_sdk_and_openais_agents_work() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let basics = repository("tests/clients/e2b_sdk/test_basics.py");
    suite("e2b_older", &server).await?.args(&[&basics.to_string_lossy()]).run().await
}

#[tokio::test]
async fn the_local_engine_and_routes_that_we_lack_refuse_in_e2bs_shape() -> Result<()> {
    let server = TestServer::builder().engine("local").start().await?;
    for (path, named) in [("/v2/sandboxes", "local engine"), ("/volumes", "/volumes")] {
        let refusal = server.post(path, json!({"templateID": "base"})).await?.expect(501)?;
        assert_eq!(refusal["code"], 501);
        assert_contains!(text(&refusal, "message"), named);
    }
    Ok(())
}
