import pytest

APP = """
from swarmlog import Agent, Hooks
from tests.puppet import Puppet

swarm = Agent("a", Puppet(), hooks=Hooks(transform_input=lambda text: text.replace("4111", "#")))
"""


@pytest.fixture
def chat(agents, folder, monkeypatch):
    (folder / "editable.py").write_text(APP)
    monkeypatch.setenv("AGENTS_APP", "editable:swarm")
    for session, text in [("s", "one"), ("s", "two"), ("other", "three")]:
        assert agents("tell", text, "--session", session, "--metadata", '{"n": 1}').status == 0
    return agents


def test_editing_and_regenerating(chat):
    assert chat("edit", "s", 1, "card 4111").out == "heard card #\n"
    assert chat("edit", "s", 3, piped=b"piped").out == "heard piped\n"
    assert chat("regenerate", "s", "--json").json["turn"] == 5
    history = chat("replay", "s", "--json").json["history"]
    assert [each["text"] for each in history] == ["piped", "heard piped"]
    assert "turns 1 to 2 are replaced" in chat("log", "s").out
    events = chat("log", "s", "--json").events
    assert [e["metadata"] for e in events if e.get("role") == "user"] == [{"n": 1}] * 5
    assert chat("replay", "s", "--check").status == chat("verify").status == 0
    assert "has no turn 9" in chat("edit", "s", 9, "x").error()
    assert "no session 'x'" in chat("regenerate", "x").error()
    assert "--metadata" in chat("tell", "x", "--metadata", "[1]").error(2)


def test_sessions_are_selected_by_feedback(chat):
    def below(score):
        return [each["id"] for each in chat("sessions", "--feedback-below", score, "--json").json]

    assert chat("feedback", "s", 1, 0.2, "--comment", "Vague.").status == 0
    assert chat("feedback", "other", 1, 0.7).status == 0
    assert (below(0.2), below(0.5), below(1)) == ([], ["s"], ["other", "s"])
    assert "turn 1 is rated 0.2 by s: Vague." in chat("log", "s").out
    assert "from 0 to 1" in chat("feedback", "s", 1, 3).error()
    assert "from 0 to 1" in chat("sessions", "--feedback-below", 3).error()
