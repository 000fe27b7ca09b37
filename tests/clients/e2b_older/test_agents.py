"""OpenAI's Agents SDK, with the release of E2B's SDK that it pins."""

import asyncio
from pathlib import Path

import sandboxes
from agents import RunConfig, Runner, set_tracing_disabled
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.testing import ScriptedModel, assistant_message, function_call
from e2b_support import runtime_of

set_tracing_disabled(True)


def test_a_sandbox_agent_finishes_through_a_kill():
    commands = ["echo 6 >depth", "echo ran >>runs; sleep 1000", "cat depth runs >report"]
    calls = [function_call("exec_command", {"cmd": command}, call_id=f"call{at}") for at, command in enumerate(commands)]
    model = ScriptedModel([[each] for each in [*calls, assistant_message("Reported.")]])
    agent = SandboxAgent(name="Leadsman", model=model, capabilities=[Shell()])

    async def work():
        client, options = E2BSandboxClient(), E2BSandboxClientOptions(sandbox_type="e2b")
        async with await client.create(manifest=Manifest(root="/home/user/work"), options=options) as session:
            runtime = runtime_of(session.state.sandbox_id)
            killer = asyncio.to_thread(sandboxes.killed_during, runtime, "/home/user/work/runs", lambda: None)
            run = Runner.run(agent, "Take soundings.", run_config=RunConfig(sandbox=SandboxRunConfig(session=session)))
            result, _ = await asyncio.gather(run, killer)
            await asyncio.to_thread(sandboxes.until_exists, runtime, "/home/user/work/report")
            return result.final_output, (await session.read(Path("report"))).read()

    assert asyncio.run(work()) == ("Reported.", b"6\nran\n")
    assert "The sandbox was killed" in str(model.last_call.input)
