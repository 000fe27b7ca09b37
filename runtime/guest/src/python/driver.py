"""Runs cells for the guest, in any Python from 3.6 on, with the standard library alone.

Standard input starts as a socket to the guest. An empty line on it says that the driver is ready; then each request
is a line of JSON, and so is its reply. All of a cell's output is written before its reply.
SIGINT interrupts a cell, and is ignored between cells.
"""

import sys


class StandardImports:
    """Within it, a user's `token.py` or `json.py` cannot stand in for a module of the library."""

    def __enter__(self) -> None:
        self.users_path = sys.path[:]
        sys.path[:] = [folder for folder in sys.path if folder]

    def __exit__(self, *error: object) -> None:
        sys.path[:] = self.users_path


with StandardImports():
    import ast
    import binascii
    import builtins
    import importlib.util
    import io
    import json
    import linecache
    import os
    import signal
    import site
    import traceback
    import types

# Importing `typing` would add a third to the interpreter's start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

OWN_FILE = sys._getframe().f_code.co_filename
# The files beside this one. Most cells need none of them, so each is compiled at its first use.
PARTS = dict(zip(["commands", "magics", "with_ipython", "workers", "notebook", "definitions"], globals()["SOURCES"][1:]))
# A longer value or traceback goes through the output, which the guest reads in bounded memory.
REPLY_TEXT_CHARACTERS = 64 * 1024
# Pictures of one cell, as base64. The guest's limit on a reply is just above it.
IMAGE_BYTES = 8 * 1024 * 1024
# The forms in which an object may show itself, best first, each with the name in its `_repr_…_` method.
PICTURES = {"image/png": "png", "image/jpeg": "jpeg"}
TEXTS = {"text/markdown": "markdown", "text/latex": "latex", "text/html": "html", "image/svg+xml": "svg"}
# Cells whose source is kept for tracebacks.
SOURCES_KEPT = 1000
COMPILE_FLAGS = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)
CO_COROUTINE = 0x80
# Alone in a cell these are Python, and as in a notebook mean the magic unless a variable has that name.
BARE_MAGICS = ("cat", "cd", "env", "ls", "pwd", "who")
FILE_COMMAND = sys.argv[1:]


class Leave(SystemExit):
    """`exit()`. Any other `SystemExit`, such as that of `unittest.main()`, ends only its cell."""


def leave(code: object = None) -> None:
    raise Leave(code)


class AfterImport:
    """An import hook that has some modules adapted as soon as they are loaded."""

    def __init__(self, adapters: "dict[str, Callable[[Any], object]]") -> None:
        self.adapters = adapters
        self.finding: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> "Any":
        if name not in self.adapters or name in self.finding:
            return None
        self.finding.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.finding.remove(name)
        if spec is not None and spec.loader is not None:
            load = spec.loader.exec_module

            def load_and_adapt(module: "Any") -> None:
                load(module)
                if module.__name__ == name:
                    self.adapters[name](module)

            spec.loader.exec_module = load_and_adapt
        return spec


class Display:
    """Shows objects as a notebook does, as far as a reader of text and pictures can follow."""

    def __init__(self) -> None:
        self.images: list[dict[str, str]] = []
        # During a notebook's cell, it takes whatever is shown.
        self.report: Any = None

    def __call__(self, *values: object, raw: bool = False, **options: object) -> None:
        for value in values:
            if self.report:
                self.report.add(value if raw else self.report.forms_of(value))
            else:
                print(self.show_forms(value) if raw else self.show(value))

    def show(self, value: "Any") -> str:
        """Keeps its picture, and returns its text."""
        if hasattr(type(value), "savefig"):
            self.add_figure(getattr(value, "figure", value))
            return repr(value)
        forms = {"text/plain": repr(value)}
        wanted = {**PICTURES, **TEXTS} if says_nothing(forms["text/plain"]) else PICTURES
        for media_type, name in wanted.items():
            if hasattr(type(value), f"_repr_{name}_") and not any(forms.get(picture) for picture in PICTURES):
                forms[media_type] = first(getattr(value, f"_repr_{name}_")())
        if hasattr(type(value), "_repr_mimebundle_"):
            forms.update(first(value._repr_mimebundle_(include=None, exclude=None)) or {})
        return self.show_forms(forms)

    def show_forms(self, forms: "Any") -> str:
        picture = next((media_type for media_type in PICTURES if forms.get(media_type)), None)
        if picture:
            self.add_picture(picture, forms[picture])
        plain = str(forms.get("text/plain", ""))
        richer = (forms[media_type] for media_type in TEXTS if forms.get(media_type))
        return str(next(richer, plain)) if says_nothing(plain) and not picture else plain

    def add_picture(self, media_type: str, data: "bytes | str") -> None:
        encoded = "".join(data.split()) if isinstance(data, str) else binascii.b2a_base64(data, newline=False).decode()
        if len(encoded) + sum(len(image["data"]) for image in self.images) <= IMAGE_BYTES:
            self.images.append({"media_type": media_type, "data": encoded})
        else:
            print(f"[A picture is left out: a cell's images are limited to {IMAGE_BYTES} bytes]")

    def add_figure(self, figure: "Any") -> None:
        if self.report:
            self.report.add(self.report.forms_of(figure))
        else:
            self.add_picture("image/png", draw(figure))

    def add_open_figures(self, *args: object, **options: object) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot:
            for number in pyplot.get_fignums():
                self.add_figure(pyplot.figure(number))


