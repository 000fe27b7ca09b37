//! A command through E2B's SDK, beside the same as a native `exec`.

use std::time::Duration;

use lifeboat_tests::{
    Result, TestServer, output,
    pytest::{e2b_variables, python_command, venv},
    repository,
};

use crate::row::{Row, Target};

pub async fn command() -> Result<Vec<Row>> {
    let server = TestServer::docker().start().await?;
    let mut python =
        python_command(&venv("tests/clients/e2b_sdk/requirements.txt").await?, "python", server.directory())?;
    let printed = output(python.arg(repository("tests/peers/time_e2b.py")).envs(e2b_variables(&server))).await?;
    let [whole, native, own] = serde_json::from_str::<[f64; 3]>(&printed)?.map(Duration::from_secs_f64);
    Ok(vec![
        Row::new("`commands.run(\"true\")` through E2B's SDK, p50", Target::None, whole)
            .beside("a native `exec`", native),
        Row::new("What it takes beyond that `exec`", Target::Within(2.0), whole.saturating_sub(native))
            .beside("the SDK on a server that does nothing", own),
    ])
}
