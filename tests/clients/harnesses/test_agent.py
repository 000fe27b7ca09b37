"""The Python client's agent."""

import lifeboat
import pytest
from scripted import KEY, Model, terminal, turn


def test_an_agent_is_steered_from_a_wrong_key_to_its_patch(client):
    with Model() as model, client.agent("openai/scripted", api_key="sk-wrong", base_url=model.url, approval="always") as agent:
        model.script += [terminal("echo ahoy > note"), turn(text="Noted."), turn(text="Still here.")]
        with pytest.raises(lifeboat.LifeboatError) as refused:
            agent.ask("Take a note.")
        assert refused.value.code == "model_auth"
        agent.set_model(api_key=KEY)
        agent.resume()
        agent.judge(agent.wait(), allow=True)
        assert agent.wait().answer == "Noted."
        assert client.get_agent(agent.id).ask("Are you there?") == "Still here."
        assert agent.diff().endswith("+ahoy\n")
        model.shutdown()