def draw(figure: "Any") -> bytes:
    """As a PNG. The figure is closed, so that it is shown only once."""
    png = io.BytesIO()
    try:
        figure.savefig(png, format="png", bbox_inches="tight")
    finally:
        if "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close(figure)
    return png.getvalue()


def first(form: "Any") -> "Any":
    """A form may come with its metadata."""
    return form[0] if isinstance(form, tuple) else form


def says_nothing(text: str) -> bool:
    return not text or (text.startswith("<") and (text.endswith(" object>") or " at 0x" in text))


def file_action(**action: object) -> "Any":
    """The observation of one of the guest's file actions."""
    with StandardImports():
        import subprocess

    ended = subprocess.run(FILE_COMMAND, input=json.dumps(action).encode(), stdout=subprocess.PIPE, check=True)
    return json.loads(ended.stdout.decode())


def describe(error: BaseException) -> str:
    """The traceback, as if the cell had been run directly."""
    report = traceback.TracebackException(type(error), error, error.__traceback__)
    pending = [report]
    while pending:
        link = pending.pop()
        link.stack[:] = [
            frame for frame in link.stack if frame.filename != OWN_FILE and "/IPython/" not in frame.filename
        ]
        pending += [cause for cause in (link.__cause__, link.__context__) if cause is not None]
    return "".join(report.format())


def exit_code_of(error: SystemExit) -> int:
    if error.code is None or isinstance(error.code, int):
        return (error.code or 0) & 0xFF
    print(error.code, file=sys.stderr)
    return 1


def python_tree(code: str, name: str) -> "Any":
    return compile(code, name, "exec", ast.PyCF_ONLY_AST | COMPILE_FLAGS)


