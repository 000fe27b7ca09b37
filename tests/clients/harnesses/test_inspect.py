import asyncio
import os

import pytest
from inspect_ai import Task, eval_async
from inspect_ai.dataset import Sample
from inspect_ai.log import list_eval_logs, read_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, includes, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, bash_session, tool
from inspect_ai.util import SandboxEnvironmentSpec, SandboxUnavailableError, sandbox
from inspect_ai.util._sandbox import self_check
from lifeboat import LifeboatError
from lifeboat.inspect_ai import LifeboatConfig, LifeboatSandbox
from support import DEBIAN, NONROOT, NOTICE, dockerfile, examples, run, write

pytestmark = pytest.mark.anyio


@pytest.fixture
async def start(label):
    made = []

    async def start(config, **metadata):
        made.append(await LifeboatSandbox.sample_init("test", config, metadata))
        return next(iter(made[-1].values()))

    yield start
    for environments in made:
        await LifeboatSandbox.sample_cleanup("test", None, environments, False)


async def test_all_fifty_of_inspects_own_checks_pass(start):
    box = await start(NONROOT)
    checks = {name: getattr(self_check, name) for name in self_check.__all__}
    assert len(checks) == 50

    async def in_turn(names):
        for name in names:
            await checks[name](box)

    # The checks of timeouts only wait, and touch no file.
    waiting = [name for name in checks if "timeout" in name]
    await asyncio.gather(in_turn([name for name in checks if name not in waiting]), *(in_turn([n]) for n in waiting))


async def test_the_model_reads_the_notice_of_a_kill_between_two_commands(kill, tmp_path):
    def model(messages, *_):
        results = [message for message in messages if message.role == "tool"]
        if len(results) == 1:
            kill()
        if len(results) < 2:
            command = ["echo kept > /note", "cat /note"][len(results)]
            output = ModelOutput.for_tool_call("mockllm", "bash", {"command": command})
        else:
            output = ModelOutput.from_content("mockllm", results[-1].text)
        output.usage = ModelUsage()
        return output

    task = Task(
        dataset=[Sample(input="Keep a note.", target="kept")],
        solver=[use_tools(bash()), generate()],
        scorer=includes(),
        sandbox=SandboxEnvironmentSpec("lifeboat", LifeboatConfig(env={"A": "1"})),
    )
    [log] = await eval_async(task, model=get_model("mockllm/model", custom_outputs=model), log_dir=str(tmp_path))
    assert log.status == "success", log.error
    assert log.results.scores[0].metrics["accuracy"].value == 1
    assert NOTICE in log.samples[0].output.completion
    assert read_eval_log(log.location).eval.sandbox.config == task.sandbox.config


def test_inspect_eval_runs_the_manuals_task_with_its_dockerfile(as_user, tmp_path):
    write(tmp_path, {"task.py": examples("inspect.md", "python")[0], "Dockerfile": dockerfile("WORKDIR /built")})
    as_user("sh", "-c", examples("inspect.md", "sh")[1])
    [log] = map(read_eval_log, list_eval_logs(str(tmp_path / "logs")))
    assert log.status == "success", log.error
    assert log.results.scores[0].metrics["accuracy"].value == 1
    assert log.eval.sandbox.config.endswith("Dockerfile")


async def test_a_command_that_is_cut_off_is_the_sandboxs_failure(start, kill):
    box = await start(None)
    command = asyncio.create_task(box.exec(["sh", "-c", "echo ran >> runs; sleep 600"]))
    await box.exec(["sh", "-c", "until test -s runs; do sleep 0.05; done"])
    kill()
    with pytest.raises(SandboxUnavailableError, match=NOTICE):
        await command
    assert await box.read_file("runs") == "ran\n"
    assert (await box.exec(["no-such-program"])).returncode == 127
    await LifeboatSandbox.cli_cleanup(os.environ["LIFEBOAT_RUN"])
    with pytest.raises(SandboxUnavailableError):
        await box.exec(["true"])


