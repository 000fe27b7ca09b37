"""The wheel that holds the program, and the private server that it gives."""

import os
import signal
import subprocess
import sys

import pytest
from support import DEBIAN, REPOSITORY, eventually, examples, run

SHOWS_CONTAINER = """
import sys
from lifeboat.minisweagent import LifeboatEnvironment
environment = LifeboatEnvironment()
print(environment.execute({"command": "echo ahoy"})["output"].strip(), environment.runtime.info().container_id, flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    wheels, site = tmp_path_factory.mktemp("wheels"), tmp_path_factory.mktemp("site")
    run("strip", os.environ["LIFEBOAT_BINARY"], "-o", site / "program")
    variables = os.environ | {"LIFEBOAT_WHEEL_PROGRAM": str(site / "program")}
    run("hatchling", "build", "--target=wheel", "--directory", wheels, cwd=REPOSITORY / "clients/python", env=variables)
    [wheel] = wheels.iterdir()
    assert "-py3-none-manylinux_2_" in wheel.name
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    return site


@pytest.fixture
def newcomer(site, tmp_path):
    """The options for a program of somebody who has installed the wheel, and has named no server."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("LIFEBOAT_")}
    variables |= {"PYTHONPATH": str(site), "PATH": f"{site}/bin:{os.environ['PATH']}", "LIFEBOAT_IMAGE": DEBIAN}
    return {"cwd": tmp_path, "env": variables | {"LIFEBOAT_DATA_DIR": str(tmp_path)}}


def is_cleared(container, folder):
    return not list((folder / "private").iterdir()) and not run("docker", "ps", "-aq", "--filter", f"id={container}")


def test_a_block_has_a_server_of_its_own_and_leaves_nothing(newcomer, tmp_path):
    [example] = examples("install.md", "python")
    # Its runtimes would be removed with it, so it must never join a shared store.
    newcomer["env"]["LIFEBOAT_DATABASE_URL"] = "postgres://127.0.0.1:1/none"
    container = run("python", "-c", f"{example}    print(runtime.info().container_id)", **newcomer).split()[-1]
    assert is_cleared(container, tmp_path)


def test_an_adapter_needs_no_set_up_and_a_harness_that_is_killed_leaves_nothing(newcomer, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SHOWS_CONTAINER], **pipes, **newcomer) as harness:
        printed, container = harness.stdout.readline().split()
        assert printed == "ahoy" and not is_cleared(container, tmp_path)
        harness.send_signal(signal.SIGKILL)
    eventually(lambda: is_cleared(container, tmp_path))
