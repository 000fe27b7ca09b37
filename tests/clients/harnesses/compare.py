"""Scores Harbor tasks on Harbor's own Docker environment, on Lifeboat, and on Lifeboat with a fault in each trial."""

import argparse
import collections
import os
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import harbor_tasks
from support import own_server, run


def score(tasks, jobs, environment, agent, *flags):
    harbor = [Path(sys.executable).with_name("harbor"), "run", "-p", tasks, "-a", agent, "-e", environment]
    subprocess.run([*harbor, "-o", jobs, "-n", "2", "-y", "-q", *flags], stdout=subprocess.DEVNULL, check=False)
    return list(harbor_tasks.outcomes(jobs))


def shown(reward, result):
    return result["exception_info"]["exception_type"] if reward is None else f"{reward:g}"


def compare(tasks, scratch, agent, faults):
    on_docker = {name: rest for name, *rest in score(tasks, scratch / "docker", "docker", agent)}
    differing = 0
    print("| Task | Docker | Lifeboat |\n|---|---|---|")
    for name, reward, result in score(tasks, scratch / "lifeboat", "lifeboat.harbor:LifeboatEnvironment", agent):
        print(f"| {name} | {shown(*on_docker[name])} | {shown(reward, result)} |")
        differing += reward != on_docker[name][0]
    if faults:
        shares = collections.Counter()
        for name, reward, result in score(tasks, scratch / "faults", "unlucky:UnluckyEnvironment", agent, "-k", faults):
            policy = (result["exception_info"] or {}).get("policy")
            is_retried = reward is None and policy["should_retry"] and not policy["should_grade"]
            was_hit = "lifeboat_recoveries" in ((result["agent_result"] or {}).get("metadata") or {})
            same = "the same score" if was_hit else "the same score, with no recovery"
            shares[same if reward == on_docker[name][0] else "an ungraded error" if is_retried else "wrong"] += 1
        print("With a fault:", dict(shares))
        differing += shares["wrong"]
    return differing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=Path, help="a folder of tasks; the project's own if absent")
    parser.add_argument("--agent", default="oracle")
    parser.add_argument("--faults", help="how many trials of each task get a fault")
    parser.add_argument("--seed", default="1")
    options = parser.parse_args()
    label = f"lifeboat.test={uuid.uuid4()}"
    with tempfile.TemporaryDirectory() as folder, own_server(folder, "docker") as server:
        os.environ |= {"LIFEBOAT_URL": server.url, "LIFEBOAT_API_KEY": server.key, "LIFEBOAT_TEST_LABEL": label}
        os.environ |= {"UNLUCKY_SEED": options.seed, "HARBOR_TELEMETRY": "0"}
        tasks = options.tasks or harbor_tasks.lay_out(Path(folder, "tasks"))
        differing = compare(tasks, Path(folder), options.agent, options.faults)
    run("docker", "image", "prune", "--all", "--force", "--filter", f"label={label}")
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