async def test_a_compose_file_with_one_service_is_honoured(start, tmp_path):
    compose = """\ufeffservices:
  default:
    build: {context: image, args: [WHO=crew]}
    command: tail -f /dev/null
    init: true
    network_mode: none
    mem_limit: 0.5gb
    user: 65534
    environment: [SHIP=$SAMPLE_METADATA_SHIP, "PORT=${UNSET_PORT:-home}", PRICE=$$5]
""".replace("\n", "\r\n")
    write(tmp_path, {"compose.yaml": compose, "image/Dockerfile": dockerfile("ARG WHO", "ENV WHO=$WHO")})
    box = await start(str(tmp_path / "compose.yaml"), ship="ark")
    seen = await box.exec(["sh", "-c", "echo $WHO $SHIP $PORT $PRICE $(id -u)"])
    assert seen.stdout == "crew ark home $5 65534\n"
    settings = (await box.runtime.info()).raw
    assert (settings["network"], settings["memory_mb"]) == ("none", 512)


async def test_each_service_is_a_sandbox_and_the_default_comes_first(tmp_path, label):
    compose = f"""
services:
  api: {{image: {DEBIAN}, command: python3 -m http.server 80, healthcheck: {{test: curl -s localhost}}}}
  work: {{image: {DEBIAN}, x-default: true, depends_on: {{api: {{condition: service_healthy}}}}}}
"""
    config = str(write(tmp_path, {"compose.yaml": compose}) / "compose.yaml")
    sandboxes = await LifeboatSandbox.sample_init("test", config, {})
    assert list(sandboxes) == ["work", "api"]
    await sandboxes["api"].write_file("flag", "found")
    assert (await sandboxes["work"].exec(["curl", "-s", "api/flag"])).stdout == "found"
    command = (await sandboxes["api"].connection()).command.replace("lifeboat", os.environ["LIFEBOAT_BINARY"], 1)
    assert "found" in run("sh", "-c", f"echo cat flag | {command}")
    await LifeboatSandbox.sample_cleanup("test", config, sandboxes, False)


@pytest.mark.parametrize(
    "more, named",
    [
        ("deploy: {resources: {reservations: {devices: [{capabilities: [gpu]}]}}}", "GPU"),
        ("privileged: true", "privileged"),
        ("volumes: [../keys:/keys]", "service `default`.* outside the task's folder"),
    ],
)
async def test_what_is_not_allowed_is_refused_by_name(start, tmp_path, more, named):
    write(tmp_path, {"compose.yaml": f"services:\n  default:\n    image: {DEBIAN}\n    {more}\n"})
    with pytest.raises(LifeboatError, match=named):
        await start(str(tmp_path / "compose.yaml"))


@tool
def quiet():
    async def execute(command: str):
        """Runs a command, and drops its stderr.

        Args:
            command: What to run.
        """
        return (await sandbox().exec(["sh", "-c", command])).stdout

    return execute


@scorer(metrics=[accuracy()])
def serving(looks):
    async def score(state, target):
        try:
            return Score(value=int(not looks or (await sandbox().exec(["pgrep", "sleep"])).success))
        except RuntimeError:
            return Score(value=0)

    return score


START = {"command": "sleep 600 >/dev/null 2>&1 &"}
SESSION = {"action": "type_submit", "input": "sleep 600 &"}


@pytest.mark.parametrize(
    "make_tool, arguments, calls, looks, is_scored",
    [
        pytest.param(bash, START, 2, True, True, id="shown to the model"),
        pytest.param(bash, START, 1, True, False, id="found by a scorer that swallows errors"),
        pytest.param(quiet, START, 2, False, False, id="dropped by a tool"),
        pytest.param(bash_session, SESSION, 2, False, False, id="in a session"),
    ],
)
async def test_a_loss_is_never_a_score(kill, tmp_path, make_tool, arguments, calls, looks, is_scored):
    def model(messages, *_):
        done = sum(message.role == "tool" for message in messages)
        if done == 1:
            kill()
        call = ModelOutput.for_tool_call("mockllm", make_tool.__name__, arguments)
        output = call if done < calls else ModelOutput.from_content("mockllm", "Done.")
        output.usage = ModelUsage()
        return output

    solver = [use_tools(make_tool()), generate()]
    task = Task(dataset=[Sample(input="Serve.")], solver=solver, scorer=serving(looks), sandbox="lifeboat")
    scripted = get_model("mockllm/model", custom_outputs=model)
    [log] = await eval_async(task, model=scripted, log_dir=str(tmp_path), fail_on_error=False)
    [sample] = log.samples
    assert sample.store["lifeboat_recoveries"][0]["lost"] == ["processes"]
    counted = [score.metrics["accuracy"].value for score in (log.results.scores if log.results else []) if score.scored_samples]
    assert counted == ([1] if is_scored else [])
    assert sample.error is None if is_scored else NOTICE in sample.error.message
