"""`origin.py FOLDER`: a small internet on loopback, for the tests of network policies. Prints its two ports.

Both serve files, a package index, an apt repository and git. The second has TLS, under FOLDER/root.crt, and wants a token.
"""

import http.server
import os
import socket
import ssl
import struct
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

HOST, TOKEN = "127.0.0.2", "Bearer token-7f3a-7f3a-7f3a"
CERTIFY = f"""key='-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes'
openssl req -x509 $key -out root.crt -keyout root.key -subj /CN=root
openssl req -x509 $key -out own.crt -keyout own.key -subj /CN=origin -CA root.crt -CAkey root.key \\
    -addext subjectAltName=IP:{HOST} -addext basicConstraints=CA:FALSE
git init --bare ship.git && git -C ship.git config http.receivepack true
truncate --size 64M large"""


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/who":
            return self.answer(f"{self.headers['Host']} {self.headers['Authorization'] == TOKEN}".encode())
        if self.path == "/cut":
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + bytes(1 << 24))
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return os.close(self.connection.detach())
        if self.server.wants_token and self.headers["Authorization"] != TOKEN:
            return self.send_error(403)
        return self.git() if self.path.startswith("/ship.git") else super().do_GET()

    do_POST = do_GET

    def git(self):
        path, _, query = self.path.partition("?")
        request = {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command}
        env = os.environ | request | {"GIT_PROJECT_ROOT": ".", "GIT_HTTP_EXPORT_ALL": "1"}
        env["CONTENT_TYPE"] = self.headers.get("Content-Type", "")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = subprocess.check_output(["git", "http-backend"], input=body, env=env)
        length = len(answer.partition(b"\r\n\r\n")[2])
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n" % length + answer)

    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 512
    wants_token = False


os.chdir(sys.argv[1])
subprocess.run(["sh", "-ec", CERTIFY], check=True, capture_output=True)
Path("Packages").write_text("Package: oar\nVersion: 1.0\nArchitecture: all\nFilename: oar.deb\nSize: 1\n")
Path("simple/oar").mkdir(parents=True)
with zipfile.ZipFile("simple/oar/oar-1.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr("oar.py", "")
    wheel.writestr("oar-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: oar\nVersion: 1.0\n")
    wheel.writestr("oar-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr("oar-1.0.dist-info/RECORD", "")

plain, secure = Server((HOST, 0), Handler), Server((HOST, 0), Handler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("own.crt", "own.key")
secure.socket, secure.wants_token = context.wrap_socket(secure.socket, server_side=True), True
threading.Thread(target=plain.serve_forever, daemon=True).start()
print(plain.server_port, secure.server_port, flush=True)
secure.serve_forever()
