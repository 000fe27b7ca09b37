import asyncio
import json
import shlex
from pathlib import Path

import pytest
from harbor.models.task.config import EnvironmentConfig
from harbor.models.trial.paths import TrialPaths
from lifeboat import Interrupted
from lifeboat.harbor import LifeboatEnvironment
from support import DEBIAN, NOTICE, dockerfile, examples, write


@pytest.fixture
def harbor_run(as_user, tmp_path):
    """The manual's command, on a real task. Returns the trial's result."""
    files = {
        "task.toml": '[environment]\ncpus = 1\nmemory_mb = 256\nnetwork_mode = "no-network"\n',
        "instruction.md": "Write the greeting to a file.",
        "environment/Dockerfile": dockerfile(
            "RUN useradd crew && install -d -o crew /tmp/app", "USER crew", "WORKDIR /tmp/app", "ENV GREETING=ahoy"
        ),
        "solution/solve.sh": "#!/bin/bash\necho $GREETING > greeting\n",
        "tests/test.sh": "#!/bin/bash\ngrep -cx ahoy /tmp/app/greeting > /logs/verifier/reward.txt\n",
    }
    write(tmp_path / "my-task", files)
    helpers = f"{Path(__file__).parent}:{Path(__file__).parents[1]}"

    def harbor_run(agent):
        command = examples("harbor.md", "sh")[1].replace("oracle", agent)
        as_user("sh", "-c", f"PYTHONPATH=$PYTHONPATH:{shlex.quote(helpers)} {command}")
        [result] = tmp_path.glob("jobs/*/*/result.json")
        return json.loads(result.read_text())

    return harbor_run


@pytest.mark.parametrize("agent", ["oracle", "killing_agent:KillingAgent"])
def test_harbor_run_gets_its_reward(harbor_run, agent):
    result = harbor_run(agent)
    assert result["exception_info"] is None
    assert result["verifier_result"]["rewards"] == {"reward": 1}


def environment(folder, **settings):
    return LifeboatEnvironment(
        folder, "task", "trial", TrialPaths(folder), EnvironmentConfig(docker_image=DEBIAN, **settings)
    )


def test_what_lifeboat_lacks_is_refused_by_name(tmp_path):
    with pytest.raises(RuntimeError, match="GPU"):
        environment(tmp_path, gpus=1)
    write(tmp_path, {"docker-compose.yaml": "services: {}"})
    with pytest.raises(ValueError, match="side services.*docker-compose.yaml"):
        environment(tmp_path)


@pytest.mark.anyio
async def test_a_timeout_and_a_cut_off_command_are_errors_and_not_exit_codes(tmp_path, kill):
    sandbox = environment(write(tmp_path, {"given": "from the task"}), workdir="/srv/task", env={"A": "1"})
    await sandbox.start(force_build=False)
    seen = await sandbox.exec("cat given; echo $A$B $PWD $(id -u) >&2; exit 3", env={"B": "2"}, user=65534)
    assert (seen.stdout, seen.stderr, seen.return_code) == ("from the task", "12 /srv/task 65534\n", 3)
    with pytest.raises(RuntimeError, match="timed out after 1 seconds"):
        await sandbox.exec("sleep 600", timeout_sec=1)
    command = asyncio.create_task(sandbox.exec("touch begun; sleep 600"))
    await sandbox.exec("until test -e begun; do sleep 0.05; done")
    kill()
    with pytest.raises(Interrupted, match=NOTICE):
        await command
    await sandbox.stop(delete=True)
