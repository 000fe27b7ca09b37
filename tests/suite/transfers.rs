//! Files and folders, in and out as raw bytes.

use std::{collections::BTreeMap, io::Read};

use lifeboat_tests::{Replied, Result, TestServer, assert_contains, json};
use rand::{Rng, SeedableRng, rngs::StdRng};
use reqwest::{Body, Method};

#[tokio::test]
async fn a_file_of_any_bytes_and_any_name_comes_back_the_same() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.runtime(json!({})).await?;
    let mut noise = vec![0; 9 << 20];
    StdRng::seed_from_u64(1).fill_bytes(&mut noise);
    for (path, content) in
        [("new/folders/noise", noise), ("empty", Vec::new()), ("$(a) 'b' & é?#%\n", b"\r\n\0".into())]
    {
        sandbox.upload(path, content.clone()).await?;
        let download = sandbox.download(path).await?;
        assert!(download.status == 200 && download.bytes == content, "{path}");
    }
    sandbox.transfer(Method::PUT, "files", "tool").query(&[("mode", "755")]).body("echo ran").reply().await?.ok()?;
    assert_eq!(sandbox.sh("stat -c %a tool; ./tool").await?, "755\nran");
    Ok(())
}

#[tokio::test]
async fn a_transfer_that_cannot_be_made_names_the_cause() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.runtime(json!({})).await?;
    sandbox.upload("folder/file", "x").await?;
    assert_contains!(sandbox.download("absent").await?.problem(404, "file_not_found")?, "absent");
    sandbox.download("folder").await?.problem(400, "is_a_directory")?;
    sandbox.transfer(Method::GET, "archive", "absent").reply().await?.problem(404, "file_not_found")?;
    assert_contains!(server.get(&format!("{}/files", sandbox.path)).await?.problem(422, "invalid_request")?, "path");
    let not_tar = sandbox.transfer(Method::PUT, "archive", "folder").body("not a tar".repeat(200)).reply().await?;
    assert!((400..500).contains(&not_tar.status), "{not_tar:?}");
    Ok(())
}

#[tokio::test]
async fn an_upload_that_breaks_off_leaves_the_old_file() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.runtime(json!({})).await?;
    sandbox.upload("file", "old").await?;
    let chunks = (0..64).map(|_| Ok(vec![b'x'; 1 << 17])).chain([Err(std::io::Error::other("the client broke off"))]);
    assert!(sandbox.upload("file", Body::wrap_stream(futures::stream::iter(chunks))).await.is_err());
    lifeboat_tests::eventually("no temporary file is left", async || Ok(sandbox.sh("ls -A").await? == "file")).await?;
    assert_eq!(sandbox.download("file").await?.text(), "old");
    Ok(())
}

#[tokio::test]
async fn a_folder_travels_as_tar_with_its_modes_and_links() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.runtime(json!({})).await?;
    sandbox
        .sh("mkdir -p tree/{sub,empty}; echo one > tree/sub/file; chmod 750 tree/sub/file; ln -s sub/file tree/link")
        .await?;
    let archive = sandbox.transfer(Method::GET, "archive", "tree").reply().await?.bytes;
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(&archive[..]).entries()? {
        let mut entry = entry?;
        let mut content = String::new();
        entry.read_to_string(&mut content)?;
        files.insert(entry.path()?.to_string_lossy().trim_start_matches("./").to_owned(), content);
    }
    assert_eq!(files.get("sub/file").map(String::as_str), Some("one\n"), "{files:?}");

    sandbox.transfer(Method::PUT, "archive", "new/copy").body(archive).reply().await?.ok()?;
    let describe =
        async |folder: &str| sandbox.sh(&format!("find {folder} -mindepth 1 -printf '%P %y %m %l\\n' | sort")).await;
    assert_eq!(describe("new/copy").await?, describe("tree").await?);
    Ok(())
}
