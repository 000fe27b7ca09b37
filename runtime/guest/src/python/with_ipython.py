"""Has the image's IPython translate and carry out magics. The driver still runs the cell, and shows what it gives."""

import builtins
import types
from typing import Any

from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config


def start(interpreter: Any, describe: Any) -> Any:
    commands = interpreter.part("commands")

    class Publisher(DisplayPublisher):
        def publish(self, data: Any, *args: Any, **options: Any) -> None:
            interpreter.display(data, raw=True)

    class Shell(InteractiveShell):
        # A magic that runs code shows that code's exception, and does not raise it.
        has_failed = False

        def system(self, cmd: str) -> None:
            commands.system(interpreter, self.var_expand(cmd, depth=1))

        def enable_gui(self, gui: object = None) -> None:
            """Figures come back as images, and no window is opened."""

        def showtraceback(self, exc_tuple: Any = None, *args: Any, **options: Any) -> None:
            self.has_failed = True
            error = self._get_exc_info(exc_tuple)[1]
            if interpreter.display.report:
                interpreter.display.report.fail(error, describe(error))
            else:
                print(describe(error), end="")

        def before_cell(self, code: str) -> None:
            self.events.trigger("pre_execute")
            self.events.trigger("pre_run_cell", types.SimpleNamespace(raw_cell=code, transformed_cell=code))

        def after_cell(self) -> int:
            """The cell's exit code, unless it raised."""
            self.events.trigger("post_execute")
            has_failed, self.has_failed = self.has_failed, False
            return int(has_failed)

    config = Config()
    config.HistoryManager.enabled = False
    before = dict(interpreter.variables)
    shell = Shell.instance(
        config=config,
        user_module=interpreter.main,
        user_ns=interpreter.variables,
        display_pub_class=Publisher,
        display_page=True,
    )
    # It sets names of its own, such as `In` and `exit`, which must not replace the user's or ours.
    for name in ("exit", "quit"):
        interpreter.variables.pop(name, None)
    interpreter.variables.update(before)
    vars(builtins).update(display=interpreter.display)
    shell.register_magic_function(lambda line: None, "line", "matplotlib")
    shell.register_magic_function(lambda line: commands.pip(interpreter, line), "line", "pip")
    return shell
