"""A Harbor agent whose container is killed between two commands, and removed before the verifier comes."""

from harbor.agents.nop import NopAgent
from support import NOTICE, run


class KillingAgent(NopAgent):
    async def run(self, instruction, environment, context):
        await environment.exec("echo $GREETING > /tmp/draft")
        run("docker", "kill", (await environment.runtime.info()).container_id)
        second = await environment.exec("cp /tmp/draft greeting")
        assert second.return_code == 0 and NOTICE in second.stderr, second
        run("docker", "rm", "--force", (await environment.runtime.info()).container_id)
