"""For the suites of peers' clients: runtimes made through the native API, and their containers' deaths."""

import contextlib
import json
import os
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

URL, KEY = os.environ["LIFEBOAT_URL"], os.environ["LIFEBOAT_API_KEY"]
# Where the server reaches what a test has started.
HOST = os.environ.get("CLUSTER_NODE", "127.0.0.1")


def native(method, path, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(URL + path, data, {"X-API-Key": KEY}, method=method)
    with urllib.request.urlopen(request, timeout=60) as reply:
        return json.load(reply)


@contextlib.contextmanager
def runtime(**spec):
    made = native("POST", "/api/runtimes", spec)
    yield made
    native("DELETE", f"/api/runtimes/{made['id']}")


def until_exists(runtime_id, path):
    deadline, probe = time.monotonic() + 60, {"kind": "exec", "argv": ["test", "-e", path]}
    while native("POST", f"/api/runtimes/{runtime_id}/actions", probe)["exit_code"] != 0:
        assert time.monotonic() < deadline, f"{path} never appeared"
        time.sleep(0.02)


def kill(runtime_id):
    container = native("GET", f"/api/runtimes/{runtime_id}")["container_id"]
    command = ["docker", "kill", container]
    if os.environ.get("LIFEBOAT_TEST_ENGINE") == "kubernetes":
        pod = json.loads(subprocess.check_output(["kubectl", "get", "pod", container, "--output=json"], timeout=120))
        task = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        command = ["ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=KILL", task]
    subprocess.run(command, check=True, capture_output=True, timeout=120)


def killed_during(runtime_id, path, call):
    """What `call` returns when the container is killed once `path` exists."""
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(call)
        until_exists(runtime_id, path)
        kill(runtime_id)
        return answer.result(120)


def _is_up():
    try:
        return bool(native("GET", "/health"))
    except OSError:
        return False


def restart_server():
    """For a suite that is run with `Pytest::run_with_outages`."""
    switch, deadline = Path(os.environ["LIFEBOAT_TEST_SWITCH"]), time.monotonic() + 120
    for change, up in [(switch.touch, False), (switch.unlink, True)]:
        change()
        while _is_up() != up:
            assert time.monotonic() < deadline, "the server was not restarted"
            time.sleep(0.02)
