//! The server in the cluster, from the manifests in `docker/kubernetes`.

use lifeboat_tests::{
    Api, Result, Sandbox, assert_has, binary,
    docker::NONROOT,
    eventually_some, json,
    kubernetes::{ensure_own_cluster, get, kubectl},
    list, output,
    postgres::Postgres,
    repository, text,
};
use tokio::{
    net::{TcpListener, TcpStream},
    process::Command,
};

use crate::NODE;

const KEY: &str = "the-key-of-the-deployed-server";
const SERVER: &str = "--namespace=lifeboat";
const SANDBOXES: &str = "--namespace=lifeboat-sandboxes";

/// Stands in for `docker/Dockerfile`, whose base images are in a registry.
async fn import_server_image() -> Result<()> {
    let root = tempfile::tempdir()?;
    let gather = r#"chmod 755 . && mkdir -p opt/lifeboat && cp "$0" opt/lifeboat/lifeboat &&
        cp --parents --dereference $(ldd "$0" | grep -o '/[^ ]*') /etc/ssl/certs/ca-certificates.crt ."#;
    output(Command::new("sh").args(["-c", gather]).arg(binary()).current_dir(&root)).await?;
    let config = json!({
        "Entrypoint": ["lifeboat", "serve"],
        "Env": ["PATH=/opt/lifeboat", "LIFEBOAT_HOST=0.0.0.0", "LIFEBOAT_DATA_DIR=/data"],
    });
    let mut import = Command::new(repository("tests/cluster/import"));
    output(import.arg("localhost/lifeboat").arg(root.path()).arg(config.to_string())).await.map(drop)
}

/// The database's URL as a pod sees it. PostgreSQL itself listens only on loopback.
async fn expose(postgres: &Postgres) -> Result<String> {
    let (node, port) = (std::env::var("CLUSTER_NODE")?, postgres.port);
    let listener = TcpListener::bind((node.as_str(), port)).await?;
    tokio::spawn(async move {
        while let Ok((mut pod, _)) = listener.accept().await {
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut pod, &mut TcpStream::connect(("127.0.0.1", port)).await?).await
            });
        }
    });
    Ok(postgres.url().replace("127.0.0.1", &node))
}

/// Once there are exactly two, and both are ready.
async fn replicas() -> Result<[Api; 2]> {
    kubectl(&["rollout", "status", "deployment/lifeboat", SERVER, "--timeout=180s"]).await?;
    eventually_some("two replicas are left", async || {
        let pods = get(&["pods", SERVER]).await?;
        let api = |pod: &lifeboat_tests::Value| Api::new(format!("http://{}:8000", text(&pod["status"], "podIP")), KEY);
        Ok(list(&pods, "items").iter().map(api).collect::<Result<Vec<_>>>()?.try_into().ok())
    })
    .await
}

#[tokio::test]
async fn two_deployed_replicas_keep_work_going_through_an_upgrade_and_a_deleted_pod() -> Result<()> {
    ensure_own_cluster()?;
    let _node = NODE.read().await;
    let (postgres, ()) = tokio::try_join!(Postgres::start(), import_server_image())?;
    kubectl(&["apply", "--kustomize", &repository("docker/kubernetes").to_string_lossy()]).await?;
    let database = format!("--from-literal=LIFEBOAT_DATABASE_URL={}", expose(&postgres).await?);
    let key = format!("--from-literal=LIFEBOAT_API_KEY={KEY}");
    kubectl(&["create", "secret", "generic", "lifeboat", SERVER, &database, &key]).await?;

    let [one, other] = replicas().await?;
    let sandbox = one.conversation(json!({"image": NONROOT, "network": "none"})).await?;
    assert_eq!(Sandbox { api: other, ..sandbox.clone() }.sh("echo $(whoami) $PWD").await?, "agent /app");
    let command = "echo once >> runs; until [ -e go ]; do sleep 0.1; done; echo finished";
    let action = sandbox.begin(json!({"kind": "run", "command": command, "timeout": 600})).await?;
    sandbox.file_appears("runs").await?;

    kubectl(&["rollout", "restart", "deployment/lifeboat", SERVER]).await?;
    let [one, _] = replicas().await?;
    let sandbox = Sandbox { api: one.clone(), ..sandbox };
    sandbox.upload("go", "").await?;
    assert_has!(sandbox.outcome(&action).await?, {"status": "completed", "output": "finished\n", "attempts": 1});

    kubectl(&["delete", "pod", &sandbox.container().await?, SANDBOXES]).await?;
    assert_has!(sandbox.run("cat runs").await?, {"output": "once\n", "recoveries": [{"cause": "removed"}]});

    // The guest comes from the server's image, so this one needs no shell.
    let bare = one.runtime(json!({"image": "localhost/pause"})).await?;
    assert_has!(bare.act(json!({"kind": "exec", "argv": ["/sleep", "0"]})).await?, {"exit_code": 0});

    for path in [&sandbox.path, &bare.path] {
        one.delete(path).await?.ok()?;
    }
    assert_has!(get(&["pods,persistentvolumeclaims", SANDBOXES]).await?, {"items": []});
    kubectl(&["delete", "deployment/lifeboat", SERVER]).await.map(drop)
}
