"""Points most of schemathesis's requests at objects that exist, and notes how each was answered."""

import contextlib
import itertools
from pathlib import Path

import requests
import schemathesis

API, KEY = "http://127.0.0.1:8000/api", {"X-API-Key": "fuzz"}
# Nothing listens there.
AGENT = {"llm": {"model": "openai/absent", "base_url": "http://127.0.0.1:9", "api_key": "a-model-key"}}
TURNS = itertools.count()
current = {}

schemathesis.serializer.alias("application/x-tar", "application/octet-stream")


def live_conversation():
    paths = [f"runtimes/{current.get('runtime_id')}", f"conversations/{current.get('id')}"]
    if not all(requests.get(f"{API}/{path}", headers=KEY).ok for path in paths):
        for runtime in requests.get(f"{API}/runtimes", headers=KEY).json()["items"]:
            requests.delete(f"{API}/runtimes/{runtime['id']}", headers=KEY)
        current.update(requests.post(f"{API}/conversations", json={"agent": AGENT}, headers=KEY).json())
    return current


def live_field(path, parameter):
    """The field of a conversation that a parameter of the path can be given, if any."""
    if parameter["in"] != "path":
        return None
    schema = parameter["schema"].get("$ref", "").rpartition("/")[2]
    if schema == "ConversationId" or f"/conversations/{{{parameter['name']}}}" in path:
        return "id"
    return "runtime_id" if schema == "RuntimeId" or parameter["name"] == "runtime_id" else None


@schemathesis.hook
def before_call(context, case, kwargs):
    for parameter in case.operation.definition.raw.get("parameters", []):
        field = live_field(case.path, parameter)
        if field and next(TURNS) % 10:
            with contextlib.suppress(KeyError):
                case.path_parameters[parameter["name"]] = live_conversation()[field]


@schemathesis.check
def no_internal_error(context, response, case):
    with Path("/statuses").open("a") as statuses:
        print(response.status_code, case.method, case.path, file=statuses)
    assert response.status_code != 500, response.text
