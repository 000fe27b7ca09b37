import asyncio

from lifeboat.swerex import LifeboatDeploymentConfig
from support import DEBIAN, NONROOT
from swerex.deployment.config import get_deployment
from swerex.runtime.abstract import BashAction, CreateBashSessionRequest


def test_each_instance_gets_a_runtime_of_its_image_until_it_stops(client, label):
    shared = LifeboatDeploymentConfig()
    deployments = [get_deployment(shared.model_copy(update={"image": image})) for image in (DEBIAN, NONROOT)]
    for deployment in deployments:
        asyncio.run(deployment.start())
        asyncio.run(deployment.runtime.create_session(CreateBashSessionRequest()))
    look = BashAction(command="echo $(id -un) $PWD")
    seen = [asyncio.run(deployment.runtime.run_in_session(look)).output.strip() for deployment in deployments]
    assert seen == ["root /", "agent /app"]
    assert [runtime.image for runtime in client.runtimes(label)] == [DEBIAN, NONROOT]
    for deployment in deployments:
        asyncio.run(deployment.stop())
