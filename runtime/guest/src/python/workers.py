"""Lets a process pool of any start method call what cells define.

A worker that is not forked imports the main module, and cells are in no file. So it is sent their functions and
classes, with the modules and values that those name.
"""

import ast
import contextlib
import enum
import marshal
import pickle
import sys
import types
from collections.abc import Iterator
from typing import Any

# Runs in the worker. A piece may need a later one, so those that fail get another try while any succeeds.
SET_UP = """
import importlib, marshal, pickle, sys
sys.path[:] = path
main = vars(sys.modules["__main__"])
while pieces:
    failed = []
    for kind, name, data in pieces:
        try:
            if kind == "code":
                exec(marshal.loads(data), main)
            elif kind == "module":
                main[name] = importlib.import_module(data)
            elif kind == "submodule":
                importlib.import_module(data)
            elif kind == "attribute":
                setattr(main[name], *pickle.loads(data))
            else:
                main[name] = pickle.loads(data)
        except Exception:
            failed.append((kind, name, data))
    pieces = failed if len(failed) < len(pieces) else []
"""


class SetUp:
    """Unpickling it sets the worker's main module up."""

    def __init__(self, interpreter: Any) -> None:
        self.interpreter = interpreter

    def __reduce__(self) -> Any:
        return exec, (SET_UP, {"path": sys.path, "pieces": list(pieces(self.interpreter))})


def adapt(spawn: Any, interpreter: Any) -> None:
    usual = spawn.get_preparation_data
    spawn.get_preparation_data = lambda name: dict(usual(name), cells=SetUp(interpreter))


def pieces(interpreter: Any) -> "Iterator[tuple[str, str, object]]":
    variables = interpreter.variables
    # A name that has since been given a plain value is sent as that.
    defined = {name: found for name, found in interpreter.definitions.items() if callable(variables.get(name))}
    nodes = [inner for node, _ in defined.values() for inner in ast.walk(node)]
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    for name in {node.id for node in nodes if isinstance(node, ast.Name)} & variables.keys() - defined.keys():
        value = variables[name]
        if isinstance(value, types.ModuleType):
            yield "module", name, value.__name__
            # Such as `xml.etree.ElementTree`, which importing `xml` does not bring.
            below = (other for other in list(sys.modules) if other.startswith(f"{value.__name__}."))
            yield from (("submodule", name, other) for other in below if other.rpartition(".")[2] in attributes)
        else:
            # A lock or an open file stays behind, and a worker that uses it gets a `NameError`.
            with contextlib.suppress(Exception):
                yield "value", name, pickle.dumps(value)
    for name, (node, cell) in defined.items():
        module = ast.parse("")
        module.body = [node]
        yield "code", name, marshal.dumps(compile(module, cell, "exec"))
        for attribute in present_state(variables[name]):
            with contextlib.suppress(Exception):
                yield "attribute", name, pickle.dumps(attribute)


def present_state(defined: Any) -> "list[tuple[str, object]]":
    """What running a definition again would not bring back: its defaults as they were, and what was set on it since."""
    if isinstance(defined, types.FunctionType):
        return [(name, getattr(defined, name)) for name in ("__defaults__", "__kwdefaults__")] + [*vars(defined).items()]
    if not isinstance(defined, type) or isinstance(defined, enum.EnumMeta):
        return []
    plain = ((name, value) for name, value in vars(defined).items() if not hasattr(value, "__get__"))
    return [(name, value) for name, value in plain if not name.startswith(("__", "_abc_"))]
