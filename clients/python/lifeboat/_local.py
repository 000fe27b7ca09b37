"""A private server, from the program that is installed with this package."""

from __future__ import annotations

import atexit
import json
import os
import shutil
import subprocess
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ._blocking import Client
from ._errors import LifeboatError

_shared: list[tuple[str, str]] = []
_starting = threading.Lock()


@contextmanager
def _private_server(image: str | None) -> Iterator[tuple[str, str]]:
    # A virtual environment that is not activated is not on the path.
    program = shutil.which("lifeboat", path=sysconfig.get_path("scripts")) or shutil.which("lifeboat")
    if not program:
        raise FileNotFoundError(
            "the program `lifeboat` is not installed: install a wheel that holds it, or name a server in LIFEBOAT_URL "
            "and LIFEBOAT_API_KEY"
        )
    argv = [program, "private", *([f"--image={image}"] if image else [])]
    # In a session of its own, so that Ctrl-C leaves it to serve this program's clean-up.
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as server:
        owner = os.getpid()
        try:
            line = server.stdout.readline() if server.stdout else b""
            if not line:
                raise LifeboatError("unreachable", "the private server did not start, and has said why on stderr")
            address = json.loads(line)
            yield address["url"], address["key"]
        finally:
            # A forked child holds its input open too.
            if os.getpid() == owner:
                server.terminate()


@contextmanager
def local(*, image: str | None = None) -> Iterator[Client]:
    """A client for a server of its own. The server and all its runtimes end with the block, or with this process."""
    with _private_server(image) as (url, key), Client(url, key) as client:
        yield client


def server_for_harness(url: str | None = None) -> tuple[str | None, str | None]:
    """The arguments for a client. If nothing names a server, they are those of one that lasts as long as this process."""
    if url or os.environ.get("LIFEBOAT_URL") or os.environ.get("LIFEBOAT_API_KEY"):
        return url, None
    with _starting:
        if not _shared:
            stack = ExitStack()
            _shared.append(stack.enter_context(_private_server(None)))
            atexit.register(stack.close)
    return _shared[0]
