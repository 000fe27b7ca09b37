"""What the tests and the soak run share."""

import os
import subprocess
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

from manual import blocks

REPOSITORY = Path(__file__).parents[3]
DEBIAN, NONROOT = os.environ.get("LIFEBOAT_TEST_IMAGE", "lifeboat-test/debian"), "lifeboat-test/nonroot"
NOTICE = "The sandbox was killed and has been restarted"
PATIENCE = 180


def run(*argv, **options):
    done = subprocess.run(
        argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600, check=False, **options
    )
    assert done.returncode == 0, f"{argv}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


def dockerfile(*steps):
    """With the label by which the suite removes what was built."""
    return "\n".join([f"FROM {DEBIAN}", f"LABEL {os.environ['LIFEBOAT_TEST_LABEL']}", *steps, ""])


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return folder


def examples(page, language):
    """A page's code blocks, with the test image in place of the public one."""
    found = blocks(page, language)
    return [block.replace("FROM python:3.13\n", dockerfile()).replace("python:3.13", DEBIAN) for block in found]


class Server:
    """A server that can be killed, and started again on the same port and store."""

    def __init__(self, folder, engine):
        self.folder, self.engine, self.port, self.key = Path(folder), engine, "0", uuid.uuid4().hex

    def start(self):
        binary = Path(os.environ.get("LIFEBOAT_BINARY") or REPOSITORY / "target/debug/lifeboat").resolve()
        flags = ["--port", self.port, "--data-dir", "data", "--engine", self.engine, "--image", DEBIAN]
        env = {name: value for name, value in os.environ.items() if not name.startswith("LIFEBOAT_")}
        with open(self.folder / "server.log", "a") as log:
            self.process = subprocess.Popen(
                [binary, "serve", *flags],
                cwd=self.folder,
                env=env | {"LIFEBOAT_API_KEY": self.key},
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        greeting = self.process.stdout.readline()
        assert greeting, (self.folder / "server.log").read_text()
        self.url = greeting.split()[-1]
        self.port = self.url.rsplit(":")[-1]

    def kill(self):
        self.process.kill()
        self.process.wait(PATIENCE)
        self.process.stdout.close()


@contextmanager
def own_server(folder, engine):
    server = Server(folder, engine)
    server.start()
    try:
        yield server
    finally:
        server.kill()
