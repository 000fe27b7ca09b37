"""Prints three medians, in seconds: a command through the SDK, the same as a native `exec`, and the SDK's own share."""

import http.client
import json
import multiprocessing
import os
import statistics
import struct
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from e2b import Sandbox

ROUNDS = 500
EVENTS = [(0, {"event": {"start": {"pid": 1}}}), (0, {"event": {"end": {"exited": True}}}), (2, {})]
CANNED = b"".join(struct.pack(">BI", flag, len(json.dumps(it))) + json.dumps(it).encode() for flag, it in EVENTS)


class Idle(BaseHTTPRequestHandler):
    """Answers every command at once."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while "Transfer-Encoding" in self.headers and self.rfile.read(int(self.rfile.readline(), 16) + 2) != b"\r\n":
            pass
        head = b"HTTP/1.1 200 OK\r\nContent-Type: application/connect+json\r\nContent-Length: %d\r\n\r\n"
        self.wfile.write(head % len(CANNED) + CANNED)


idle = ThreadingHTTPServer(("127.0.0.1", 0), Idle)
multiprocessing.Process(target=idle.serve_forever, daemon=True).start()
with Sandbox.create() as sandbox:
    hollow = Sandbox.connect(sandbox.sandbox_id, sandbox_url=f"http://127.0.0.1:{idle.server_port}")
    server = http.client.HTTPConnection(os.environ["E2B_API_URL"].removeprefix("http://"))
    path = f"/api/runtimes/{uuid.UUID(sandbox.sandbox_id[:32])}/actions"
    action = json.dumps({"kind": "exec", "argv": ["/bin/bash", "-l", "-c", "true"], "user": "user"}).encode()

    def native():
        server.request("POST", path, action, {"X-API-Key": os.environ["E2B_API_KEY"]})
        return json.load(server.getresponse())["exit_code"]

    def timed(call):
        began = time.perf_counter()
        assert call() == 0
        return time.perf_counter() - began

    calls = [lambda: sandbox.commands.run("true").exit_code, native, lambda: hollow.commands.run("true").exit_code]
    rounds = [list(map(timed, calls)) for _ in range(ROUNDS)]
print(json.dumps(list(map(statistics.median, zip(*rounds, strict=True)))))
