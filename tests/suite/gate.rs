//! A command that a test can hold half-way, so that a fault meets it at a known point and no test sleeps.

use lifeboat_tests::{Result, Sandbox, Value, json};

pub const AWAIT_GO: &str = "while [ ! -e go ]; do sleep 0.05; done";

/// Prints `before`, adds a line to `runs`, waits for a file `go`, prints `after`, and makes a file `done`.
pub fn gated() -> Value {
    json!({"kind": "run", "command": format!("echo before; echo run >> runs; {AWAIT_GO}; echo after; touch done")})
}

/// Starts `action` in a conversation, and returns its location once its `before` has passed through the guest.
pub async fn hold(conversation: &Sandbox, action: Value) -> Result<String> {
    let mut follower = conversation.follow(conversation.state().await?["last_seq"].as_u64()).await?;
    let location = conversation.begin(action).await?;
    follower.through("output").await?;
    conversation.file_appears("runs").await?;
    Ok(location)
}

/// How many times the command was started.
pub async fn runs(sandbox: &Sandbox) -> Result<usize> {
    Ok(sandbox.download("runs").await?.text().lines().count())
}
