//! The Kubernetes engine on a real cluster. `tests/cluster/run` starts one, and runs these.

mod api_server;
mod deployed;
mod faults;
mod images;
mod network;
mod nodes;
mod pods;
mod projects;

use lifeboat_tests::{Result, TestServer, kubernetes, server::Builder};
use tokio::sync::{RwLock, RwLockReadGuard};

/// A test that stops the node takes this for writing.
static NODE: RwLock<()> = RwLock::const_new(());

fn settings() -> Builder {
    TestServer::builder().engine("kubernetes")
}

/// With a builder, and a registry that has the test images.
async fn with_registry() -> Result<Builder> {
    kubernetes::add_builder().await?;
    Ok(kubernetes::builder_settings().into_iter().fold(settings(), |server, (name, value)| server.env(name, value)))
}

/// With a hold on a working node.
async fn start(settings: Builder) -> Result<(TestServer, RwLockReadGuard<'static, ()>)> {
    kubernetes::ensure_own_cluster()?;
    let node = NODE.read().await;
    Ok((settings.start().await?, node))
}
