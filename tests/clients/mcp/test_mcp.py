"""`/mcp`, with the official client, in the protocol's revisions with and without a handshake."""

import asyncio
import contextlib

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from sandboxes import URL, kill, native, restart_server, runtime, until_exists

pytestmark = pytest.mark.anyio
MODES = pytest.mark.parametrize("mode", ["auto", "legacy"])


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def box():
    with runtime() as made:
        yield made


@contextlib.asynccontextmanager
async def connect(box, mode):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {box['key']}"}, timeout=120) as http,
        Client(streamable_http_client(f"{URL}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


async def said(client, tool, failing=False, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error == failing, result
    return result.content[0].text


@MODES
async def test_every_listed_tool_can_be_called(box, mode):
    calls = [
        ("run", {"command": "read -p 'Name? ' name; echo hello $name; read more"}, "waiting for input"),
        ("input", {"text": "Ishmael\n"}, "hello Ishmael"),
        ("poll", {"timeout": 0.1}, "interrupt"),
        ("interrupt", {}, "Exit code 130"),
        ("write", {"path": "note", "content": "one\n"}, ""),
        ("edit", {"path": "note", "old": "one", "new": "two"}, ""),
        ("grep", {"pattern": "tw."}, "note:1:two"),
        ("undo", {"path": "note"}, ""),
        ("read", {"path": "note"}, "one"),
        ("list", {}, "note"),
        ("glob", {"pattern": "n*"}, "note"),
        ("python", {"code": "6 * 7"}, "42"),
        ("job_start", {"job": "bell", "command": "echo ding; sleep 600"}, "Started"),
        ("job_list", {}, "bell"),
        ("job_wait", {"job": "bell", "timeout": 0.1}, "running"),
        ("job_stop", {"job": "bell"}, ""),
        ("job_output", {"job": "bell"}, "ding"),
    ]
    async with connect(box, mode) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == {name for name, _, _ in calls}
        for name, arguments, expected in calls:
            assert expected in await said(client, name, **arguments), name
        assert "no such file" in await said(client, "read", failing=True, path="missing")
        assert "comand" in await said(client, "run", failing=True, comand="ls")
        with pytest.raises(MCPError, match="no tool"):
            await client.call_tool("browse", {})


@MODES
async def test_the_sandbox_recovers_and_the_model_is_told(box, mode):
    async with connect(box, mode) as client:
        await said(client, "run", command="crew=7")
        cut_off = asyncio.create_task(said(client, "run", failing=True, command="echo run >> runs; sleep 600"))
        await asyncio.to_thread(until_exists, box["id"], "runs")
        kill(box["id"])
        assert "retry 1 of 3" in await cut_off
        assert await said(client, "run", command="echo $crew; cat runs") == "7\nrun\n[Exit code 0.]"


@MODES
async def test_a_cancelled_call_stops_its_command(box, mode):
    async with connect(box, mode) as client:
        call = asyncio.create_task(said(client, "run", command="touch begun; sleep 600"))
        await asyncio.to_thread(until_exists, box["id"], "begun")
        call.cancel()
        assert "free" in await said(client, "run", command="echo free")


async def test_a_call_is_resumed_after_the_server_restarts(box):
    command = "echo run >> runs; until [ -e go ]; do sleep 0.05; done; cat runs"
    async with connect(box, "legacy") as client:
        call = asyncio.create_task(said(client, "run", command=command))
        await asyncio.to_thread(until_exists, box["id"], "runs")
        # Not on a thread: the client must not spend its few tries on a slow machine's restart.
        restart_server()
        native("POST", f"/api/runtimes/{box['id']}/actions", {"kind": "write", "path": "go", "content": ""})
        assert await call == "run\n[Exit code 0.]"


def test_a_foreign_page_is_refused(box):
    headers = {"X-API-Key": box["key"], "Origin": "https://elsewhere.example"}
    refusal = httpx2.post(f"{URL}/mcp", headers=headers, json={"jsonrpc": "2.0", "id": 1, "method": "ping"})
    assert (refusal.status_code, refusal.json()["code"]) == (403, "foreign_origin")
