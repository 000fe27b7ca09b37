"""A Harbor environment that loses a container at one step of its trial, and agents that deal with that."""

import asyncio
import os
import random
import subprocess

from harbor.agents.nop import NopAgent
from lifeboat import Interrupted
from lifeboat.harbor import LifeboatEnvironment
from support import NOTICE


async def harm(runtime, *how):
    container = (await runtime.info()).container_id
    await asyncio.to_thread(subprocess.run, ["docker", *how, container], capture_output=True, check=False)


class UnluckyEnvironment(LifeboatEnvironment):
    """The fault comes before or during one of the trial's commands, by the trial's name and `UNLUCKY_SEED`."""

    async def start(self, force_build):
        self.left = None
        await super().start(force_build)
        self.chance = random.Random(f"{os.environ['UNLUCKY_SEED']} {self.session_id}")
        self.left = self.chance.randrange(5)

    async def exec(self, *args, **options):
        if self.left is None or (left := self.left) < 0:
            return await super().exec(*args, **options)
        self.left -= 1
        if left:
            return await super().exec(*args, **options)
        victim = self.chance.choice(list(self.project.services.values()))
        fault = asyncio.create_task(harm(victim, *self.chance.choice([["kill"], ["rm", "--force"]])))
        await asyncio.wait([fault], timeout=self.chance.choice([None, 0.02]))
        try:
            return await super().exec(*args, **options)
        finally:
            await fault


class QuietFaults(NopAgent):
    """Its container is killed between two commands, and removed before the verifier comes."""

    async def run(self, instruction, environment, context):
        async def harm_once_saved(*how):
            while (await environment.runtime.info()).unsaved_actions:
                await asyncio.sleep(0.05)
            await harm(environment.runtime, *how)

        await environment.exec("echo $GREETING > /tmp/draft")
        await harm_once_saved("kill")
        second = await environment.exec("cp /tmp/draft greeting")
        assert second.return_code == 0 and NOTICE in second.stderr, second
        await harm_once_saved("rm", "--force")


class CutOff(NopAgent):
    """Its first command is cut off. The instruction says what it does about that."""

    async def run(self, instruction, environment, context):
        async def kill():
            await environment.runtime.exec(["sh", "-c", "until test -e /begun; do sleep 0.05; done"])
            await harm(environment.runtime, "kill")

        killing = asyncio.create_task(kill())
        try:
            await environment.exec("touch /begun; sleep 600")
        except Interrupted as error:
            await killing
            if instruction == "try again":
                await environment.exec("touch /done")
            elif instruction == "wrap it":
                raise TimeoutError from error
