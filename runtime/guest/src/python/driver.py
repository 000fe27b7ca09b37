"""Runs cells for the guest, in any Python from 3.6 on, with the standard library alone.

Standard input starts as a socket to the guest. An empty line on it says that the driver is ready; then each request
is a line of JSON, and so is its reply. All of a cell's output is written before its reply.
SIGINT interrupts a cell, and is ignored between cells.
"""

import sys

# A user's `token.py` or `json.py` must not stand in for what is imported here.
USER_PATH = sys.path[:]
sys.path[:] = [folder for folder in sys.path if folder]
try:
    import ast
    import binascii
    import importlib.util
    import io
    import json
    import linecache
    import os
    import shlex
    import signal
    import traceback
    import types
finally:
    sys.path[:] = USER_PATH

# Importing `typing` would add a third to the interpreter's start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

OWN_FILE = sys._getframe().f_code.co_filename
# A longer value or traceback goes through the output, which the guest reads in bounded memory.
REPLY_TEXT_CHARACTERS = 64 * 1024
# Figures of one cell, as base64. The guest's limit on a reply is just above it.
IMAGE_BYTES = 8 * 1024 * 1024
# Cells whose source is kept for tracebacks.
SOURCES_KEPT = 1000
COMPILE_FLAGS = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)
CO_COROUTINE = 0x80
MAGIC = "__lifeboat_magic__"


class Figures:
    """Collects matplotlib's figures at each `show()` and at a cell's end. As an import hook, it learns of pyplot."""

    def __init__(self) -> None:
        self.images: list[str] = []
        self.importing = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> "Any":
        if name != "matplotlib.pyplot" or self.importing:
            return None
        self.importing = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.importing = False
        if spec is not None:
            load = spec.loader.exec_module

            def load_and_patch(pyplot: "Any") -> None:
                load(pyplot)
                pyplot.show = lambda *args, **options: self.collect()

            spec.loader.exec_module = load_and_patch
        return spec

    def collect(self) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot is None:
            return
        try:
            for number in pyplot.get_fignums():
                png = io.BytesIO()
                pyplot.figure(number).savefig(png, format="png", bbox_inches="tight")
                image = binascii.b2a_base64(png.getvalue(), newline=False).decode()
                if len(image) + sum(map(len, self.images)) <= IMAGE_BYTES:
                    self.images.append(image)
                else:
                    print(f"[figure {number} is left out: a cell's images are limited to {IMAGE_BYTES} bytes]")
        finally:
            pyplot.close("all")


def magic(line: str) -> None:
    """Carries out a `!command`, `%pip`, `%cd` or `%matplotlib` line."""
    name, _, rest = line.partition(" ")
    if name == "%cd":
        os.chdir(os.path.expanduser("".join(shlex.split(rest)[:1]) or "~"))
    elif name != "%matplotlib":
        import subprocess

        command = f"{shlex.quote(sys.executable)} -m pip {rest}" if name == "%pip" else line[1:]
        subprocess.call(command, shell=True, executable="/bin/bash" if os.path.exists("/bin/bash") else None)
        importlib.invalidate_caches()


def parse(code: str, name: str) -> "Any":
    """Only a line that Python refuses is taken for a magic, so one inside a string or a formula is left alone."""
    while True:
        try:
            return compile(code, name, "exec", ast.PyCF_ONLY_AST | COMPILE_FLAGS)
        except SyntaxError as error:
            lines = code.split("\n")
            at = min(error.lineno or 1, len(lines)) - 1
            line = lines[at].strip()
            if not line.startswith("!") and line.partition(" ")[0] not in ("%pip", "%cd", "%matplotlib"):
                raise
            lines[at] = lines[at][: lines[at].index(line)] + f"{MAGIC}({line!r})"
            code = "\n".join(lines)


def describe(error: BaseException) -> str:
    """The traceback, as if the cell had been run directly."""
    report = traceback.TracebackException(type(error), error, error.__traceback__)
    pending = [report]
    while pending:
        link = pending.pop()
        link.stack[:] = [frame for frame in link.stack if frame.filename != OWN_FILE]
        pending += [cause for cause in (link.__cause__, link.__context__) if cause is not None]
    return "".join(report.format())


