"""Many mini-swe-agent tasks at once, on a server of their own, while their containers are killed and removed at random.

Each task appends its steps to a file and submits it. It counts as lost unless every step is there exactly once.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait

import httpx
from lifeboat import Client
from lifeboat.minisweagent import LifeboatEnvironment
from minisweagent.agents.default import DefaultAgent
from minisweagent.models.test_models import DeterministicModel, make_output
from support import own_server, run

STEPS = 5


class CarefulModel(DeterministicModel):
    """Repeats its steps only if it was told that one was cut off or that files were lost, and looks first."""

    def __init__(self, task, environment):
        super().__init__(outputs=[])
        self.lines, self.environment = [f"{task}.{step}" for step in range(STEPS)], environment
        self.done = self.cut_off = self.recoveries_seen = 0

    def query(self, messages, **_):
        recoveries = self.environment.serialize()["info"]["lifeboat_recoveries"]
        news, self.recoveries_seen = recoveries[self.recoveries_seen :], len(recoveries)
        was_cut_off = "The sandbox failed, not the command" in messages[-1]["content"]
        self.cut_off += was_cut_off
        if was_cut_off or any("files_outside_workspace" in recovery["lost"] for recovery in news):
            command = "".join(f"grep -qsxF {line} steps || echo {line} >> steps; " for line in self.lines[: self.done])
        elif self.done < STEPS:
            command = f"echo {self.lines[self.done]} >> steps; sleep 0.2"
            self.done += 1
        else:
            command = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; cat steps"
        return make_output("", [{"command": command}], cost=0)


def attempt(task):
    """How many of its commands were cut off."""
    environment = LifeboatEnvironment(timeout=600)
    model = CarefulModel(task, environment)
    try:
        agent = DefaultAgent(model, environment, system_template="", instance_template="", cost_limit=0, step_limit=50)
        result = agent.run()
    finally:
        environment.cleanup()
    assert sorted(result["submission"].split()) == model.lines, result
    return model.cut_off


def labelled(kind, label, *flags):
    return run("docker", kind, "ls", "--quiet", "--filter", f"label={label}", *flags).split()


def remove_labelled(label):
    removed = []
    for kind, flags in ("container", ["--all"]), ("volume", []), ("image", ["--all"]):
        names = labelled(kind, label, *flags)
        if names:
            subprocess.run(["docker", kind, "rm", "--force", *names], capture_output=True, check=False)
        removed += [f"{kind} {name}" for name in names]
    return removed


def harm(client, instance, tasks, chance):
    """Until the tasks end. A runtime is hit twice at most: a third blow in a row may rightly exhaust its recovery.

    Each try at a creation has an id of its own, so all that are still being made count as one runtime.
    """
    blows, hit = 0, []
    while wait(tasks, timeout=chance.uniform(0.1, 0.6)).not_done:
        made = {runtime.id for runtime in client.runtimes() if runtime.status != "creating"}
        listed = [(container, id if id in made else None) for container, id in labelled_containers(instance)]
        if targets := [(container, runtime) for container, runtime in listed if hit.count(runtime) < 2]:
            container, runtime = chance.choice(targets)
            blow = chance.choice([["kill"], ["kill"], ["rm", "--force"]])
            blows += subprocess.run(["docker", *blow, container], capture_output=True, check=False).returncode == 0
            hit.append(runtime)
    return blows


def labelled_containers(instance):
    columns = '{{.ID}} {{.Label "lifeboat.runtime"}}'
    lines = run("docker", "ps", "--filter", f"label=lifeboat.instance={instance}", "--format", columns).splitlines()
    return [line.split() for line in lines]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=100)
    parser.add_argument("--at-once", type=int, default=32)
    parser.add_argument("--seed", type=int, default=1)
    options, began = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder, own_server(folder, "docker") as server:
        os.environ |= {"LIFEBOAT_URL": server.url, "LIFEBOAT_API_KEY": server.key}
        instance = httpx.get(f"{server.url}/health").json()["instance"]
        try:
            with ThreadPoolExecutor(options.at_once) as threads:
                tasks = [threads.submit(attempt, task) for task in range(options.tasks)]
                blows = harm(Client(), instance, tasks, random.Random(options.seed))
        finally:
            server.kill()
            leaked = remove_labelled(f"lifeboat.instance={instance}")
            remove_labelled(f"lifeboat.guest={instance}")
    lost = [repr(task.exception()) for task in tasks if task.exception()]
    cut_off = sum(task.result() for task in tasks if not task.exception())
    print(*lost, *leaked, sep="\n")
    print(
        f"{options.tasks} tasks, {options.at_once} at a time, in {time.monotonic() - began:.0f} s: "
        f"{blows} containers killed or removed, {cut_off} commands cut off, {len(lost)} lost, {len(leaked)} leaked"
    )
    sys.exit(bool(lost or leaked or not blows))


if __name__ == "__main__":
    main()
