"""The OpenHands SDK's `RemoteWorkspace`, unmodified, on a folder of its own in the server's default runtime."""

import os
import uuid

import pytest
from openhands.sdk.workspace import RemoteWorkspace


@pytest.fixture
def connect():
    def connect(**fields):
        defaults = {"host": os.environ["LIFEBOAT_URL"], "api_key": os.environ["LIFEBOAT_API_KEY"]}
        return RemoteWorkspace(**{"working_dir": "/workspace"} | defaults | fields)

    return connect


@pytest.fixture
def workspace(connect):
    workspace = connect(working_dir=f"/workspace/{uuid.uuid4().hex}")
    workspace.client.post("/api/file/create_directory", params={"path": workspace.working_dir}).raise_for_status()
    return workspace


@pytest.fixture
def http(workspace):
    return workspace.client


@pytest.fixture
def runtime(http):
    """A runtime of the test's own."""
    runtime = http.post("/api/runtimes", json={}).raise_for_status().json()
    yield runtime
    http.delete(f"/api/runtimes/{runtime['id']}").raise_for_status()


@pytest.fixture
def sh(workspace):
    def sh(command):
        result = workspace.execute_command(command, cwd=workspace.working_dir, timeout=120)
        assert result.exit_code == 0, result
        return result.stdout

    return sh
