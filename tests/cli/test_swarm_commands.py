import pytest

from swarmlog import InvalidRequest, Settings
from swarmlog.saving import saving

APP = """
from pathlib import Path
from types import SimpleNamespace
from swarmlog import *

@tool(approval=True)
def pay_back() -> str:
    return "paid"

helper = Agent("fact_checker", "mock/echo")
agents = [
    Agent("triage", "mock/echo", handoffs=["billing", 'x" %load_json(y) <b>']),
    Agent("billing", "mock/echo", tools=[pay_back, helper.as_tool()]),
    Agent('x" %load_json(y) <b>', operator=True),
]
told = SimpleNamespace(set=lambda clients: Path("told").write_text(" ".join(clients)))
swarm = Swarm("shop", agents, policies=[Policy("rude")], hooks=Hooks(ban_adapter=told))
drawn = Swarm("shop", agents, hooks=Hooks(title=str.upper, render_plantuml=str.encode))
"""


@pytest.fixture(autouse=True)
def app(folder):
    (folder / "shop_app.py").write_text(APP)


def test_a_ban_holds_until_it_is_lifted(agents):
    tell = ("tell", "hi", "--app", "shop_app:swarm", "--session", "c1")
    assert agents(*tell).status == 0
    assert agents("ban", "c1", "--reason", "spam").status == agents("ban", "c1").status == 0
    assert (agents(*tell, "--json").json["status"]) == "refused"
    (ban,) = agents("bans", "--json").json
    assert (ban["client"], ban["swarm"], ban["reason"]) == ("c1", "shop", "spam")
    assert "spam" in agents("bans").out
    assert "not banned" in agents("unban", "c1").err
    assert (agents(*tell).status, agents("bans", "--json").json) == (0, [])


def test_with_the_app_a_stranger_is_banned_and_the_adapter_told(agents, folder):
    assert agents("ban", "c2", "--app", "shop_app:swarm", "--policy", "rude").status == 0
    assert (folder / "told").read_text() == "c2"
    assert (
        "Did you mean 'rude'"
        in agents("ban", "c2", "--app", "shop_app:swarm", "--policy", "rud").error()
    )
    assert "--app" in agents("ban", "c3").error(2)


@pytest.mark.parametrize(
    ("format", "handoff"),
    [("plantuml", "a0 --> a1 : hands off"), ("Mermaid", "a0 -->|hands off| a1")],
)
def test_a_diagram_shows_the_swarm_and_names_stay_text(agents, format, handoff):
    picture = agents("diagram", "--app", "shop_app:swarm", "--format", format).out
    assert all(each in picture for each in (handoff, "Pay Back", "Fact Checker", "Rude", "calls"))
    assert not any(each in picture for each in ('X"', "%", "<b>"))


def test_hooks_title_and_render_a_diagram(agents, folder):
    assert "--to" in agents("diagram", "--app", "shop_app:drawn").error(2)
    assert agents("diagram", "--app", "shop_app:drawn", "--to", "out.png").status == 0
    assert "PAY_BACK" in (folder / "out.png").read_text()


@pytest.mark.parametrize(("skip", "left"), [(False, b"old"), (True, b"ha")])
def test_a_file_is_replaced_whole_unless_renaming_is_skipped(folder, skip, left):
    (folder / "out").mkdir()
    with saving(path := folder / "out" / "a.pdf") as file:
        file.write(b"old")
    with (
        pytest.raises(ZeroDivisionError),
        saving(path, Settings(skip_rename=skip), force=True) as file,
    ):
        file.write(b"ha")
        raise ZeroDivisionError
    assert [each.read_bytes() for each in path.parent.iterdir()] == [left]
    with (
        pytest.raises(InvalidRequest, match="cannot be written"),
        saving(folder / "missing" / "a.pdf"),
    ):
        pass


def test_chat_answers_as_the_operator(agents, folder):
    (folder / "desk_app.py").write_text(
        "from swarmlog import *\ndesk = Agent('desk', operator=True)"
    )
    assert (
        agents("chat", "--app", "desk_app:desk", piped=b"hi\nHello there.\n").out
        == "Hello there.\n"
    )
