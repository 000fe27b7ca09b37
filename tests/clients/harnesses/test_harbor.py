import asyncio
import json
import os
import shlex
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import harbor_tasks
import pytest
from harbor.models.task.config import EnvironmentConfig
from harbor.models.trial.paths import TrialPaths
from lifeboat import Interrupted
from lifeboat.harbor import LifeboatEnvironment
from support import DEBIAN, NOTICE, dockerfile, examples, write

HELPERS = f"{Path(__file__).parent}:{Path(__file__).parents[1]}"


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

    def harbor_run(agent):
        command = examples("harbor.md", "sh")[1].replace("oracle", agent)
        as_user("sh", "-c", f"PYTHONPATH=$PYTHONPATH:{shlex.quote(HELPERS)} {command}")
        [result] = tmp_path.glob("jobs/*/*/result.json")
        return json.loads(result.read_text())

    return harbor_run


def test_a_trial_goes_on_through_faults_that_lose_nothing(harbor_run):
    result = harbor_run("unlucky:QuietFaults")
    recoveries = result["agent_result"]["metadata"]["lifeboat_recoveries"]
    assert [(each["cause"], each["lost"]) for each in recoveries] == [("killed", []), ("removed", [])]
    assert result["exception_info"] is None
    assert result["verifier_result"]["rewards"] == {"reward": 1}


def test_an_allowlist_holds_and_changes_between_phases(harbor_run, tmp_path):
    site = ThreadingHTTPServer(("127.0.0.2", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    Thread(target=site.serve_forever, daemon=True).start()
    ask = f"curl -s -o /dev/null -w '%{{http_code}}' http://127.0.0.2:{site.server_port}/"
    files = {
        "task.toml": '[environment]\nnetwork_mode = "allowlist"\nallowed_hosts = ["127.0.0.2"]\n'
        '[verifier]\nnetwork_mode = "no-network"\n',
        "solution/solve.sh": f"#!/bin/bash\n{ask} > answers\n",
        "tests/test.sh": f"#!/bin/bash\n{ask} >> answers\ngrep -cx 200403 answers > /logs/verifier/reward.txt\n",
    }
    write(tmp_path / "my-task", files)
    assert harbor_run("oracle")["verifier_result"]["rewards"] == {"reward": 1}
    site.shutdown()


def run_all(as_user, tasks, agent, *flags):
    command = f"harbor run -p {tasks} -a {agent} -e lifeboat.harbor:LifeboatEnvironment -o jobs -y -q -n 2"
    as_user("sh", "-c", f"PYTHONPATH=$PYTHONPATH:{shlex.quote(HELPERS)} {command} {shlex.join(flags)}")
    return {name: rest for name, *rest in harbor_tasks.outcomes(tasks.parent / "jobs")}


def test_every_kind_of_task_scores_as_it_does_on_docker(as_user, tmp_path):
    names = os.environ.get("LIFEBOAT_TEST_TASKS", "").split() or harbor_tasks.tasks()
    tasks = harbor_tasks.lay_out(tmp_path / "tasks", names)
    assert as_user(os.environ["LIFEBOAT_BINARY"], "check", tasks).endswith(f"{len(names)} of {len(names)} tasks can run.\n")
    scores = {name: reward or result["exception_info"] for name, (reward, result) in run_all(as_user, tasks, "oracle").items()}
    assert scores == dict.fromkeys(names, 1)


def test_a_cut_off_command_is_an_ungraded_error_unless_the_agent_handles_it(as_user, tmp_path):
    for way in "try again", "say nothing", "wrap it":
        files = harbor_tasks.task("touch /done", "test -e /done") | {"instruction.md": way}
        (write(tmp_path / "tasks" / way.split()[0], files) / "environment").mkdir()
    trials = run_all(as_user, tmp_path / "tasks", "unlucky:CutOff")
    assert {name: reward for name, (reward, _) in trials.items()} == {"try": 1, "say": None, "wrap": None}
    for name, (_, result) in trials.items():
        assert NOTICE in result["agent_result"]["metadata"]["lifeboat_recoveries"][0]["message"]
        if name != "try":
            policy = {"should_retry": True, "should_grade": False, "has_valid_reward": False}
            assert result["exception_info"]["policy"] == policy


def test_check_names_each_task_that_would_be_refused_and_why(tmp_path):
    refusals = {
        "gpu": ({"task.toml": f'[environment]\ndocker_image = "{DEBIAN}"\ngpus = 1'}, "a GPU"),
        "pid": ({"environment/docker-compose.yaml": "services: {main: {pid: host}}"}, "service `main`: `pid`"),
        "link": ({"environment/docker-compose.yaml": "services: {main: {env_file: keys}}"}, "a link leads"),
        "lost": ({"task.toml": ""}, "no `environment/Dockerfile`"),
    }
    for name, (files, _) in refusals.items():
        write(tmp_path / name, harbor_tasks.task("", "") | {"environment/other": ""} | files)
    (tmp_path / "link/environment/keys").symlink_to(__file__)
    done = subprocess.run([os.environ["LIFEBOAT_BINARY"], "check", tmp_path], capture_output=True, text=True, check=False)
    *lines, total = done.stdout.splitlines()
    assert (done.returncode, total) == (1, "0 of 4 tasks can run."), done
    for line, (name, (_, words)) in zip(lines, sorted(refusals.items()), strict=True):
        assert line.startswith(f"refused {name}: ") and words in line, line


@pytest.mark.anyio
async def test_a_timeout_and_a_cut_off_command_are_errors_and_not_exit_codes(tmp_path, kill):
    settings = EnvironmentConfig(docker_image=DEBIAN, workdir="/srv", env={"A": "1"})
    folder = write(tmp_path, {"given": "from the task, "})
    sandbox = LifeboatEnvironment(folder, "task", "trial", TrialPaths(folder), settings)
    await sandbox.start(force_build=False)
    seen = await sandbox.exec("cat given; echo $A$B $PWD $(id -u) >&2; exit 3", env={"B": "2"}, user=65534)
    assert (seen.stdout, seen.return_code) == ("from the task, 12 /srv 65534\n", 3)
    with pytest.raises(RuntimeError, match="timed out after 1 seconds"):
        await sandbox.exec("sleep 600", timeout_sec=1)
    command = asyncio.create_task(sandbox.exec("touch begun; sleep 600"))
    await sandbox.exec("until test -e begun; do sleep 0.05; done")
    kill()
    with pytest.raises(Interrupted, match=NOTICE):
        await command
    await sandbox.stop(delete=True)
