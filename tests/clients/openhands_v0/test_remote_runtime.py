"""The Remote Runtime API, through V0's real clients."""

import os
import uuid

import pytest
import sandboxes
from openhands.core.exceptions import AgentRuntimeBuildError
from openhands.runtime.builder.remote import RemoteRuntimeBuilder
from openhands.runtime.utils.runtime_build import _generate_dockerfile

BASE = "lifeboat-test/nonroot"


def label():
    """What is built with it is removed after the suite."""
    return f"LABEL {os.environ['LIFEBOAT_TEST_LABEL']}"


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


def build(folder, dockerfile):
    """The name of the image, which comes with a shorter tag."""
    prefix = sandboxes.native("GET", "/registry_prefix")["registry_prefix"]
    name = f"{prefix}/runtime:oh_v0.62.0_{uuid.uuid4().hex}"
    (folder / "Dockerfile").write_text(dockerfile)
    builder = RemoteRuntimeBuilder(sandboxes.URL, sandboxes.KEY)
    assert (builder.image_exists(name), builder.image_exists(BASE)) == (False, True)
    assert builder.build(str(folder), [name, name[:-1]]) == name
    assert (builder.image_exists(name), builder.image_exists(name[:-1])) == (True, False)
    return name


def printed(connect, image, command):
    client = connect(runtime_container_image=image, remote_runtime_class="sysbox")
    try:
        return client.sh(command).content
    finally:
        client.close()


def test_a_build_of_the_clients_own_server_is_an_alias_of_the_base_image(connect, tmp_path):
    name = build(tmp_path, _generate_dockerfile(BASE))
    assert printed(connect, name, "id -un; cat /app/hello.txt") == "root\nfrom the image"


def test_a_build_runs_the_users_extra_steps(connect, tmp_path):
    name = build(tmp_path, _generate_dockerfile(BASE, extra_deps=f"echo extra >/tmp/made\n{label()}"))
    assert printed(connect, name, "cat /tmp/made") == "extra"


def test_a_build_of_any_other_dockerfile_runs_its_steps_or_fails(connect, tmp_path):
    (tmp_path / "note").write_text("copied")
    name = build(tmp_path, f"FROM {BASE}\n{label()}\nCOPY note /note\n")
    assert printed(connect, name, "cat /note") == "copied"
    with pytest.raises(AgentRuntimeBuildError, match="exit 7"):
        build(tmp_path, f"FROM {BASE}\n{label()}\nRUN exit 7\n")
