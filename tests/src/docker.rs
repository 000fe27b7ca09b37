//! The Docker engine, through its own command line, so that what a test sees does not pass through the server.

use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use serde_json::Value;

use crate::{output, output_blocking, repository};

/// With bash, git, curl, procps and Python.
pub const DEBIAN: &str = "lifeboat-test/debian";
pub const CHROMIUM: &str = "lifeboat-test/chromium";
pub const BUSYBOX: &str = "lifeboat-test/busybox";
/// Debian with `USER agent` (1000), `WORKDIR /app`, `VOLUME /data` and `GREETING=ahoy`.
pub const NONROOT: &str = "lifeboat-test/nonroot";

/// The output of a `docker` command that must succeed.
pub async fn docker(arguments: &[&str]) -> Result<String> {
    output(tokio::process::Command::new("docker").args(arguments)).await
}

/// The same for a `Drop`, which cannot await.
pub fn docker_blocking(arguments: &[&str]) -> Result<String> {
    output_blocking("docker", arguments)
}

pub async fn inspect(object: &str) -> Result<Value> {
    Ok(serde_json::from_str(&docker(&["inspect", "--format", "{{json .}}", object]).await?)?)
}

/// A container's address on its one network.
pub async fn address_of(container: &str) -> Result<String> {
    docker(&["inspect", "--format", "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", container]).await
}

/// False with no engine, or when `LIFEBOAT_TEST_ENGINE` names another.
pub fn available() -> bool {
    static AVAILABLE: LazyLock<bool> = LazyLock::new(|| {
        !std::env::var("LIFEBOAT_TEST_ENGINE").is_ok_and(|engine| engine != "docker")
            && docker_blocking(&["version"]).is_ok()
    });
    *AVAILABLE
}

/// Makes the test images, unless they are there.
pub fn ensure_images() -> Result<()> {
    static BUILT: LazyLock<Result<String>> = LazyLock::new(|| output_blocking(repository("tests/images/build"), &[]));
    BUILT.as_ref().map(drop).map_err(|error| anyhow!("cannot build the test images: {error:#}"))
}

/// In the order in which they can be removed.
const KINDS: [(&str, &[&str]); 4] =
    [("container", &["--all"]), ("volume", &[]), ("network", &[]), ("image", &["--all"])];

fn labelled_of_kind(kind: &str, flags: &[&str], label: &str) -> Result<Vec<String>> {
    let filter = format!("label={label}");
    let found = docker_blocking(&[&[kind, "ls", "--quiet", "--filter", &filter], flags].concat())?;
    Ok(found.lines().map(str::to_owned).collect())
}

/// The containers, volumes, networks and images with a label such as `lifeboat.runtime=ID`, each as `KIND NAME`.
pub fn labelled(label: &str) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for (kind, flags) in KINDS {
        all.extend(labelled_of_kind(kind, flags, label)?.iter().map(|name| format!("{kind} {name}")));
    }
    Ok(all)
}

/// Removes everything with its label when dropped.
#[derive(Debug)]
pub struct Sweeper {
    /// `NAME=VALUE`.
    pub label: String,
}

impl Sweeper {
    /// For all that a server makes: its runtimes, and then the volume that holds the guest.
    pub fn of_instance(instance: &str) -> [Self; 2] {
        ["instance", "guest"].map(|name| Self { label: format!("lifeboat.{name}={instance}") })
    }

    /// With a fresh label, for what a test makes by itself.
    pub fn unique() -> Self {
        Self { label: format!("lifeboat.test={}", uuid::Uuid::new_v4()) }
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        for (kind, flags) in KINDS {
            // A removal fails while the engine is still at work for a server that has just been killed.
            for _ in 0..5 {
                let names = labelled_of_kind(kind, flags, &self.label).unwrap_or_default();
                let mut remove = vec![kind, "rm", "--force"];
                remove.extend((kind == "container").then_some("--volumes"));
                remove.extend(names.iter().map(String::as_str));
                if names.is_empty() || docker_blocking(&remove).is_ok() {
                    break;
                }
                std::thread::sleep(std::time::Duration::from_millis(200));
            }
        }
    }
}
