"""The code interpreter, and smolagents on it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import SandboxException, SandboxState, TimeoutException
from e2b_code_interpreter import Sandbox
from e2b_support import kill_container, killed_during
from smolagents import ChatMessage, CodeAgent, Model, tool

RICH = """
class Chart:
    def _repr_html_(self): return "<b>reef</b>"
    def _repr_png_(self): return b"png"
display(Chart())
{"depth": [1, 2]}
"""


@pytest.fixture(scope="module")
def notebook():
    with Sandbox.create(timeout=3600) as sandbox:
        yield sandbox


def test_a_cell_gives_logs_results_in_each_form_and_errors(notebook):
    cell = notebook.run_code("import os, sys; print(os.environ['TIDE'], '\\u2028'); sys.stderr.write('low');", envs={"TIDE": "ebb"})
    assert ("".join(cell.logs.stdout), "".join(cell.logs.stderr), cell.results) == ("ebb \u2028\n", "low", [])
    assert notebook.run_code("'TIDE' in os.environ").text == "False"
    shown, value = notebook.run_code(RICH).results
    assert (shown.is_main_result, shown.html, shown.png) == (False, "<b>reef</b>", "cG5n")
    assert (value.is_main_result, value.json) == (True, {"depth": [1, 2]})
    error = notebook.run_code("{}['sail']").error
    assert (error.name, error.value) == ("KeyError", "'sail'")
    with pytest.raises(SandboxException, match="only Python"):
        notebook.run_code("1", language="javascript")


def test_a_cell_streams_and_is_interrupted_at_its_timeout(notebook):
    waits = "import os, time\nprint('up')\nwhile not os.path.exists('seen'): time.sleep(0.02)"
    assert notebook.run_code(waits, on_stdout=lambda _: notebook.files.write("seen", "")).error is None
    with pytest.raises(TimeoutException):
        notebook.run_code("time.sleep(1000)", timeout=2)
    assert notebook.run_code("time.__name__").text == "time"


def test_each_context_has_its_own_variables_and_folder(notebook):
    context = notebook.create_code_context(cwd="/srv")
    assert notebook.run_code("import os; mine = 1; os.getcwd()", context=context).text == "/srv"
    assert notebook.run_code("mine").error.name == "NameError"
    notebook.restart_code_context(context)
    assert notebook.run_code("mine", context=context).error.name == "NameError"
    notebook.remove_code_context(context)
    assert context.id not in [other.id for other in notebook.list_code_contexts()]


def test_after_a_kill_definitions_come_back_when_they_are_used_and_nothing_else_runs_again(own):
    sandbox = own(Sandbox.create())
    sandbox.files.write("noisy.py", "open('runs', 'a').write('import ')")
    cells = ["import noisy", "import math", "def root(x): return math.sqrt(x)\ndef old(): pass", "old = data = 1"]
    cells += ["def mixed(): pass\nopen('runs', 'a').write('cell ')", "def eager(_=open('runs', 'a').write('default')): pass"]
    for code in cells:
        assert sandbox.run_code(code).error is None
    cut = killed_during(sandbox, "/tmp/begun", lambda: sandbox.run_code("open('/tmp/begun', 'w'); import time; time.sleep(1000)"))
    assert cut.error.name == "SandboxError" and "The sandbox was killed" in cut.error.value

    for _ in range(2):
        cell = sandbox.run_code("root(9)")
        assert cell.text == "3.0" and "the cell that defined root runs again" in "".join(cell.logs.stderr)
        assert [sandbox.run_code(name).error.name for name in ["old", "data", "mixed", "eager"]] == ["NameError"] * 4
        assert sandbox.run_code("root(4)").logs.stderr == []
        kill_container(sandbox)
    assert sandbox.files.read("runs") == "import cell default"


def test_a_pause_cuts_a_cell_off_and_stays(own):
    sandbox, pauses = own(Sandbox.create()), []
    with ThreadPoolExecutor(1) as pool:
        endless = "print(end='.'); import time; time.sleep(1000)"
        cut = sandbox.run_code(endless, on_stdout=lambda _: pauses.append(pool.submit(sandbox.pause, request_timeout=120)))
    assert (cut.error.name, pauses[0].result(), sandbox.get_info().state) == ("SandboxError", True, SandboxState.PAUSED)


@tool
def sound(fathoms: int) -> int:
    """Gives the depth in feet.

    Args:
        fathoms: The depth in fathoms.
    """
    return fathoms * 6


def test_smolagents_finishes_through_a_kill():
    script = ["open('depth', 'w').write(str(sound(2)))", "import os; os.system('touch /tmp/begun; sleep 1000')"]
    script.append("final_answer(sound(int(open('depth').read())))")
    heard = []

    class Scripted(Model):
        def generate(self, messages, **_):
            heard.append(str(messages[-1].content))
            return ChatMessage("assistant", f"<code>{script.pop(0)}</code>")

    offline = {"allow_internet_access": False, "envs": {"PIP_NO_INDEX": "1"}}
    with CodeAgent([sound], Scripted(), executor_type="e2b", executor_kwargs=offline, max_steps=3) as agent:
        sandbox = agent.python_executor.sandbox
        # Its tools import these, which the test's image lacks and the task does not use.
        sandbox.files.write_files([{"path": path, "data": ""} for path in ["numpy.py", "PIL/Image.py"]])
        assert killed_during(sandbox, "/tmp/begun", lambda: agent.run("Take soundings.")) == 72
    assert "The sandbox was killed" in heard[2]
