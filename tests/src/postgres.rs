//! A real PostgreSQL, as a child process with a directory and a port of its own.

use std::{
    fs::File,
    net::TcpListener,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use crate::{eventually, host, output};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub port: u16,
    child: Option<Child>,
    directory: TempDir,
}

impl Postgres {
    pub const PASSWORD: &str = "correct-horse-battery";

    /// Returns once it takes connections.
    pub async fn start() -> Result<Self> {
        let directory = tempfile::Builder::new().prefix("lifeboat-postgres-").tempdir()?;
        std::fs::write(directory.path().join("password"), Self::PASSWORD)?;
        if geteuid().is_root() {
            for path in [directory.path().to_owned(), directory.path().join("password")] {
                std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY))?;
            }
        }
        // Below the ports that the kernel hands out, so that no connection takes it during a restart.
        let mut ports = std::iter::repeat_with(|| rand::random_range(10_000..32_000));
        let port = ports.find(|&port| TcpListener::bind((host(), port)).is_ok()).context("no free port")?;
        let mut postgres = Self { port, child: None, directory };
        let mut initdb = postgres.program("initdb")?;
        initdb.args(["--pgdata=data", "--username=lifeboat", "--pwfile=password", "--auth=scram-sha-256"]);
        initdb.args(["--no-sync", "--no-locale", "--encoding=UTF8"]);
        output(&mut initdb.into()).await?;
        // Pods are on a network of the node's, and not on its loopback.
        std::fs::write(postgres.directory.path().join("data/pg_hba.conf"), "host all all samenet scram-sha-256")?;
        postgres.resume().await?;
        Ok(postgres)
    }

    pub fn url(&self) -> String {
        format!("postgres://lifeboat:{}@{}:{}/postgres", Self::PASSWORD, host(), self.port)
    }

    /// A fast shutdown, as for a restart.
    pub async fn stop(&mut self) -> Result<()> {
        self.end(Signal::INT).await
    }

    /// Ends it at once, so that its next start replays the log.
    pub async fn crash(&mut self) -> Result<()> {
        self.end(Signal::QUIT).await
    }

    /// Starts it again, on the same port and files.
    pub async fn resume(&mut self) -> Result<()> {
        let log = self.directory.path().join("log");
        let port = self.port.to_string();
        let mut server = self.program("postgres")?;
        server.args(["-D", "data", "-h", &host(), "-p", &port, "-k", "", "-c", "shared_buffers=16MB"]);
        let child = self.child.insert(server.stdout(Stdio::null()).stderr(File::create(&log)?).spawn()?);
        let said = || std::fs::read_to_string(&log).unwrap_or_default();
        let is_ready = || said().contains("ready to accept");
        eventually("PostgreSQL starts", async || Ok(is_ready() || child.try_wait()?.is_some())).await?;
        ensure!(is_ready(), "PostgreSQL ended at its start:\n{}", said());
        Ok(())
    }

    /// Restarts it as a read-only standby, as a former primary is after a failover.
    pub async fn demote(&mut self) -> Result<()> {
        self.stop().await?;
        std::fs::write(self.directory.path().join("data/standby.signal"), "")?;
        std::os::unix::fs::chown(
            self.directory.path().join("data/standby.signal"),
            geteuid().is_root().then_some(NOBODY),
            None,
        )?;
        self.resume().await
    }

    /// Runs a shell script in its folder, as its user, and then starts it anew.
    pub async fn reconfigure(&mut self, script: &str) -> Result<()> {
        self.stop().await?;
        output(self.command("sh").args(["-ec", script])).await?;
        self.resume().await
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Any program, in its folder and as its user.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> tokio::process::Command {
        let mut command = tokio::process::Command::from(self.as_its_user(program));
        command.kill_on_drop(true);
        command
    }

    async fn end(&mut self, signal: Signal) -> Result<()> {
        let mut child = self.child.take().context("PostgreSQL is not running")?;
        kill_process(Pid::from_child(&child), signal)?;
        eventually("PostgreSQL ends", async || Ok(child.try_wait()?.is_some())).await
    }

    fn program(&self, name: &str) -> Result<Command> {
        Ok(self.as_its_user(programs().context("PostgreSQL is not installed")?.join(name)))
    }

    fn as_its_user(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.directory.path()).stdin(Stdio::null());
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

/// Where Debian keeps them, else on the `PATH`.
fn programs() -> Option<PathBuf> {
    let debian = Path::new("/usr/lib/postgresql").read_dir().into_iter().flatten().flatten();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders = debian.map(|version| version.path().join("bin")).chain(std::env::split_paths(&path));
    folders.find(|folder| folder.join("initdb").exists())
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = kill_process(Pid::from_child(&child), Signal::QUIT);
            let _ = child.wait();
        }
    }
}
