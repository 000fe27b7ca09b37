"""For both releases of E2B's SDK: sandboxes that go with their tests, and what the SDK cannot do to them."""

import os
import uuid

import pytest
import sandboxes
from e2b import Sandbox

# The SDK would build a missing address from E2B's own domain.
assert {os.environ[f"E2B_{name}_URL"] for name in ["API", "SANDBOX", "VOLUME_API"]} == {sandboxes.URL}
assert os.environ["E2B_DOMAIN"] == "localhost"


@pytest.fixture
def own():
    """Takes a sandbox, and kills it after the test."""
    owned = []
    yield lambda sandbox: owned.append(sandbox) or sandbox
    for sandbox in owned:
        sandbox.kill()


@pytest.fixture(scope="session")
def shared():
    """For tests that leave its container alone."""
    with Sandbox.create(timeout=3600, envs={"PORT_OF_CALL": "Brest"}) as sandbox:
        yield sandbox


def runtime_of(sandbox_id):
    return str(uuid.UUID(sandbox_id[:32]))


def kill_container(sandbox):
    sandboxes.kill(runtime_of(sandbox.sandbox_id))


def killed_during(sandbox, path, call):
    return sandboxes.killed_during(runtime_of(sandbox.sandbox_id), path, call)
