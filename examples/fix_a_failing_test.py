"""Fixes a failing test in a git repository, while the container is killed under it.

Start `lifeboat serve` on this machine's Docker, install clients/python, set LIFEBOAT_API_KEY, and run this file.
"""

import subprocess

import lifeboat

CODE = """\
def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle]
"""

TESTS = """\
import unittest

from stats import median


class Median(unittest.TestCase):
    def test_odd(self):
        self.assertEqual(median([3, 1, 2]), 2)

    def test_even(self):
        self.assertEqual(median([4, 1, 3, 2]), 2.5)
"""

FIX = """\
    if len(ordered) % 2:
        return ordered[middle]
    return (ordered[middle - 1] + ordered[middle]) / 2
"""


def show(runtime: lifeboat.Runtime, command: str) -> lifeboat.Observation:
    seen = runtime.run(command)
    print(f"$ {command}\n{seen.notice}{seen.output}")
    return seen


def main() -> None:
    with lifeboat.Client() as client, client.create() as runtime:
        runtime.write_file("repo/stats.py", CODE)
        runtime.write_file("repo/test_stats.py", TESTS)
        show(runtime, "cd repo && git init -q -b main && git add .").check()
        show(runtime, "git -c user.name=example -c user.email=example@localhost commit -qm 'Add median'").check()
        assert show(runtime, "python3 -B -m unittest").exit_code == 1

        runtime.act("edit", path="repo/stats.py", old="    return ordered[middle]\n", new=FIX).check()
        print("The fix is written. Now the container is killed.\n")
        subprocess.run(["docker", "kill", runtime.info().container_id], check=True, capture_output=True)

        # The shell is still in repo/, and the fix is still there.
        show(runtime, "python3 -B -m unittest").check()
        show(runtime, "git --no-pager diff --no-color").check()


if __name__ == "__main__":
    main()
