import asyncio
import os

import pytest
from inspect_ai import Task, eval_async
from inspect_ai.dataset import Sample
from inspect_ai.log import list_eval_logs, read_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import SandboxEnvironmentSpec, SandboxUnavailableError
from inspect_ai.util._sandbox import self_check
from lifeboat import LifeboatError
from lifeboat.inspect_ai import LifeboatConfig, LifeboatSandbox
from support import DEBIAN, NONROOT, NOTICE, dockerfile, examples, write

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
    sandbox = await start(NONROOT)
    checks = {name: getattr(self_check, name) for name in self_check.__all__}
    assert len(checks) == 50

    async def in_turn(names):
        for name in names:
            await checks[name](sandbox)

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
    sandbox = await start(None)
    command = asyncio.create_task(sandbox.exec(["sh", "-c", "echo ran >> runs; sleep 600"]))
    await sandbox.exec(["sh", "-c", "until test -s runs; do sleep 0.05; done"])
    kill()
    with pytest.raises(SandboxUnavailableError, match=NOTICE):
        await command
    assert await sandbox.read_file("runs") == "ran\n"
    assert (await sandbox.exec(["no-such-program"])).returncode == 127
    await LifeboatSandbox.cli_cleanup(os.environ["LIFEBOAT_RUN"])
    with pytest.raises(SandboxUnavailableError):
        await sandbox.exec(["true"])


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
    sandbox = await start(str(tmp_path / "compose.yaml"), ship="ark")
    seen = await sandbox.exec(["sh", "-c", "echo $WHO $SHIP $PORT $PRICE $(id -u)"])
    assert seen.stdout == "crew ark home $5 65534\n"
    settings = (await sandbox.runtime.info()).raw
    assert (settings["network"], settings["memory_mb"]) == ("none", 512)


@pytest.mark.parametrize(
    "more, named",
    [
        (f"  db: {{image: {DEBIAN}}}", r"side services \(default, db\)"),
        ("    deploy: {resources: {reservations: {devices: [{capabilities: [gpu]}]}}}", "GPU"),
        ("    privileged: true", "privileged"),
        ("    command: python3 -m http.server", "command"),
    ],
)
async def test_what_lifeboat_lacks_is_refused_by_name(start, tmp_path, more, named):
    write(tmp_path, {"compose.yaml": f"services:\n  default:\n    image: {DEBIAN}\n{more}\n"})
    with pytest.raises(LifeboatError, match=named):
        await start(str(tmp_path / "compose.yaml"))
