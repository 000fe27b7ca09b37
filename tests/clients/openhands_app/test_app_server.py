"""What a person does in OpenHands' own application, through its API."""

import json
import time

from sandboxes import kill, native, until_exists
from scripted import KEY, terminal, turn, until


def test_a_conversation_goes_on_through_a_killed_container_and_a_pause(app, model):
    def ask(method, path, **request):
        # It takes ten requests a second from one address, and the webhooks come from the same.
        time.sleep(0.3)
        answer = app.request(method, path, **request)
        assert answer.is_success, answer.text
        return answer.json()

    def started():
        [task] = ask("GET", "/app-conversations/start-tasks", params={"ids": begun["id"]})
        assert task["status"] != "ERROR", task
        return task["status"] == "READY" and task

    def stored():
        return ask("GET", f"/conversation/{conversation}/events/search", params={"limit": 100})["items"]

    def words(text):
        return {"role": "user", "content": [{"type": "text", "text": text}], "run": True}

    llm = {"model": "openai/scripted", "api_key": KEY, "base_url": model.url}
    ask("POST", "/settings", json={"agent_settings_diff": {"llm": llm}})
    model.script += [terminal("echo once >>log; sleep 600"), terminal("cat log"), turn(text="It ran once.")]
    begun = ask("POST", "/app-conversations", json={"initial_message": words("Count.")})
    task = until(started)
    conversation, sandbox = task["app_conversation_id"], task["sandbox_id"]
    runtime = native("GET", f"/sessions/{sandbox}")["runtime_id"]
    until_exists(runtime, "/workspace/project/log")
    kill(runtime)
    until(lambda: "It ran once." in json.dumps(stored()))
    cut_off, after = model.heard("tool")
    assert "killed" in cut_off and after.count("once") == 1
    assert any(tool["function"]["name"].endswith("create_pr") for tool in model.steps[0]["tools"])

    [info] = ask("GET", "/app-conversations", params={"ids": conversation})
    assert (info["sandbox_status"], info["execution_status"]) == ("RUNNING", "finished")
    assert info["metrics"]["accumulated_token_usage"]["prompt_tokens"] >= 300

    ask("POST", f"/sandboxes/{sandbox}/pause")
    assert ask("GET", "/sandboxes", params={"id": sandbox})[0]["status"] == "PAUSED"
    ask("POST", f"/sandboxes/{sandbox}/resume")
    model.script += [terminal("cat log"), turn(text="It is still there.")]
    ask("POST", f"/app-conversations/{conversation}/send-message", json=words("And now?"))
    until(lambda: "It is still there." in json.dumps(stored()))

    ours = native("GET", f"/api/conversations/{conversation}/events/search?limit=100")["items"]
    until(lambda: {event["id"]: event["kind"] for event in stored()} == {event["id"]: event["kind"] for event in ours})
