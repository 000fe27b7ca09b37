//! Real `pip` and `apt-get`, on local packages.

use lifeboat_tests::{Result, TestServer, assert_contains, assert_has, json, list, text};

use crate::gate::runs;

const PYPROJECT: &str = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n";
/// Builds a wheel, but works until there is a file `go`.
const BACKEND: &str = r#"
import os, time, zipfile

def prepare_metadata_for_build_wheel(folder, config_settings=None):
    os.mkdir(f"{folder}/oars-1.dist-info")
    open(f"{folder}/oars-1.dist-info/METADATA", "w").write(METADATA)
    return "oars-1.dist-info"

def build_wheel(folder, config_settings=None, metadata_directory=None):
    print("run", file=open("/workspace/runs", "a"), flush=True)
    while not os.path.exists("/workspace/go"):
        print(sum(range(100_000)), flush=True)
        time.sleep(0.02)
    with zipfile.ZipFile(f"{folder}/oars-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("oars.py", "COUNT = 4")
        wheel.writestr("oars-1.dist-info/METADATA", METADATA)
        wheel.writestr("oars-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("oars-1.dist-info/RECORD", "")
    return "oars-1-py3-none-any.whl"

METADATA = "Metadata-Version: 2.1\nName: oars\nVersion: 1\n"
"#;

/// `apt-get` asks before it installs a dependency, so each package here has one.
const APT_REPOSITORY: &str = r#"
set -e
mkdir /opt/repository && cd /opt/repository
for package in mast: sail:mast rope: anchor:rope engine:; do
    name=${package%:*} needs=${package#*:}
    mkdir -p $name/DEBIAN $name/usr/share
    echo installed > $name/usr/share/$name
    printf '%s\n' "Package: $name" 'Version: 1' 'Architecture: all' 'Maintainer: none' 'Description: a part' \
        ${needs:+"Depends: $needs"} > $name/DEBIAN/control
    [ $name != engine ] || echo 'Conflicts: sail' >> $name/DEBIAN/control
    dpkg-deb --build $name
    cat $name/DEBIAN/control >> Packages
    printf 'Filename: ./%s\nSize: %s\nSHA256: %.64s\n\n' $name.deb $(wc -c < $name.deb) "$(sha256sum $name.deb)" >> Packages
done
rm -f /etc/apt/sources.list.d/*
echo 'deb [trusted=yes] file:/opt/repository ./' > /etc/apt/sources.list
"#;

#[tokio::test]
async fn a_slow_install_outlives_its_first_deadline_runs_once_and_survives_a_removal() -> Result<()> {
    let server = TestServer::docker()
        .env("OPENHANDS_ACTION_TIMEOUT", 1)
        .env("OPENHANDS_PACKAGE_CMD_MIN_TIMEOUT", 3)
        .env("OPENHANDS_RUN_ADAPTIVE_MULTIPLIER", 100)
        .env("LIFEBOAT_TIMEOUTS_PROGRESS_SECONDS", 0.2)
        .start()
        .await?;
    let sandbox = server.conversation(json!({"network": "none"})).await?;
    sandbox.upload("oars/pyproject.toml", PYPROJECT).await?;
    sandbox.upload("oars/backend.py", BACKEND).await?;
    let mut follower = sandbox.follow(None).await?;
    let install = "python3 -m pip install --no-index --no-build-isolation --break-system-packages ./oars";
    let location = sandbox.begin(json!({"kind": "run", "command": install})).await?;
    while follower.next().await?["deadline_seconds"].as_f64() < Some(300.0) {}
    sandbox.upload("go", "").await?;
    assert_has!(sandbox.outcome(&location).await?, {"status": "completed", "exit_code": 0, "attempts": 1});
    assert_eq!(runs(&sandbox).await?, 1);

    sandbox.saved().await?;
    sandbox.remove_container().await?;
    let cell = sandbox.act(json!({"kind": "python", "code": "import oars; oars.COUNT"})).await?;
    assert_has!(cell, {"status": "completed", "recoveries": [{"cause": "removed", "method": "migrate"}]});
    assert_eq!(text(&cell, "output").trim(), "4");
    Ok(())
}

#[tokio::test]
async fn a_prompting_install_completes_alone_or_in_a_list_and_a_removal_is_left_to_the_caller() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let sandbox = server.conversation(json!({"network": "none"})).await?;
    assert_has!(sandbox.act(json!({"kind": "exec", "argv": ["bash", "-c", APT_REPOSITORY]})).await?, {"exit_code": 0});

    let in_a_list = sandbox.run("echo run >> runs && apt-get update && apt-get install sail").await?;
    assert_has!(in_a_list, {"status": "completed", "exit_code": 0, "attempts": 1});
    assert!(!list(&in_a_list, "notes").is_empty(), "{in_a_list}");
    let alone = sandbox.run("apt-get install anchor").await?;
    assert_has!(alone, {"status": "completed", "exit_code": 0, "attempts": 2});
    assert_contains!(alone["notes"].to_string(), "-y");
    assert_eq!(sandbox.sh("cat runs /usr/share/sail /usr/share/anchor").await?, "run\ninstalled\ninstalled");

    for removal in ["apt-get remove mast", "apt-get install engine", "true && apt-get install engine"] {
        assert_has!(sandbox.run(removal).await?, {"status": "waiting_for_input", "attempts": 1});
        let declined = sandbox.act(json!({"kind": "input", "text": "n\n"})).await?;
        assert_has!(declined, {"status": "completed", "exit_code": 1});
    }
    assert_eq!(sandbox.sh("cat /usr/share/sail").await?, "installed");
    Ok(())
}