class Interpreter:
    def __init__(self) -> None:
        # A real `__main__`, so that pickle and multiprocessing find what cells define.
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        self.variables = vars(main)
        self.figures = Figures()
        self.cells = 0
        self.in_cell = False
        self.loop: Any = None

    def interrupt(self, number: int, frame: object) -> None:
        if self.in_cell:
            raise KeyboardInterrupt

    def evaluate(self, tree: "Any", name: str, mode: str) -> object:
        code = compile(tree, name, mode, COMPILE_FLAGS)
        value = eval(code, self.variables)
        if not code.co_flags & CO_COROUTINE:
            return value
        import asyncio

        self.loop = self.loop or asyncio.new_event_loop()
        task = self.loop.create_task(value)
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()

    def run(self, code: str) -> str:
        """Returns the last expression's value as text."""
        self.cells += 1
        name = f"<cell {self.cells}>"
        linecache.cache[name] = (len(code), None, [line + "\n" for line in code.split("\n")], name)
        linecache.cache.pop(f"<cell {self.cells - SOURCES_KEPT}>", None)
        self.variables[MAGIC] = magic
        tree = parse(code, name)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        if tree.body:
            self.evaluate(tree, name, "exec")
        value = None if last is None else self.evaluate(ast.Expression(last.value), name, "eval")
        if value is None:
            return ""
        self.variables["_"] = value
        return repr(value)

    def answer(self, request: "dict[str, Any]") -> "dict[str, object]":
        exit_code = 0
        try:
            try:
                self.in_cell = True
                prepare(request)
                ending = self.run(request["code"])
            finally:
                self.figures.collect()
                self.in_cell = False
        except SystemExit as error:
            self.exit(error.code)
        except BaseException as error:  # noqa: BLE001 (whatever a cell raises is its result)
            self.in_cell = False
            exit_code, ending = 1, describe(error)
        # A cell may have put streams or a handler of its own in place.
        sys.stdout, sys.stderr = flushed(sys.stdout, 1), flushed(sys.stderr, 2)
        signal.signal(signal.SIGINT, self.interrupt)
        if len(ending) > REPLY_TEXT_CHARACTERS:
            text_stream(1).write(ending)
            ending = ""
        images, self.figures.images = self.figures.images, []
        return {"exit_code": exit_code, "ending": printable(ending), "cwd": current_folder(), "images": images}

    def exit(self, code: object) -> None:
        """Unlike the usual way out, this waits for no thread. Dropping the variables flushes their files."""
        if code is not None and not isinstance(code, int):
            print(code, file=sys.stderr)
        self.variables.clear()
        os._exit(code & 0xFF if isinstance(code, int) else int(code is not None))


def prepare(request: "dict[str, Any]") -> None:
    for name, value in request["env"].items():
        if value is None:
            os.environb.pop(name.encode(), None)
        else:
            os.environb[name.encode()] = value.encode()
    if request["cwd"] is not None:
        os.chdir(request["cwd"])


def printable(text: str) -> str:
    return text.encode("utf-8", "backslashreplace").decode()


def current_folder() -> "str | None":
    try:
        return printable(os.getcwd())
    except OSError:
        return None


def text_stream(descriptor: int) -> "io.TextIOWrapper":
    """Unbuffered, so that it stays in order with what child processes print."""
    raw = io.FileIO(descriptor, "w", closefd=False)
    return io.TextIOWrapper(raw, encoding="utf-8", errors="backslashreplace", write_through=True)


def flushed(stream: "Any", descriptor: int) -> "Any":
    """The stream, or a new one if a cell has closed it."""
    try:
        stream.flush()
    except Exception:  # noqa: BLE001 (it may be any object of the cell's)
        return text_stream(descriptor)
    return stream


def serve() -> None:
    interpreter = Interpreter()
    signal.signal(signal.SIGINT, interpreter.interrupt)
    channel = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.environ.setdefault("MPLBACKEND", "Agg")
    sys.meta_path.insert(0, interpreter.figures)
    sys.stdout, sys.stderr, sys.argv = text_stream(1), text_stream(2), [""]
    own_pid = os.getpid()
    with open(channel, "rb") as requests, open(channel, "wb") as replies:
        os.write(channel, b"\n")
        for line in requests:
            reply = interpreter.answer(json.loads(line))
            # A process that the cell forked ends with the cell.
            if os.getpid() != own_pid:
                os._exit(0)
            replies.write(json.dumps(reply).encode() + b"\n")
            replies.flush()
    os._exit(0)


serve()
