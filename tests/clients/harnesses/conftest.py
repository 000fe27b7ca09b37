import os
import shutil
import sys
import uuid

import lifeboat
import pytest
from support import REPOSITORY, run

os.environ |= {"HARBOR_TELEMETRY": "0", "MSWEA_SILENT_STARTUP": "1", "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def client():
    with lifeboat.Client() as client:
        yield client


@pytest.fixture
def label(client, monkeypatch):
    """The label of all that a harness makes in this test, which it must also remove."""
    monkeypatch.setenv("LIFEBOAT_RUN", uuid.uuid4().hex)
    label = f"run={os.environ['LIFEBOAT_RUN']}"
    yield label
    assert client.delete_labelled(label) == []


@pytest.fixture
def kill(client, label):
    """Ends the container of this test's one runtime."""

    def kill(*how):
        [runtime] = client.runtimes(label)
        run("docker", *(how or ["kill"]), runtime.container_id)

    return kill


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """Only the package as a user gets it: from a git URL to a wheel, and from that into a folder."""
    repository, wheels, site = (tmp_path_factory.mktemp(name) for name in ["repository", "wheels", "site"])
    shutil.copytree(REPOSITORY / "clients/python", repository / "clients/python")
    for step in ["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m."]:
        run("git", *step, cwd=repository)
    pip, alone = [sys.executable, "-m", "pip"], ["--no-deps", "--no-index", "--no-build-isolation"]
    run(*pip, "wheel", *alone, "--wheel-dir", wheels, f"git+file://{repository}#subdirectory=clients/python")
    run(*pip, "install", *alone, "--target", site, *wheels.iterdir())
    assert (site / "lifeboat/py.typed").exists()
    return site


@pytest.fixture
def as_user(installed, label, tmp_path):
    """Runs a program in the test's folder, with the installed package."""
    return lambda *argv: run(*argv, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(installed)})
