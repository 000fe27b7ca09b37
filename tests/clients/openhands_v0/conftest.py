import asyncio
import uuid

import pytest
import sandboxes
from openhands.core.config import OpenHandsConfig
from openhands.events import EventStream
from openhands.events.action import CmdRunAction
from openhands.llm.llm_registry import LLMRegistry
from openhands.runtime.impl.remote.remote_runtime import RemoteRuntime
from openhands.runtime.plugins import AgentSkillsRequirement, JupyterRequirement
from openhands.storage.memory import InMemoryFileStore

IMAGE = "lifeboat-test/debian"


class Client(RemoteRuntime):
    """The stock client, connected, with two shorthands."""

    def __init__(self, sid=None, as_openhands=False, **sandbox):
        config = OpenHandsConfig(run_as_openhands=as_openhands)
        settings = {"runtime_container_image": IMAGE, "keep_runtime_alive": False, **sandbox}
        for name, value in {"api_key": sandboxes.KEY, "remote_runtime_api_url": sandboxes.URL, **settings}.items():
            setattr(config.sandbox, name, value)
        sid = sid or uuid.uuid4().hex
        self.events = EventStream(sid, InMemoryFileStore())
        plugins = [AgentSkillsRequirement(), JupyterRequirement()]
        super().__init__(config, self.events, LLMRegistry(config), sid, plugins, env_vars={"GREETING": "ahoy"})
        asyncio.run(self.connect())

    def close(self):
        super().close()
        self.events.close()

    def send(self, action, timeout=60):
        action.set_hard_timeout(timeout)
        return self.send_action_for_execution(action)

    def sh(self, command, timeout=60, **fields):
        return self.send(CmdRunAction(command=command, **fields), timeout)


@pytest.fixture
def connect():
    return Client


@pytest.fixture(scope="module")
def client():
    client = Client(runtime_startup_env_vars={"NO_CHANGE_TIMEOUT_SECONDS": "1"})
    yield client
    client.close()


@pytest.fixture
def rt(client):
    """An idle shell in an empty /workspace."""
    client.sh("C-c", is_input=True)
    assert client.sh("cd /workspace && rm -rf ./*").exit_code == 0
    return client
