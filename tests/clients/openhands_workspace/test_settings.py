import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from openhands.sdk import LLM
from openhands.sdk.settings import SettingsResponse, SettingsSchema
from sandboxes import HOST

KEY = "sk-only-in-the-vault"


def patch(http, **body):
    return http.patch("/api/settings", json=body)


def test_settings_merge_and_show_a_key_only_on_request(workspace, http):
    changed = patch(http, agent_settings_diff={"llm": {"model": "openai/one", "api_key": KEY}}, active_profile=None)
    assert KEY not in changed.text and KEY not in http.get("/api/settings").text
    masked = changed.json()["agent_settings"]
    sealed = http.get("/api/settings", headers={"X-Expose-Secrets": "encrypted"}).json()["agent_settings"]
    assert KEY not in json.dumps(sealed)
    for sent_back in (masked, sealed):
        patch(http, agent_settings_diff=sent_back).raise_for_status()
        llm = workspace.get_llm()
        assert (llm.model, llm.api_key.get_secret_value()) == ("openai/one", KEY)
    for given, kept in [(7, 7), (None, 500)]:
        answer = patch(http, conversation_settings_diff={"max_iterations": given})
        assert SettingsResponse(**answer.json()).get_conversation_settings().max_iterations == kept


def test_a_bad_change_is_named_and_changes_nothing(http):
    before = http.get("/api/settings").json()
    for body, status, cause in [
        ({"agent_settings_diff": {"llm": {"temperature": "hot"}}}, 422, "llm.temperature"),
        ({"agent_settings_diff": {"llm": 3}}, 422, "llm"),
        ({"conversation_settings_diff": {"security_analyzer": "oracle"}}, 422, "llm or none"),
        ({"agent_settings_diff": {"agent_kind": "acp"}}, 501, "ACP"),
        ({"active_profile": "nobody"}, 404, "nobody"),
    ]:
        answer = patch(http, misc_settings_diff={"theme": "dark"}, **body)
        assert answer.status_code == status and cause in answer.json()["detail"]
    assert patch(http).status_code == 400
    assert http.get("/api/settings").json() == before


def test_the_schemas_and_lists_are_what_front_ends_expect(http):
    for name, key in [("agent", "llm.model"), ("conversation", "max_iterations")]:
        schema = SettingsSchema(**http.get(f"/api/settings/{name}-schema").json())
        assert key in [field.key for section in schema.sections for field in section.fields]
    assert "anthropic" in http.get("/api/llm/providers").json()["providers"]
    names = http.get("/api/llm/models/verified").json()["models"]["gemini"]
    models = http.get("/api/llm/models", params={"provider": "gemini"}).json()["models"]
    assert models == sorted(f"gemini/{name}" for name in names) != []
    assert http.get("/api/tools/catalog").json()["tools"][0]["name"] == "terminal"


def test_mcp_servers_are_added_changed_and_removed(workspace, http):
    path, server = "/api/settings/mcp/notes", {"command": "notes", "env": {"TOKEN": KEY}}
    added = http.post(path, json=server)
    assert added.status_code == 201 and KEY not in added.text
    assert http.post(path, json=server).status_code == 409
    http.patch(path, json={"args": ["-v"]}).raise_for_status()
    notes = workspace.get_mcp_config()["notes"]
    assert (notes.args, notes.env["TOKEN"].get_secret_value()) == (["-v"], KEY)
    assert [http.delete(path).status_code for _ in range(2)] == [200, 404]


def test_a_profile_is_saved_activated_renamed_and_deleted(workspace, http):
    llm = LLM(model="openai/two", api_key=KEY).model_dump(mode="json", context={"expose_secrets": True})
    assert http.post("/api/profiles/fast", json={"llm": llm}).status_code == 201
    assert http.post("/api/profiles/-bad", json={"llm": llm}).status_code == 422
    http.post("/api/profiles/keyless", json={"llm": llm, "include_secrets": False}).raise_for_status()
    http.post("/api/profiles/fast/activate").raise_for_status()
    assert http.post("/api/profiles/fast/rename", json={"new_name": "keyless"}).status_code == 409
    http.post("/api/profiles/fast/rename", json={"new_name": "quick"}).raise_for_status()
    listed = http.get("/api/profiles").json()
    assert listed["active_profile"] == "quick"
    assert {profile["name"]: profile["api_key_set"] for profile in listed["profiles"]} == {
        "keyless": False,
        "quick": True,
    }
    assert KEY not in http.get("/api/profiles/quick").text
    assert workspace.get_llm().api_key.get_secret_value() == KEY
    assert workspace.get_llm("keyless").api_key is None
    http.delete("/api/profiles/quick").raise_for_status()
    assert http.get("/api/settings").json()["active_profile"] is None
    with pytest.raises(FileNotFoundError):
        workspace.get_llm("quick")


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        reply = {"choices": [{"message": {"role": "assistant", "content": "Yes"}, "finish_reason": "stop"}]}
        known = self.headers["Authorization"] == f"Bearer {KEY}"
        self.send_response(200 if known else 401)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply if known else {"error": {"message": "Incorrect API key"}}).encode())


def test_a_profile_is_validated_by_a_call(http):
    with HTTPServer((HOST, 0), Provider) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        llm = {"model": "openai/x", "base_url": f"http://{HOST}:{provider.server_port}/v1"}
        right, wrong = (
            http.post("/api/profiles/new/validate", json={"llm": llm | {"api_key": key}}).json()
            for key in (KEY, "another-key")
        )
        provider.shutdown()
    assert right == {"valid": True, "error": None}
    assert (wrong["valid"], wrong["error"]["type"]) == (False, "auth")


def test_a_stored_secret_is_listed_by_name_and_looked_up_by_value(workspace, http):
    path = "/api/settings/secrets"
    assert KEY not in http.put(path, json={"name": "TOKEN", "value": KEY}).raise_for_status().text
    assert KEY not in http.get(path).text
    assert workspace.get_secrets()["TOKEN"].get_value() == KEY
    for bad in [{"name": "9 lives", "value": "x"}, {"name": "EMPTY", "value": " "}]:
        assert http.put(path, json=bad).status_code == 422
    assert [http.delete(f"{path}/TOKEN").status_code for _ in range(2)] == [200, 404]


def test_the_list_of_workspaces_has_each_path_once(http):
    folder = {"id": "1", "name": "app", "path": "/workspace/app"}
    http.post("/api/workspaces", json={"workspaces": [folder, folder | {"id": "2"}]}).raise_for_status()
    http.post("/api/workspaces/parents", json={"parents": [folder]}).raise_for_status()
    assert http.get("/api/workspaces").json() == {"workspaces": [folder], "workspaceParents": [folder]}
    for path in ("/api/workspaces", "/api/workspaces/parents"):
        assert [http.delete(path, params={"path": folder["path"]}).status_code for _ in range(2)] == [200, 404]


def test_a_runtimes_key_opens_none_of_the_servers_settings(connect, runtime, http):
    own = connect(api_key=runtime["key"]).client
    for path in ("/api/settings", "/api/settings/secrets/TOKEN", "/api/workspaces"):
        assert own.get(path).status_code == 403
    http.post("/api/profiles/servers", json={"llm": {"model": "openai/scripted"}}).raise_for_status()
    assert own.get("/api/profiles").json()["profiles"] == []
    assert own.get("/api/profiles/servers").status_code == 404
    http.delete("/api/profiles/servers").raise_for_status()
