//! A file that Lifeboat has acknowledged is on disk. A copy of a mounted disk's image is what a power cut would leave.

use std::{path::Path, process::Command};

use lifeboat_tests::{Replied, Result, TestServer, assert_has, json, output};
use reqwest::Method;

/// A file system of its own, which writes nothing unasked for ten minutes. Mounting it takes root.
struct Disk(tempfile::TempDir);

impl Disk {
    async fn mount() -> Result<Self> {
        let disk = Self(tempfile::tempdir()?);
        disk.sh("truncate -s 16M image; mkfs.ext4 -q image; mkdir root; mount -o loop,commit=600,noauto_da_alloc image root")
            .await?;
        Ok(disk)
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join("root").join(name).display().to_string()
    }

    async fn sh(&self, script: &str) -> Result<String> {
        output(tokio::process::Command::new("sh").args(["-ec", script]).current_dir(self.0.path())).await
    }

    /// A file's contents after a power cut now.
    async fn after_power_cut(&self, name: &str) -> Result<String> {
        self.sh(&format!("cp image copy; e2fsck -fy copy >/dev/null || :; debugfs -R 'cat /{name}' copy")).await
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(Path::new(&self.path(""))).status();
    }
}

#[tokio::test]
async fn writes_edits_uploads_and_archives_outlast_a_power_cut() -> Result<()> {
    let disk = Disk::mount().await?;
    let server = TestServer::builder().engine("local").start().await?;
    let sandbox = server.runtime(json!({})).await?;
    let path = disk.path("a/b/file");
    for (action, name, kept) in [
        (json!({"kind": "write", "path": path, "content": "written"}), "a/b/file", "written"),
        (json!({"kind": "edit", "path": path, "old": "written", "new": "edited"}), "a/b/file", "edited"),
        (json!({"kind": "undo", "path": path}), "a/b/file", "written"),
        (json!({"kind": "move", "path": path, "to": disk.path("c/moved")}), "c/moved", "written"),
    ] {
        assert_has!(sandbox.act(action).await?, {"status": "completed"});
        assert_eq!(disk.after_power_cut(name).await?, kept);
    }
    sandbox.upload(&disk.path("upload"), "uploaded").await?;
    assert_eq!(disk.after_power_cut("upload").await?, "uploaded");

    // A few files are synced one by one, and many at once.
    for files in [2, 200] {
        disk.sh(&format!(
            "mkdir -p from/in; for n in $(seq {files}); do echo $n > from/in/$n; done; tar -cf tar -C from in"
        ))
        .await?;
        let upload = sandbox.transfer(Method::PUT, "archive", &disk.path(&format!("to{files}")));
        upload.body(std::fs::read(disk.0.path().join("tar"))?).reply().await?.ok()?;
        assert_eq!(disk.after_power_cut(&format!("to{files}/in/{files}")).await?, files.to_string());
    }
    Ok(())
}
