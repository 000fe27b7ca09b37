import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml
from lifeboat.minisweagent import LifeboatEnvironment
from minisweagent.agents.default import DefaultAgent
from minisweagent.environments import get_environment
from minisweagent.exceptions import Submitted
from minisweagent.models.test_models import DeterministicModel, make_output
from support import DEBIAN, NOTICE, eventually, examples, run, write

SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


def turns(*commands):
    return [make_output("", [{"command": command}], cost=0) for command in commands]


def test_an_agent_reads_the_notice_and_submits_its_whole_patch_through_kills(kill):
    class Killer(DeterministicModel):
        def query(self, messages, **options):
            if self.current_index >= 0:
                eventually(lambda: not environment.runtime.info().unsaved_actions)
                kill()
            return super().query(messages, **options)

    environment = get_environment(yaml.safe_load(examples("mini-swe-agent.md", "yaml")[0])["environment"])
    model = Killer(outputs=turns("seq 100000 > patch", "wc -l < patch", f"{SUBMIT}; cat patch"))
    agent = DefaultAgent(model, environment, system_template="{{system}}", instance_template="{{task}}", cost_limit=0)
    result = agent.run("Count.")
    environment.cleanup()
    assert result == {"exit_status": "Submitted", "submission": "".join(f"{n + 1}\n" for n in range(100000))}
    assert NOTICE in agent.messages[5]["content"] and "100000" in agent.messages[5]["content"]


def test_a_timeout_and_a_cut_off_command_keep_their_output(kill, monkeypatch):
    monkeypatch.setenv("B", "2")
    environment = LifeboatEnvironment(env={"A": "1"}, forward_env=["B"], timeout=600, interpreter=["bash", "-c"])
    seen = environment.execute({"command": "echo $A$B; pwd >&2; exit 3"}, "/tmp")
    assert seen == {"output": "12\n/tmp\n", "returncode": 3, "exception_info": ""}
    seen = environment.execute({"command": "echo so far; sleep 600"}, timeout=3)
    assert (seen["output"], seen["returncode"], seen["extra"]["exception_type"]) == ("so far\n", -1, "TimeoutError")
    with ThreadPoolExecutor() as threads:
        command = threads.submit(environment.execute, {"command": "touch begun; sleep 600"})
        environment.execute({"command": "until test -e begun; do sleep 0.05; done"})
        kill()
        seen = command.result()
    assert (seen["returncode"], seen["extra"]["exception_type"]) == (-1, "Interrupted")
    assert NOTICE in seen["exception_info"]
    environment.cleanup()


def test_the_swe_bench_runner_gets_each_instances_image_and_leaves_nothing(as_user, tmp_path):
    with pytest.raises(ValueError, match="python -m lifeboat.minisweagent"):
        LifeboatEnvironment(cwd="/testbed")
    instance = {"instance_id": "one", "problem_statement": "Say where.", "image_name": DEBIAN}
    model = {"model_class": "deterministic", "model_name": "scripted", "outputs": turns(f"{SUBMIT}; pwd")}
    write(tmp_path, {"data/dev.jsonl": json.dumps(instance), "scripted.yaml": yaml.safe_dump({"model": model})})
    flags = ["--subset", "data", "--split", "validation", "-o", "out", "-c", "swebench.yaml", "-c", "scripted.yaml"]
    as_user("python", "-m", "lifeboat.minisweagent", *flags)
    assert json.loads((tmp_path / "out/preds.json").read_text())["one"]["model_patch"] == "/testbed\n"


def test_a_small_soak_run_loses_no_task_and_leaks_nothing():
    assert "0 lost, 0 leaked" in run(sys.executable, Path(__file__).with_name("soak.py"), "--tasks=8", "--at-once=4")


def test_work_is_not_submitted_over_a_loss_that_the_model_has_not_seen(kill):
    environment = LifeboatEnvironment()
    environment.execute({"command": "sleep 600 >/dev/null 2>&1 &"})
    kill()
    output = environment.execute({"command": SUBMIT})["output"]
    assert NOTICE in output and "Nothing was submitted" in output
    assert environment.serialize()["info"]["lifeboat_recoveries"][0]["lost"] == ["processes"]
    with pytest.raises(Submitted):
        environment.execute({"command": SUBMIT})
    environment.cleanup()
