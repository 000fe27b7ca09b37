"""The common magics, for an image with no IPython. Cells are translated to the same calls as IPython makes of them."""

import ast
import contextlib
import io
import os
import re
import runpy
import shlex
import subprocess
import sys
import time
import timeit
import types
from typing import Any

# Its indent, what it is assigned to, its mark, and the rest.
MAGIC_LINE = re.compile(r"(\s*)([\w.,*()\[\]'\" ]+?=\s*)?(!!|!(?!=)|%)(.*)", re.DOTALL)
CELL_MAGIC = re.compile(r"\s*%%(\S+)[ \t]*([^\r\n]*)(?:\r?\n(.*))?", re.DOTALL)
BARE_MAGIC = re.compile(r"(cat|cd|conda|cp|ls|mkdir|mv|pip|rm) [^=(\n][^\n]*")
# A doubled mark, an expression in braces, or a variable outside single quotes.
FIELD = re.compile(r"\$\$|\{\{|\}\}|\{([^{}]+)\}|\$([A-Za-z_][\w.]*(?<!\.))(?=[^']*(?:'[^']*'[^']*)*$)")
PROGRAMS = ("cat", "conda", "cp", "ls", "mamba", "mkdir", "mv", "rm", "rmdir", "uv")
INTERPRETERS = ("bash", "perl", "python", "python3", "ruby", "sh")


class UsageError(Exception):
    pass


class Lines(list):
    """What `name = !command` gives."""

    n = property(lambda self: "\n".join(self))
    s = property(lambda self: " ".join(self))


