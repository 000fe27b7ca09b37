//! What only the server from the manifests can show. The black-box suite runs against it too.

use std::cell::Cell;

use lifeboat_tests::{
    Replied, Result, assert_has,
    deployment::Deployment,
    docker::NONROOT,
    json,
    kubernetes::{kubectl, labelled},
};

use crate::NODE;

#[tokio::test]
async fn a_rolling_upgrade_under_load_and_a_deleted_pod_lose_nothing() -> Result<()> {
    let _node = NODE.read().await;
    let mut deployment = Deployment::take().await?;
    let api = deployment.api.clone();
    let sandbox = api.conversation(json!({"image": NONROOT, "network": "none"})).await?;
    assert_eq!(sandbox.sh("echo $(whoami) $PWD").await?, "agent /app");
    let command = "echo once >> runs; until [ -e go ]; do sleep 0.1; done; echo finished";
    let action = sandbox.begin(json!({"kind": "run", "command": command, "timeout": 600})).await?;
    sandbox.file_appears("runs").await?;

    let upgraded = Cell::new(false);
    let upgrade = async { deployment.upgrade().await.map(|()| upgraded.set(true)) };
    // With no key and no second try, and each on a new connection, which the Service may give to any replica.
    let load = async {
        let mut sent = String::new();
        for line in (0..).take_while(|_| !upgraded.get()) {
            let append = json!({"kind": "exec", "argv": ["sh", "-c", format!("echo {line} >> lines; sleep 0.1")]});
            let answer = sandbox.action(&append).header("connection", "close").reply().await?;
            assert_has!(answer.ok()?, {"status": "completed", "exit_code": 0, "attempts": 1});
            sent += &format!("{line}\n");
        }
        Ok(sent)
    };
    let ((), sent) = tokio::try_join!(upgrade, load)?;
    assert_eq!(sandbox.download("lines").await?.text(), sent);
    sandbox.upload("go", "").await?;
    assert_has!(sandbox.outcome(&action).await?, {"status": "completed", "output": "finished\n", "attempts": 1});

    kubectl(&["delete", "pod", &sandbox.container().await?]).await?;
    assert_has!(sandbox.run("cat runs").await?, {"output": "once\n", "recoveries": [{"cause": "removed"}]});

    // The guest comes from the server's image, so this one needs no shell.
    let bare = api.runtime(json!({"image": "localhost/pause"})).await?;
    assert_has!(bare.act(json!({"kind": "exec", "argv": ["/sleep", "0"]})).await?, {"exit_code": 0});

    for gone in [sandbox, bare] {
        api.delete(&gone.path).await?.ok()?;
        assert!(labelled(&format!("lifeboat.runtime={}", gone.runtime_id)).await?.is_empty());
    }
    deployment.kill().await
}
