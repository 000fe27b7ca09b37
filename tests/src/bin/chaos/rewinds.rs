//! Rewinds and collections, in a runtime of their own, while the other runtimes' faults strike the server and the engine.

use anyhow::ensure;
use lifeboat_tests::{Api, Result, Value, eventually_some, json, text};
use reqwest::Method;

use crate::stream::Stream;

/// Less than the versions take together.
pub const MAX_GB: f64 = 0.008;
const VERSIONS: usize = 10;
const WRITE: &str = "head -c 1000000 /dev/urandom > /opt/big; cp /opt/big copy; md5sum /opt/big copy";

/// `client` only lends its way of sending.
pub async fn outgrow_and_rewind(client: &Stream) -> Result<()> {
    let post = async |path: &str, body: Value| {
        let key = uuid::Uuid::new_v4().to_string();
        let request = |api: Api| api.request(Method::POST, path).json(&body);
        eventually_some(&format!("{path} succeeds"), async || client.resend(&key, request).await?.ok().map(Some)).await
    };
    let runtime = format!("/api/runtimes/{}", text(&post("/api/runtimes", json!({})).await?, "id"));
    let run =
        async |command: &str| post(&format!("{runtime}/actions"), json!({"kind": "run", "command": command})).await;
    let get = async |path: &str| client.resend("get", |api| api.request(Method::GET, path)).await?.ok();
    let mut versions = Vec::new();
    for _ in 0..VERSIONS {
        let sums = run(WRITE).await?["output"].take();
        let saved = async || {
            let state = get(&runtime).await?;
            ensure!(state["unsaved_actions"] == 0, "the runtime is {state}");
            Ok(Some(()))
        };
        eventually_some("the version is saved", saved).await?;
        let steps = get(&format!("{runtime}/history")).await?;
        versions
            .push((steps["items"].as_array().and_then(|steps| steps.last()).map(|last| last["step"].clone()), sums));
    }
    for (step, sums) in &versions[VERSIONS - 2..] {
        post(&format!("{runtime}/rewind"), json!({"step": step})).await?;
        let seen = run("md5sum /opt/big copy").await?;
        ensure!(seen["output"] == *sums, "step {step:?} had {sums}, and after a rewind to it there is {seen}");
    }
    let bytes = get(&runtime).await?["history_bytes"].as_f64().unwrap_or(f64::MAX);
    ensure!(bytes <= MAX_GB * 1e9, "the history takes {bytes} bytes");
    client.resend("delete", |api| api.request(Method::DELETE, &runtime)).await.map(drop)
}
