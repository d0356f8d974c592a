"""A conversation that was sent to one `base_url` reaches no provider that was not named."""

import asyncio

import pytest

from swarmlog import Agent, Runtime, tool
from tests.providers.server import KEY, Fail, Server, call

ACTOR = "--actor", "groq/llama"
APP = "--app", f"{__name__}:agent"


@tool(approval=True)
def pay() -> str:
    return "Paid."


def look() -> str:
    return "Seen."


agent = Agent("a", "groq/llama", tools=[pay, look])


@pytest.fixture
def usual(monkeypatch):
    with Server() as server:
        server.model("chat", monkeypatch)
        server.default = "Usual."
        yield server


@pytest.fixture
def local(usual):
    with Server() as server:
        server.default = "Local."
        yield server


@pytest.fixture
def there(local):
    return "--option", f"base_url={local.url}"


def test_a_named_session_stays_where_it_was(agents, usual, local, there):
    agents("tell", "Secret.", "--session", "s", *ACTOR, *there)
    assert agents("fork", "s", "t").status == 0
    for session in "s", "s", "t":
        ran = agents("tell", "More.", "--session", session)
        assert ran.out == "Local.\n" and local.url in ran.err
    assert agents("chat", "--session", "s", piped=b"More.\n").out == "Local.\n"
    assert not usual.requests and KEY not in str(local.requests)


def test_the_log_chooses_no_address_for_a_key_or_an_unnamed_session(agents, usual, local, there):
    agents("tell", "Secret.", "--session", "s", *ACTOR, *there)
    for flags in ACTOR, ("--session", "s", "--option", "api_key=k"):
        assert local.url in agents("tell", "More.", *flags).error(2)
        assert local.url in agents("chat", *flags, piped=b"More.\n").error(2)
    assert (len(local.requests), usual.requests) == (1, [])
    assert agents("tell", "Other.", "--new", *ACTOR).out == "Usual.\n"


def test_an_empty_address_moves_it_to_the_usual_provider(agents, there):
    agents("tell", "Hello.", "--session", "s", *ACTOR, *there)
    assert agents("tell", "More.", "--session", "s", "--option", "base_url=").out == "Usual.\n"
    assert agents("tell", "More.", "--session", "s").out == "Usual.\n"


def test_waits_queues_and_retries_stay_too(agents, usual, local, there):
    local.script(call("pay"), "Done.", Fail(400, "No."))
    waiting = agents("tell", "Pay.", "--session", "s", *APP, *there)
    assert agents("tell", "Queued.", "--session", "s", *APP).status == 3
    assert agents(*waiting.offered("approve")).status == 1
    assert agents("retry", "s", *APP).out == "Local.\n"
    assert not usual.requests


def test_a_call_from_code_does_not_hide_the_address(agents, there):
    async def call_tool():
        async with Runtime(agent, runtime="inline") as runtime:
            await runtime.session("s").call_tool("look")

    agents("tell", "Secret.", "--session", "s", *APP, *there)
    asyncio.run(call_tool())
    assert agents("tell", "More.", "--session", "s", *APP).out == "Local.\n"


def test_a_build_sends_the_instructions_only_where_it_is_told_to(agents, usual, local, there):
    agents("tell", "Secret.", *ACTOR, *there)
    for flags in (), ACTOR:
        assert local.url in agents("build", "--json", *flags).error(2)
    local.script('{"summary": "Nothing.", "changes": []}')
    assert agents("build", *there).status == 0
    assert not usual.requests


@pytest.mark.parametrize("is_given_at_once", [True, False])
def test_a_turns_key_can_be_given_again(agents, usual, local, there, is_given_at_once):
    key = "--option", f"api_key={KEY}"
    local.script(call("pay"))
    approve = agents("tell", "Pay.", "--session", "s", *APP, *there, *key).offered("approve")
    if not is_given_at_once:
        assert agents(*approve).status == 1 and len(local.requests) == 1
    ran = agents(*approve, *key) if is_given_at_once else agents("retry", "s", *APP, *key)
    assert (ran.status, ran.out) == (0, "Local.\n")
    assert KEY in str(local.requests[-1]) and not usual.requests
