//! Starting afresh in the same process: the one sure way to forget a term's memory, tasks and connections.
//!
//! The listening socket is handed on as standard input, so no connection is refused meanwhile.

use std::{
    net::TcpListener,
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
};

use anyhow::Context;

/// Holds the id of the process that it is meant for, so that no child takes it as meant for itself.
const MARK: &str = "LIFEBOAT_REBORN";

/// `None` unless this process has started afresh.
pub fn inherited_listener() -> anyhow::Result<Option<TcpListener>> {
    if std::env::var(MARK) != Ok(std::process::id().to_string()) {
        return Ok(None);
    }
    Ok(Some(std::io::stdin().as_fd().try_clone_to_owned().context("cannot take the listening socket back")?.into()))
}

/// Returns only if it fails.
pub fn start_afresh(listener: OwnedFd) -> anyhow::Error {
    // If an upgrade has replaced the file, Linux still has the running program.
    let program = std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or("/proc/self/exe".into());
    let mut command = Command::new(program);
    let error =
        command.args(std::env::args_os().skip(1)).env(MARK, std::process::id().to_string()).stdin(listener).exec();
    anyhow::Error::from(error).context("this replica lost its lease, and could not start afresh")
}
