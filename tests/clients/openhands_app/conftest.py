"""Both servers, on loopback."""

import contextlib
import os
import socket
import subprocess
import sys

import httpx
import pytest


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


PORT, APP_PORT = free_port(), free_port()
os.environ |= {"LIFEBOAT_URL": f"http://127.0.0.1:{PORT}", "LIFEBOAT_API_KEY": "a-key-for-the-app-server"}

from sandboxes import KEY, URL, native
from scripted import Model, until


@contextlib.contextmanager
def serving(command, probe, **options):
    def is_up():
        assert process.poll() is None
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(probe).is_success

    with subprocess.Popen(command, **options) as process:
        try:
            until(is_up)
            yield
        finally:
            process.terminate()


@pytest.fixture
def model():
    with Model() as server:
        yield server
        server.shutdown()


@pytest.fixture
def app(model, tmp_path):
    url = f"http://127.0.0.1:{APP_PORT}"
    lifeboat = [os.environ["LIFEBOAT_BINARY"], "serve", "--port", str(PORT), "--data-dir", tmp_path / "lifeboat"]
    settings = {
        "RUNTIME": "remote",
        "SANDBOX_REMOTE_RUNTIME_API_URL": URL,
        "SANDBOX_API_KEY": KEY,
        "OH_WEB_URL": url,
        "AGENT_SERVER_IMAGE_REPOSITORY": "lifeboat-test/debian",
        "AGENT_SERVER_IMAGE_TAG": "latest",
        "HOME": str(tmp_path),
        "PATH": os.environ["PATH"],
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "DO_NOT_TRACK": "1",
        "OPENHANDS_PROVIDER_BASE_URL": model.url,
    }
    uvicorn = [sys.executable, "-m", "uvicorn", "openhands.app_server.app:app", "--port", str(APP_PORT), "--no-access-log"]
    with (
        serving(lifeboat, f"{URL}/health", env=os.environ | {"LIFEBOAT_RUNTIMES_MODEL_ORIGINS": model.url}, cwd=tmp_path),
        serving(uvicorn, f"{url}/alive", env=settings, cwd=tmp_path),
        httpx.Client(base_url=f"{url}/api/v1", timeout=120) as client,
    ):
        yield client
        for runtime in native("GET", "/api/runtimes")["items"]:
            native("DELETE", f"/api/runtimes/{runtime['id']}")
