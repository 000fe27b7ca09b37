//! A real file system that is soon full. It is mounted in a namespace of its own, which needs no privilege.

use std::{
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{eventually, server::Builder};

pub struct SmallDisk {
    /// Keeps the namespace for as long as its stdin is open.
    keeper: Child,
    mount_point: TempDir,
}

impl SmallDisk {
    pub async fn of_megabytes(megabytes: u32) -> Result<Self> {
        let mount_point = tempfile::tempdir()?;
        let script = format!(r#"mount -t tmpfs -o size={megabytes}m small "$0" && mkdir "$0/data" && exec cat"#);
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", &script]).arg(mount_point.path());
        let keeper = command.stdin(Stdio::piped()).spawn().context("cannot run `unshare`")?;
        let disk = Self { keeper, mount_point };
        eventually("the small disk is mounted", async || Ok(disk.path("data").exists())).await?;
        Ok(disk)
    }

    /// Gives a server its data directory on this disk, as `data`.
    pub fn under(&self, server: Builder) -> Builder {
        let target = self.keeper.id().to_string();
        let enter = ["nsenter", "--target", &target, "--user", "--mount", "--preserve-credentials", "--wd=."];
        server.through(&enter).env("LIFEBOAT_DATA_DIR", self.mount_point.path().join("data").display())
    }

    /// How this process reaches a file on the disk.
    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/root{}/{name}", self.keeper.id(), self.mount_point.path().display()).into()
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = self.keeper.kill().and_then(|()| self.keeper.wait());
    }
}