class Shell:
    def __init__(self, interpreter: Any) -> None:
        self.interpreter = interpreter
        self.commands = interpreter.part("commands")
        self.user_ns = interpreter.variables

    def transform_cell(self, code: str) -> str:
        whole = CELL_MAGIC.fullmatch(code)
        if whole:
            return f"get_ipython().run_cell_magic({whole[1]!r}, {whole[2]!r}, {whole[3] or ''!r})"
        lines = [f"%{code.strip()}"] if BARE_MAGIC.fullmatch(code.strip()) else code.replace("\r\n", "\n").split("\n")
        while True:
            at = first_refused_line(lines)
            found = at is not None and MAGIC_LINE.fullmatch(lines[at])
            if at is None or not found:
                return "\n".join(lines)
            indent, target, mark, text = found.groups()
            following = at + 1
            while text.endswith("\\") and following < len(lines):
                text, lines[following] = f"{text[:-1]} {lines[following]}", ""
                following += 1
            if mark == "%":
                name, _, rest = text.strip().partition(" ")
                call = f"run_line_magic({name!r}, {rest.strip()!r})"
            else:
                call = f"getoutput({text!r})" if target or mark == "!!" else f"system({text!r})"
            lines[at] = f"{indent}{target or ''}get_ipython().{call}"

    def expand(self, text: str) -> str:
        """As in IPython, a text with any field that has no value is left whole, since its marks are the shell's."""
        frame: Any = sys._getframe()
        while frame.f_back and frame.f_globals is not self.user_ns:
            frame = frame.f_back

        def value(field: "re.Match[str]") -> str:
            expression = field[1] or field[2]
            return str(eval(expression, self.user_ns, frame.f_locals)) if expression else field[0][0]

        try:
            return FIELD.sub(value, text)
        except Exception:  # noqa: BLE001 (a field may be any expression)
            return text

    def system(self, command: str) -> None:
        self.commands.system(self.interpreter, self.expand(command))

    def getoutput(self, command: str) -> Lines:
        return Lines(self.commands.system(self.interpreter, self.expand(command), keep_output=True).splitlines())

    def run_line_magic(self, name: str, line: str) -> object:
        if name in PROGRAMS:
            return self.commands.system(self.interpreter, f"{name} {self.expand(line)}")
        if name in ("time", "timeit"):
            options = re.match(r"(-[nr] ?\d+ +)*", line)
            start = options.end() if options else 0
            return self.run_cell_magic(name, line[:start], line[start:])
        return self.find("line", name)(self.expand(line))

    def run_cell_magic(self, name: str, line: str, cell: str) -> object:
        if name in INTERPRETERS:
            name, line = "script", f"{name} {line}"
        return self.find("cell", name)(self.expand(line), cell)

    def find(self, kind: str, name: str) -> Any:
        magic = getattr(self, f"{kind}_{name}", None)
        if magic is None:
            mark = "%%" if kind == "cell" else "%"
            raise UsageError(f"`{mark}{name}` is not known without IPython; `%pip install ipython` adds its magics")
        return magic

    def line_cd(self, line: str) -> None:
        os.chdir(os.path.expanduser(" ".join(shlex.split(line)) or "~"))

    def line_pwd(self, line: str) -> str:
        return os.getcwd()

    def line_env(self, line: str) -> object:
        name, *value = re.split(r"\s*=\s*|\s+", line, maxsplit=1)
        if not value:
            return os.environ[name] if name else dict(os.environ)
        os.environ[name] = value[0]
        return None

    line_set_env = line_env

    def line_matplotlib(self, line: str) -> None:
        """Figures come back as images in any case."""

    def line_pip(self, line: str) -> None:
        self.commands.pip(self.interpreter, line)

    def line_run(self, line: str) -> None:
        argv, before = shlex.split(line), sys.argv
        sys.argv = argv[1:] if argv[0] == "-m" else argv
        sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
        try:
            run: Any = runpy.run_module if argv[0] == "-m" else runpy.run_path
            made = run(sys.argv[0], run_name="__main__")
        finally:
            sys.argv = before
            del sys.path[0]
        self.user_ns.update((name, value) for name, value in made.items() if not name.startswith("__"))

    def line_who(self, line: str) -> None:
        print(*sorted(name for name in self.user_ns if not name.startswith("_")), sep="\t")

    def cell_script(self, line: str, cell: str) -> None:
        exit_code, _ = self.commands.run(self.interpreter, shlex.split(line), script=cell + "\n")
        if exit_code:
            raise subprocess.CalledProcessError(exit_code, line.strip())

    def cell_writefile(self, line: str, cell: str) -> None:
        *options, path = shlex.split(line)
        appends = bool({"-a", "--append"} & set(options))
        with open(os.path.expanduser(path), "a" if appends else "w", encoding="utf-8") as file:
            file.write(cell if cell.endswith("\n") else cell + "\n")
        print("Appending to" if appends else "Writing", path)

    cell_file = cell_writefile

    def cell_time(self, line: str, cell: str) -> object:
        wall, cpu = time.perf_counter(), time.process_time()
        value = self.interpreter.execute(cell)
        print(f"CPU time: {time.process_time() - cpu:.3g} s\nWall time: {time.perf_counter() - wall:.3g} s")
        return value

    def cell_timeit(self, line: str, cell: str) -> None:
        options = dict(re.findall(r"-([nr]) ?(\d+)", line))
        timer = timeit.Timer(cell, setup=re.sub(r"-[nr] ?\d+", "", line).strip() or "pass", globals=self.user_ns)
        loops = int(options.get("n", 0)) or timer.autorange()[0]
        runs = timer.repeat(int(options.get("r", 7)), loops)
        print(f"{min(runs) / loops:.3g} s per loop (the best of {len(runs)} runs of {loops} loops)")

    def cell_capture(self, line: str, cell: str) -> None:
        stdout, stderr = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
            self.interpreter.execute(cell)
        for name in (word for word in line.split() if word.isidentifier()):
            self.user_ns[name] = types.SimpleNamespace(stdout=stdout.getvalue(), stderr=stderr.getvalue())


def first_refused_line(lines: "list[str]") -> "int | None":
    try:
        ast.parse("\n".join(lines))
    except SyntaxError as error:
        return min(error.lineno or 1, len(lines)) - 1
    return None
