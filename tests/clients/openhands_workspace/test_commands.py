import json

import pytest
from manual import run_python
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect as open_socket

SEARCH = "/api/bash/bash_events/search"


def test_a_command_keeps_its_streams_apart_and_its_exit_code(workspace):
    result = workspace.execute_command("pwd; echo öops >&2; exit 7", cwd=workspace.working_dir)
    assert (result.stdout, result.stderr, result.exit_code) == (f"{workspace.working_dir}\n", "öops\n", 7)
    assert workspace.execute_command("kill -TERM $$").exit_code == -15


def test_a_command_that_cannot_start_says_why(workspace):
    result = workspace.execute_command("true", cwd="/no/such/folder")
    assert result.exit_code == -1 and "/no/such/folder" in result.stderr


def test_a_timeout_ends_the_command_and_is_named(workspace, http):
    assert workspace.execute_command("sleep 600", timeout=3).exit_code == -1
    output = http.post("/api/bash/execute_bash_command", json={"command": "sleep 600", "timeout": 1}).json()
    assert output["exit_code"] == -1 and "timed out" in output["stderr"]


def test_megabytes_of_output_arrive_whole(sh):
    assert sh("seq 500000") == "".join(f"{number}\n" for number in range(1, 500001))


def test_a_background_command_can_be_glanced_at_and_stopped(workspace, sh):
    command = workspace.start_command("echo begun; touch begun; sleep 600", cwd=workspace.working_dir, timeout=600)
    sh("until [ -e begun ]; do sleep 0.02; done")
    assert workspace.get_command_output(command) is None
    workspace.stop_command(command)
    output = workspace.get_command_output(command)
    assert (output["stdout"], output["exit_code"]) == ("begun\n", -1)
    workspace.stop_command(command)


def test_the_history_is_searched_paged_fetched_and_cleared(connect, runtime):
    http = connect(host=runtime["url"]).client
    outputs = [http.post("/api/bash/execute_bash_command", json={"command": f"echo {n}"}).json() for n in range(3)]
    first = http.get(SEARCH, params={"limit": 4}).json()
    rest = http.get(SEARCH, params={"page_id": first["next_page_id"]}).json()
    events = first["items"] + rest["items"]
    assert [event["kind"] for event in events] == ["BashCommand", "BashOutput"] * 3
    assert events[1::2] == outputs and rest["next_page_id"] is None

    def found(**params):
        return http.get(SEARCH, params=params).json()["items"]

    assert found(kind__eq="BashOutput", sort_order="TIMESTAMP_DESC") == outputs[::-1]
    assert found(timestamp__gte=events[2]["timestamp"], timestamp__lt=events[4]["timestamp"][:-1]) == events[2:4]
    assert found(command_id__eq=events[0]["id"], order__gt=0) == []
    assert [http.get(f"/api/bash/bash_events/{event['id']}").json() for event in events] == events
    assert http.request("GET", "/api/bash/bash_events/", json=[events[1]["id"], "none"]).json() == [events[1], None]
    assert http.get(SEARCH, params={"limit": 101}).status_code == 422
    assert http.delete("/api/bash/bash_events").json() == {"cleared_count": 6}
    assert found() == []


def test_the_socket_replays_starts_commands_and_checks_the_key(connect, runtime):
    connect(host=runtime["url"]).execute_command("echo earlier")
    url = runtime["url"].replace("http", "ws", 1) + "/sockets/bash-events?resend_mode=all"
    with open_socket(url) as socket:
        socket.send(json.dumps({"type": "auth", "session_api_key": runtime["key"]}))
        socket.send(json.dumps({"command": "echo later"}))
        frames = [json.loads(socket.recv(120)) for _ in range(4)]
        assert [frame.get("command") or frame["stdout"] for frame in frames] == [
            "echo earlier",
            "earlier\n",
            "echo later",
            "later\n",
        ]
        socket.send("{}")
        assert json.loads(socket.recv(120))["kind"] == "BashError"
    with open_socket(url + "&session_api_key=wrong") as socket, pytest.raises(ConnectionClosed) as closed:
        socket.recv(120)
    assert closed.value.rcvd.code == 4001


def test_a_conversations_routes_use_its_folder_and_its_own_history(connect, workspace, http):
    request = {"workspace": {"working_dir": workspace.working_dir}}
    conversation = http.post("/api/conversations", json=request).json()["id"]
    scoped = connect(working_dir=workspace.working_dir, runtime_conversation_id=conversation)
    assert scoped.file_upload(b"hello", f"{workspace.working_dir}/note").success
    assert scoped.execute_command("cat note").stdout == "hello"
    assert len(http.get(f"/api/conversations/{conversation}/bash/bash_events/search").json()["items"]) == 2
    http.delete(f"/api/conversations/{conversation}").raise_for_status()
    assert "404" in scoped.execute_command("true").stderr


def test_errors_have_the_agent_servers_shape(connect, http):
    refused = connect(api_key="wrong").client.get(SEARCH)
    assert (refused.status_code, refused.json()["detail"]) == (401, "Unauthorized")
    for body in ["{", "{}", '{"command": 1}']:
        answer = http.post("/api/bash/start_bash_command", content=body)
        assert (answer.status_code, answer.headers["content-type"]) == (422, "application/json")
    for path, feature in [("/api/vscode/start", "VS Code"), ("/api/plugins/install", "plugins")]:
        answer = http.get(path)
        assert answer.status_code == 501 and feature in answer.json()["detail"]
    assert http.get("/api/vscode/url").json() == {"url": None}
    assert http.get("/api/vscodex").status_code == 404


def test_server_info_has_both_versions_fields(workspace):
    info = workspace.get_server_info()
    assert workspace.alive and 0 <= info["idle_time"] < info["uptime"]
    assert info["resources"]["memory"]["rss"] > 0
    assert info["usable_tools"] == workspace.client.get("/api/tools/").json()


def test_the_manuals_example_works(capsys):
    run_python("openhands-workspace.md")
    assert "Linux" in capsys.readouterr().out
