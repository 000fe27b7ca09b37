//! Reaches a guest through its own socket, where the engine is on this machine and its volumes can be read.
//!
//! An attach stream passes through the daemon and its shim, which costs more than the rest of a short action. The socket is
//! in a folder that the sandbox can write to, so it is believed only if the container's first process listens on it.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::atomic::Ordering::Relaxed,
    time::Duration,
};

use bollard::models::{ContainerInspectResponse, ContainerStateStatusEnum as Status};
use futures::future::OptionFuture;
use jiff::Timestamp;
use lifeboat_protocol::{Result, message::LINK_SOCKET};
use lifeboat_runtime::engine::Connection;
use tokio::{net::UnixStream, time::sleep};

use crate::{Daemon, volumes::STATE_DIR};

/// How long after its container's start a guest is given to listen.
const START: Duration = Duration::from_millis(250);
const START_POLL: Duration = Duration::from_millis(1);
/// The programs that hold the engine's socket. Whoever puts a proxy before the engine wants all to pass through that.
const DAEMONS: [&str; 2] = ["dockerd", "systemd"];

impl Daemon {
    /// `None` if the guest can only be reached through the engine.
    pub(crate) async fn reach_socket(&self, container: &str) -> Result<Option<Connection>> {
        if !self.may_connect_directly || !self.is_on_this_machine().await {
            return Ok(None);
        }
        let found = self.inspect(container).await?;
        Ok(OptionFuture::from(found.as_ref().map(|found| self.connect_directly(found))).await.flatten())
    }

    async fn connect_directly(&self, container: &ContainerInspectResponse) -> Option<Connection> {
        let state = container.state.as_ref()?;
        let pid = state.pid.filter(|_| state.status == Some(Status::RUNNING))?;
        let listening_by = state.started_at.as_ref()?.parse::<Timestamp>().ok()?.checked_add(START).ok()?;
        let volume = container.mounts.iter().flatten().find(|mount| mount.destination.as_deref() == Some(STATE_DIR))?;
        let folder = Path::new(volume.source.as_ref()?);
        folder.metadata().and(program_of(pid)).ok()?;
        for _ in 0..START.div_duration_f32(START_POLL) as u32 {
            match connect(&folder.join(LINK_SOCKET), pid).await {
                Ok(socket) => {
                    self.sees_guests.store(true, Relaxed);
                    let (reader, writer) = socket.into_split();
                    return Some(Connection { reader: Box::pin(reader), writer: Box::pin(writer) });
                }
                Err(_) if Timestamp::now() < listening_by => sleep(START_POLL).await,
                Err(_) => break,
            }
        }
        None
    }

    async fn is_on_this_machine(&self) -> bool {
        let holder = async {
            let pid = UnixStream::connect(self.client.socket()?).await.ok()?.peer_cred().ok()?.pid()?;
            std::fs::read_to_string(format!("/proc/{pid}/comm")).ok()
        };
        holder.await.is_some_and(|name| DAEMONS.contains(&name.trim()))
    }

    /// A guest's own socket closes before the engine has heard of its end.
    pub(crate) fn has_seen_end_of(&self, pid: i64) -> bool {
        self.sees_guests.load(Relaxed) && program_of(pid).is_err_and(|error| error.kind() == ErrorKind::NotFound)
    }
}

/// A process that ends loses this before it closes its files.
fn program_of(pid: i64) -> io::Result<PathBuf> {
    std::fs::read_link(format!("/proc/{pid}/exe"))
}

#[cfg(target_os = "linux")]
async fn connect(path: &Path, listener: i64) -> io::Result<UnixStream> {
    use std::os::{fd::AsRawFd, unix::fs::FileTypeExt};

    use rustix::fs::{Mode, OFlags, open};

    // A link could lead to any socket of this machine.
    let file = std::fs::File::from(open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?);
    if !file.metadata()?.file_type().is_socket() {
        return Err(ErrorKind::InvalidInput.into());
    }
    let socket = UnixStream::connect(format!("/proc/self/fd/{}", file.as_raw_fd())).await?;
    let is_guests = socket.peer_cred()?.pid().map(i64::from) == Some(listener);
    is_guests.then_some(socket).ok_or(ErrorKind::PermissionDenied.into())
}

#[cfg(not(target_os = "linux"))]
async fn connect(_: &Path, _: i64) -> io::Result<UnixStream> {
    Err(ErrorKind::Unsupported.into())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn neither_a_link_nor_another_process_passes_for_the_guest() {
        let folder = tempfile::tempdir().unwrap();
        let [socket, link] = ["socket", "link"].map(|name| folder.path().join(name));
        let _listener = tokio::net::UnixListener::bind(&socket).unwrap();
        std::os::unix::fs::symlink(&socket, &link).unwrap();
        let own = i64::from(std::process::id());
        assert!(connect(&socket, own).await.is_ok());
        assert_eq!(connect(&link, own).await.unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(connect(&socket, own + 1).await.unwrap_err().kind(), ErrorKind::PermissionDenied);
    }
}
