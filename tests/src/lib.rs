//! What the black-box tests, the chaos run and the benchmark share: the real binary, driven as a user drives it.
//!
//! Nothing here knows the server's internals. Whatever a value starts or creates is removed when it is dropped.

pub mod api;
pub mod bucket;
pub mod deployment;
pub mod docker;
pub mod kubernetes;
pub mod model;
pub mod origins;
pub mod postgres;
pub mod process;
pub mod proxy;
pub mod pytest;
pub mod replicas;
pub mod sandbox;
pub mod second_docker;
pub mod server;
pub mod small_disk;
pub mod wait;

use std::path::{Path, PathBuf};

pub use anyhow::{Context, Result};
pub use serde_json::{Value, json};

pub use crate::{
    api::{Api, Replied, Reply},
    origins::Origins,
    postgres::Postgres,
    proxy::EngineProxy,
    pytest::Pytest,
    replicas::Replicas,
    sandbox::Sandbox,
    second_docker::SecondDocker,
    server::TestServer,
    wait::{LONG_PATIENCE, PATIENCE, eventually, eventually_some, in_time},
};

/// A path in the checkout.
pub fn repository(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path.as_ref())
}

/// The program under test: `LIFEBOAT_BINARY`, else the workspace's debug build.
pub fn binary() -> PathBuf {
    let target = || std::env::var_os("CARGO_TARGET_DIR").map_or_else(|| repository("target"), repository);
    std::env::var_os("LIFEBOAT_BINARY").map_or_else(|| target().join("debug/lifeboat"), repository)
}

/// The address at which a server reaches whatever a test has started. A pod's loopback is not the test's.
pub fn host() -> String {
    std::env::var("CLUSTER_NODE").unwrap_or_else(|_| "127.0.0.1".into())
}

/// The string at `key`, or an empty one.
pub fn text<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_default()
}

/// The list at `key`, or an empty one.
pub fn list<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    object[key].as_array().map_or(&[], Vec::as_slice)
}

/// The value of `lifeboat_{name}` in the text of `/metrics`.
pub fn metric(metrics: &str, name: &str) -> Result<f64> {
    let value = metrics.lines().find_map(|line| line.strip_prefix("lifeboat_")?.strip_prefix(name)?.strip_prefix(' '));
    Ok(value.with_context(|| format!("there is no metric {name}"))?.parse()?)
}

/// Whether `actual` has every field of `expected`, at any depth. Lists must be of the same length.
pub fn has(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(_), Value::Object(fields)) => fields.iter().all(|(key, value)| has(&actual[key], value)),
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len() && actual.iter().zip(expected).all(|(one, other)| has(one, other))
        }
        _ => actual == expected,
    }
}

/// `assert_has!(observation, {"status": "completed", "recoveries": [{"cause": "oom"}]})`; see [`has`].
#[macro_export]
macro_rules! assert_has {
    ($actual:expr, $($expected:tt)+) => {
        match (&$actual, $crate::json!($($expected)+)) {
            (actual, expected) => assert!($crate::has(actual, &expected), "expected {expected}\n     got {actual}"),
        }
    };
}

/// `assert_contains!(text, "part")`, which shows the text when it fails.
#[macro_export]
macro_rules! assert_contains {
    ($text:expr, $part:expr) => {
        match (&$text, &$part) {
            (text, part) => assert!(text.contains(&part[..]), "{part:?} is not in {text:?}"),
        }
    };
}

/// The standard output of a program that succeeded.
pub fn stdout_of(command: &std::process::Command, output: std::io::Result<std::process::Output>) -> Result<String> {
    let words: Vec<_> = std::iter::once(command.get_program()).chain(command.get_args()).collect();
    let output = output.with_context(|| format!("cannot run {words:?}"))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    anyhow::ensure!(output.status.success(), "{words:?} ended with {}\n{stdout}\n{stderr}", output.status);
    Ok(stdout.trim_end().to_owned())
}

/// Runs a program to its successful end, and returns its standard output.
pub async fn output(command: &mut tokio::process::Command) -> Result<String> {
    let running = command.stdin(std::process::Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(LONG_PATIENCE, running).await.unwrap_or_else(|late| Err(late.into()));
    stdout_of(command.as_std(), output)
}

/// The same for a `Drop`, which cannot await.
pub fn output_blocking(program: impl AsRef<std::ffi::OsStr>, arguments: &[&str]) -> Result<String> {
    let mut command = std::process::Command::new("timeout");
    command.args(["--signal=KILL", &LONG_PATIENCE.as_secs().to_string()]).arg(program).args(arguments);
    let output = command.output();
    stdout_of(&command, output)
}
