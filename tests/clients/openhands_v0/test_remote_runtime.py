"""The Remote Runtime API, through V0's real clients."""

import sandboxes
from openhands.runtime.builder.remote import RemoteRuntimeBuilder


def sessions():
    return {runtime["session_id"]: runtime["status"] for runtime in sandboxes.native("GET", "/list")["runtimes"]}


def test_a_session_is_paused_resumed_and_stopped(connect):
    first = connect("task", as_openhands=True, keep_runtime_alive=True, remote_runtime_resource_factor=2)
    assert first.sh("echo $(id -un) $(id -u) ~ >note; grep -c GREETING ~/.bashrc").content == "1"
    assert sandboxes.native("GET", f"/api/runtimes/{first.runtime_id}")["memory_mb"] == 8192
    first.close()
    assert sessions()["task"] == "paused"
    second = connect("task")
    assert second.runtime_id == first.runtime_id
    assert second.sh("cat note").content == "openhands 1000 /home/openhands"
    second.close()
    assert "task" not in sessions()


def test_a_build_makes_an_alias_of_the_base_image(connect, tmp_path):
    builder = RemoteRuntimeBuilder(sandboxes.URL, sandboxes.KEY)
    prefix = sandboxes.native("GET", "/registry_prefix")["registry_prefix"]
    name, shorter = f"{prefix}/runtime:oh_v0.62.0_a_b", f"{prefix}/runtime:oh_v0.62.0_a"
    (tmp_path / "Dockerfile").write_text("FROM lifeboat-test/nonroot\nRUN install OpenHands' server\n")
    assert (builder.image_exists(name), builder.image_exists("lifeboat-test/nonroot")) == (False, True)
    assert builder.build(str(tmp_path), [name, shorter]) == name
    assert (builder.image_exists(name), builder.image_exists(shorter)) == (True, False)
    client = connect(runtime_container_image=name, remote_runtime_class="sysbox")
    assert client.sh("id -un; cat /app/hello.txt").content == "root\nfrom the image"
    client.close()
