"""A scripted model behind an OpenAI-compatible server, and short ways to write its turns."""

import json
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sandboxes import HOST

KEY = "sk-scripted-3f9c1e7a"
ASIDE = "An aside"
PATIENCE = 120


def turn(*calls, text=None):
    """A reply with these calls, each a name and its arguments."""
    made = [
        {"id": uuid.uuid4().hex, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for name, arguments in calls
    ]
    return {"role": "assistant", "content": text, "tool_calls": made or None}


def call(tool, /, **arguments):
    return turn((tool, arguments))


def terminal(command, **arguments):
    return call("terminal", command=command, **arguments)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


class Model(ThreadingHTTPServer):
    """Plays `script`, then finishes. A request without tools gets `ASIDE`, and is kept apart."""

    def __init__(self):
        super().__init__((HOST, 0), Handler)
        self.url = f"http://{HOST}:{self.server_port}/v1"
        self.script, self.steps, self.asides = [], [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def heard(self, role):
        """The messages of one role in the latest step, as text."""
        contents = [message["content"] for message in self.steps[-1]["messages"] if message["role"] == role]
        return [content if isinstance(content, str) else json.dumps(content) for content in contents]

    def reply(self, request):
        if not request.get("tools"):
            self.asides.append(request)
            return turn(text=ASIDE)
        self.steps.append(request)
        return self.script.pop(0) if self.script else call("finish", message="Done.")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != f"Bearer {KEY}":
            return self.answer(401, json.dumps({"error": {"message": "Incorrect API key provided"}}))
        message = self.server.reply(request)
        reply = {"id": uuid.uuid4().hex, "usage": {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}}
        if not request.get("stream"):
            return self.answer(200, json.dumps(reply | {"choices": [{"message": message, "finish_reason": "stop"}]}))
        deltas = [{"content": letter} for letter in message["content"] or ""]
        deltas += [{"tool_calls": [made | {"index": index}]} for index, made in enumerate(message["tool_calls"] or [])]
        choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "stop"}]
        events = [*(json.dumps(reply | {"choices": [choice]}) for choice in choices), "[DONE]"]
        return self.answer(200, "".join(f"data: {event}\n\n" for event in events), "text/event-stream")

    def answer(self, status, body, content_type="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
