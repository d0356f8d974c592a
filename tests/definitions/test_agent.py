"""Users' agents stay instances of the public class."""

import pickle

from swarmlog import Agent, Swarm


def test_an_agent_is_of_the_public_class_however_it_is_made_or_copied(tmp_path):
    (file := tmp_path / "actor.yaml").write_text("provider: mock\nmodel: echo\n")
    for agent in Agent("a"), Agent.assistant(), Agent.from_file(file):
        swarm = Swarm("s", [agent], settings={"active_provider": "mock"})
        copies = swarm.default, agent.with_model("mock/other"), pickle.loads(pickle.dumps(agent))
        assert {type(each) for each in (agent, *copies)} == {Agent}
