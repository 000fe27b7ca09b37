"""A web app to preview: `app.py ADDRESS`. It writes its port to the file `port` once it listens."""

import base64
import hashlib
import json
import os
import socket
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        """Describes the request, and answers with each query parameter as a header."""
        if len(self.headers.get_all("host", [])) != 1:
            return self.send_error(400)
        if self.headers["upgrade"]:
            return self.shout_frames()
        if self.path == "/mute":
            self.close_connection = True
            return None
        body = json.dumps({"target": self.path, "headers": {k.lower(): v for k, v in self.headers.items()}}).encode()
        self.send_response(200)
        for name, value in [*parse_qsl(urlsplit(self.path).query), ("content-length", str(len(body)))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        return None

    def do_POST(self) -> None:
        """Sends each chunk back as it comes, in an answer that ends only with its connection."""
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("connection", "close")
        self.end_headers()
        while size := int(self.rfile.readline(), 16):
            self.wfile.write(self.rfile.read(size + 2)[:size])

    def shout_frames(self) -> None:
        """A WebSocket that sends short text frames back in upper case."""
        digest = hashlib.sha1(f"{self.headers['sec-websocket-key']}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode())
        self.send_response(101)
        self.send_header("connection", "upgrade")
        self.send_header("upgrade", "websocket")
        self.send_header("sec-websocket-accept", base64.b64encode(digest.digest()).decode())
        self.end_headers()
        self.close_connection = True
        while (head := self.rfile.read(6))[:1] == b"\x81":
            text = bytes(byte ^ head[2 + at % 4] for at, byte in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([0x81, len(text)]) + text.upper())


ThreadingHTTPServer.address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
server = ThreadingHTTPServer((sys.argv[1], 0), Handler)
with open("port.new", "w") as file:
    file.write(str(server.server_port))
os.rename("port.new", "port")
server.serve_forever()
