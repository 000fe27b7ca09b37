"""Brings back what a notebook's earlier interpreter had defined, when a cell uses it.

Frameworks define their tools once, in a cell of their own, and cannot go on without them. Only a cell that does nothing
but define is kept, and it runs again only when its user would have had to run it.
"""

import ast
import json
import sys
from collections.abc import Iterator
from typing import Any

# Of all the cells that are kept, in characters.
MOST_SOURCE = 128 * 1024
# The value of a name that this interpreter has not defined yet.
ABSENT = object()


class Definitions:
    def __init__(self, variables: "dict[str, Any]", earlier: "str | None") -> None:
        self.variables = variables
        self.reported = earlier or "[]"
        # Each cell's source, and those of its names that nothing has changed since, with their values.
        self.cells = [(source, dict.fromkeys(names, ABSENT)) for source, names in json.loads(self.reported)]

    def bring_back(self, tree: Any, run: Any) -> None:
        """Runs the cells that define what `tree` needs."""
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
        needed = used - set(names_of(tree)) - self.variables.keys()
        for source, values in self.cells:
            if any(values.get(name) is ABSENT for name in needed):
                wanted = [name for name, value in values.items() if value is ABSENT and name not in self.variables]
                values.clear()
                self.run_again(source, wanted, run)
                values.update((name, self.variables[name]) for name in wanted)

    def run_again(self, source: str, wanted: "list[str]", run: Any) -> None:
        tree = ast.parse(source)
        self.bring_back(tree, run)
        print(f"[This interpreter is a new one, so the cell that defined {', '.join(wanted)} runs again.]", file=sys.stderr)
        others = {name: self.variables.get(name, ABSENT) for name in names_of(tree) if name not in wanted}
        try:
            run(tree, "<earlier cell>", "exec")
        finally:
            self.variables.update(others)
            for name in (name for name, value in others.items() if value is ABSENT):
                del self.variables[name]

    def note(self, source: str) -> None:
        """For a cell that has succeeded."""
        try:
            tree = ast.parse(source)
        except SyntaxError:
            return
        names = set(names_of(tree))
        if self.only_defines(tree) and names <= self.variables.keys():
            for _, values in self.cells:
                for name in names & values.keys():
                    del values[name]
            if len(source) + sum(len(other) for other, values in self.cells if values) <= MOST_SOURCE:
                self.cells.append((source, {name: self.variables[name] for name in sorted(names)}))

    def only_defines(self, tree: Any) -> bool:
        """It has imports, functions, classes, and objects of those classes that serve as functions."""
        classes = {node.name for node in tree.body if isinstance(node, ast.ClassDef)}

        def makes_tool(node: Any) -> bool:
            call = getattr(node, "value", None)
            if not (isinstance(node, ast.Assign) and isinstance(call, ast.Call)) or call.args or call.keywords:
                return False
            targets = (self.variables.get(getattr(target, "id", "")) for target in node.targets)
            return getattr(call.func, "id", None) in classes and all(map(callable, targets))

        plain = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
        return all((isinstance(node, plain) and not calls_at_once(node)) or makes_tool(node) for node in tree.body)

    def news(self) -> "str | None":
        """What the next interpreter is to be given, if that has changed."""
        for _, values in self.cells:
            for name in [name for name, value in values.items() if self.variables.get(name, ABSENT) is not value]:
                del values[name]
        self.cells = [cell for cell in self.cells if cell[1]]
        before, self.reported = self.reported, json.dumps([(source, list(values)) for source, values in self.cells])
        return None if self.reported == before else self.reported


def calls_at_once(node: Any) -> bool:
    """Whether a default value or a class's body calls something as it is defined."""
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
        return calls_at_once(node.args)
    parts = node.body if isinstance(node, ast.ClassDef) else ast.iter_child_nodes(node)
    return isinstance(node, ast.Call) or any(map(calls_at_once, parts))


def names_of(tree: Any) -> "Iterator[str]":
    """Those that its own statements define."""
    for node in tree.body:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            yield from (alias.asname or alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            yield node.name
        elif isinstance(node, ast.Assign):
            yield from (target.id for target in node.targets if isinstance(target, ast.Name))