class Interpreter:
    def __init__(self) -> None:
        # A real `__main__`, so that pickle and multiprocessing find what cells define.
        self.main = sys.modules["__main__"] = types.ModuleType("__main__")
        self.variables = vars(self.main)
        self.display = Display()
        self.cells = 0
        self.in_cell = False
        self.loop: Any = None
        self.parts: dict[str, Any] = {}
        self.ipython: Any = None
        # By name: the latest statement that defines a function or a class, and its cell's name.
        self.definitions: dict[str, tuple[Any, str]] = {}
        # Made at the first notebook's cell.
        self.kept: Any = None
        self.pid = os.getpid()
        self.find_users_packages = find_users_packages
        self.own_stderr = os.dup(2)
        os.dup2(1, 2)

    def install(self) -> None:
        vars(builtins).update(display=self.display, get_ipython=self.shell, exit=leave, quit=leave)
        adapters: dict[str, Callable[[Any], object]] = {
            # pyplot sets attributes of its `show`, which a method would not allow.
            "matplotlib.pyplot": lambda pyplot: setattr(pyplot, "show", lambda *_, **__: self.display.add_open_figures()),
            "IPython": lambda _: self.shell(),
            "multiprocessing.spawn": lambda spawn: self.part("workers").adapt(spawn, self),
        }
        sys.meta_path.insert(0, AfterImport(adapters))

    def part(self, name: str) -> "Any":
        if name not in self.parts:
            module = types.ModuleType(f"lifeboat_{name}")
            with StandardImports():
                exec(compile(PARTS[name], OWN_FILE, "exec"), vars(module))  # noqa: S102 (it is our own source)
            self.parts[name] = module
        return self.parts[name]

    def shell(self) -> "Any":
        """What carries out magics: IPython, where the image has one that works."""
        if not self.ipython:
            try:
                with_ipython = self.part("with_ipython")
            except ImportError:
                return self.part("magics").Shell(self)
            # Importing IPython may have come back here, and made it already.
            self.ipython = self.ipython or with_ipython.start(self, describe)
        return self.ipython

    def interrupt(self, number: int, frame: object) -> None:
        if self.in_cell:
            raise KeyboardInterrupt

    def parse(self, code: str, name: str) -> "Any":
        """Only a cell that Python refuses is searched for magics, so text in a string or a formula is left alone."""
        bare = code.strip()
        if bare in BARE_MAGICS and bare not in self.variables:
            code = f"%{bare}"
        try:
            return python_tree(code, name)
        except SyntaxError:
            pass
        translated = self.shell().transform_cell(code)
        if translated.rstrip().count("\n") != code.rstrip().count("\n"):
            remember_source(translated, name)
        return python_tree(translated, name)

    def evaluate(self, tree: "Any", name: str, mode: str) -> object:
        code = compile(tree, name, mode, COMPILE_FLAGS)
        value = eval(code, self.variables)
        if not code.co_flags & CO_COROUTINE:
            return value
        with StandardImports():
            import asyncio

        self.loop = self.loop or asyncio.new_event_loop()
        task = self.loop.create_task(value)
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()

    def note_definitions(self, node: "Any", cell: str) -> None:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            self.definitions[node.name] = (node, cell)
        elif not isinstance(node, ast.expr):
            for child in ast.iter_child_nodes(node):
                self.note_definitions(child, cell)

    def execute(self, code: str, name: str = "<magic>") -> object:
        """Returns the last expression's value."""
        remember_source(code, name)
        tree = self.parse(code, name)
        self.note_definitions(tree, name)
        if self.kept:
            self.kept.bring_back(tree, self.evaluate)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        if tree.body:
            self.evaluate(tree, name, "exec")
        return None if last is None else self.evaluate(ast.Expression(last.value), name, "eval")

    def run(self, code: str) -> str:
        """Returns the last expression's value as text."""
        if not code:
            return ""
        self.cells += 1
        linecache.cache.pop(f"<cell {self.cells - SOURCES_KEPT}>", None)
        self.variables["__lifeboat_file_action__"] = file_action
        if self.ipython:
            self.ipython.before_cell(code)
        value = self.execute(code, f"<cell {self.cells}>")
        if value is None or code.rstrip().endswith(";"):
            return ""
        self.variables["_"] = value
        if self.display.report:
            self.display.report.add(self.display.report.forms_of(value), is_value=True)
            return ""
        return self.display.show(value)

    def answer_as_notebook(self, request: "dict[str, Any]") -> "dict[str, object]":
        report = self.display.report = self.part("notebook").Report(IMAGE_BYTES, draw, printable)
        self.kept = self.kept or self.part("definitions").Definitions(self.variables, request["definitions"])
        os.dup2(self.own_stderr, 2)
        try:
            reply = self.answer(request)
        finally:
            os.dup2(1, 2)
            self.display.report = None
        if reply["exit_code"] == 0:
            self.kept.note(request["code"])
        cell = {"count": self.cells, "results": report.results, "exception": report.exception}
        return {**reply, "cell": cell}

    def answer(self, request: "dict[str, Any]") -> "dict[str, object]":
        env_before: dict[str, str | None] = {}
        exit_code, ending = 0, ""
        try:
            try:
                self.in_cell = True
                prepare(request)
                env_before = set_variables(request["cell_env"])
                ending = self.run(request["code"])
            finally:
                exit_code = self.ipython.after_cell() if self.ipython else 0
                self.display.add_open_figures()
                self.in_cell = False
        except SystemExit as error:
            exit_code = exit_code_of(error)
            if isinstance(error, Leave):
                # Unlike the usual way out, this waits for no thread. Dropping the variables flushes their files.
                self.variables.clear()
                os._exit(exit_code)
        except BaseException as error:  # noqa: BLE001 (whatever a cell raises is its result)
            self.in_cell = False
            exit_code = 1
            if self.display.report:
                self.display.report.fail(error, describe(error))
            else:
                ending = describe(error)
        set_variables(env_before)
        # A process that the cell forked ends with the cell.
        if os.getpid() != self.pid:
            os._exit(exit_code)
        # A cell may have put streams or a handler of its own in place.
        sys.stdout, sys.stderr = flushed(sys.stdout, 1), flushed(sys.stderr, 2)
        signal.signal(signal.SIGINT, self.interrupt)
        if len(ending) > REPLY_TEXT_CHARACTERS:
            text_stream(1).write(ending)
            ending = ""
        images, self.display.images = self.display.images, []
        return {"exit_code": exit_code, "ending": printable(ending), "cwd": current_folder(), "images": images}


def remember_source(code: str, name: str) -> None:
    linecache.cache[name] = (len(code), None, [line + "\n" for line in code.split("\n")], name)


def set_variables(values: "dict[str, str | None]") -> "dict[str, str | None]":
    """`None` unsets one. Returns what they were."""
    before = {name: os.environ.get(name) for name in values}
    for name, value in values.items():
        if value is None:
            os.environb.pop(name.encode(), None)
        else:
            os.environb[name.encode()] = value.encode("utf-8", "surrogateescape")
    return before


def prepare(request: "dict[str, Any]") -> None:
    set_variables(request["env"])
    if request["cwd"] is not None:
        os.chdir(request["cwd"])
    find_users_packages()


def find_users_packages() -> None:
    """Python looks for their folder only at its start, and pip may have made it since."""
    folder = site.USER_SITE
    if site.ENABLE_USER_SITE and folder and folder not in sys.path and os.path.isdir(folder):
        systems = (index for index, path in enumerate(sys.path) if path.endswith("-packages"))
        sys.path.insert(next(systems, len(sys.path)), folder)
        site.addsitedir(folder)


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
    interpreter.install()
    sys.stdout, sys.stderr, sys.argv = text_stream(1), text_stream(2), [""]
    with open(channel, "rb") as requests, open(channel, "wb") as replies:
        os.write(channel, b"\n")
        for line in requests:
            request = json.loads(line)
            reply = interpreter.answer_as_notebook(request) if request["notebook"] else interpreter.answer(request)
            reply["definitions"] = interpreter.kept and interpreter.kept.news()
            replies.write(json.dumps(reply).encode() + b"\n")
            replies.flush()
    os._exit(0)


serve()
