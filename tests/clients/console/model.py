"""A scripted model behind an OpenAI-compatible server, which can also refuse a call or hold its answer back."""

import json
import queue
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Refusal:
    status: int
    message: str
    headers: dict = field(default_factory=dict)


def say(text):
    return {"role": "assistant", "content": text}


def call(tool, text=None, /, **arguments):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return say(text) | {"tool_calls": [{"id": uuid.uuid4().hex, "type": "function", "function": function}]}


def terminal(command, text=None):
    return call("terminal", text, command=command)


class Model(ThreadingHTTPServer):
    """Answers each request with the next turn that it was given, and waits if there is none yet."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.turns, self.requests = queue.SimpleQueue(), []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server_port}/v1"

    def agent(self, **llm):
        usual = {"model": "openai/scripted", "base_url": self.url, "api_key": "sk-scripted", "num_retries": 0}
        return {"llm": usual | llm, "tools": [{"name": name} for name in ("terminal", "file_editor", "task_tracker")]}

    def play(self, *turns):
        for turn in turns:
            self.turns.put(turn)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        # A request without tools asks for a title.
        if not request.get("tools"):
            return self.reply(say("A title"))
        self.server.requests.append(request)
        turn = self.server.turns.get()
        if isinstance(turn, Refusal):
            return self.answer(turn.status, {"error": {"message": turn.message}}, turn.headers)
        return self.stream(turn) if request.get("stream") else self.reply(turn)

    def reply(self, message):
        usage = {"prompt_tokens": 1800, "completion_tokens": 90, "total_tokens": 1890}
        choice = {"message": message, "finish_reason": "stop"}
        self.answer(200, {"id": uuid.uuid4().hex, "usage": usage, "choices": [choice]})

    def stream(self, turn):
        """Each turn is a piece of the one reply, and None ends it."""
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        while turn:
            self.wfile.write(f"data: {json.dumps({'choices': [{'delta': turn}]})}\n\n".encode())
            turn = self.server.turns.get()
        self.wfile.write(b'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}\n\ndata: [DONE]\n\n')

    def answer(self, status, body, headers=None):
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
