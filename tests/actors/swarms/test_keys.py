"""Each of agent-swarm-kit's keys has an effect, given in its own spelling to a live runtime."""

import hashlib
import logging
import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from swarmlog import Runtime, diagram, saving
from swarmlog.definitions.configuration import CC_KEYS
from tests.actors.swarms.desk import EMBEDDED, desk, fresh, results, texts, to
from tests.puppet import lines, of_type, outcomes, script, until, use

COVERED = {}
MANUAL = (Path(__file__).parents[3] / "docs/guides/coming-from-agent-swarm-kit.md").read_text()
THREE_WRONG = script("", "", "", "Rescued.")


def covers(*keys):
    def enter(test):
        COVERED[test.__name__] = set(keys)
        return test

    return enter


@pytest.fixture
def configure(runtime, request):
    """It holds a test to the keys that it says it covers."""
    given = set()

    async def configure(**changes):
        given.update(changes)
        await runtime.configure(**changes)

    yield configure
    assert given >= COVERED[request.function.__name__]


@pytest.fixture
async def neighbour(runtime, folder):
    """It has only the log to go by."""
    async with Runtime(desk(), folder / "log.db", "inline", resume=False) as running:
        yield running


def test_all_47_keys_are_covered():
    assert set().union(*COVERED.values()) == set(CC_KEYS)
    assert len(CC_KEYS) == 47


def test_the_manual_has_the_table_of_keys():
    rows = re.findall(r"^\| `(CC_\w+)` \| (?:hook )?`([\w.]+)` \|", MANUAL, re.MULTILINE)
    assert sorted(rows) == sorted(CC_KEYS.items())


@covers("CC_KEEP_MESSAGES")
async def test_keep_messages(configure, session, seen):
    for number in range(12):
        await session.send(str(number))
    assert len(texts(seen.last)) == 23
    await configure(CC_KEEP_MESSAGES=3)
    await session.send("few")
    assert texts(seen.last) == ["11", "heard 11", "few"]
    await configure(CC_KEEP_MESSAGES=100)
    await session.send("all")
    assert len(texts(seen.last)) == 27


@covers("CC_MAX_TOOL_CALLS")
async def test_max_tool_calls(configure, session, seen):
    three = script([use("look")] * 3)
    await session.send(three)
    assert sorted(await outcomes(session)) == ["error", "error", "ok"]
    assert "Ask for it again" in (await results(session))[0]
    await configure(CC_MAX_TOOL_CALLS=2)
    await session.send(three)
    assert sorted((await outcomes(session))[3:]) == ["error", "ok", "ok"]
    assert seen.last["max_tool_calls"] == 2


@covers("CC_AGENT_SYSTEM_PROMPT")
async def test_system_prompt(configure, session, seen):
    await configure(CC_AGENT_SYSTEM_PROMPT=["One.", "Two."])
    await session.send(script(to("b")))
    assert [each["system"] for each in seen.all] == ["One.\nTwo.", "You are b.\n\nOne.\nTwo."]


@covers("CC_TOOL_CALL_EXCEPTION_FLUSH_PROMPT")
async def test_flush_prompt(configure, session, seen):
    await configure(CC_TOOL_CALL_EXCEPTION_FLUSH_PROMPT="(Start afresh.)")
    await session.send(THREE_WRONG)
    assert texts(seen.last)[-1] == "(Start afresh.)"


@covers("CC_RESQUE_STRATEGY", "CC_TOOL_CALL_EXCEPTION_RECOMPLETE_PROMPT")
async def test_recomplete(configure, session, seen):
    await configure(
        CC_RESQUE_STRATEGY="recomplete", CC_TOOL_CALL_EXCEPTION_RECOMPLETE_PROMPT="(Again.)"
    )
    await session.send(THREE_WRONG)
    assert texts(seen.last)[-1] == "(Again.)"


@covers("CC_TOOL_CALL_EXCEPTION_CUSTOM_FUNCTION")
async def test_custom_rescue(configure, session):
    await configure(
        CC_RESQUE_STRATEGY="custom",
        CC_TOOL_CALL_EXCEPTION_CUSTOM_FUNCTION=lambda clientId, agentName: agentName + clientId,
    )
    assert (await session.send(THREE_WRONG)).text == f"a{session.id}"


@covers("CC_EMPTY_OUTPUT_PLACEHOLDERS")
async def test_placeholders(configure, session):
    await configure(CC_EMPTY_OUTPUT_PLACEHOLDERS=["Eh?", "Pardon?"])
    reply = await session.send(script(*[""] * 4))
    assert reply.text in ("Eh?", "Pardon?")
    assert (await session.history())[-1].text == reply.text


@covers("CC_AGENT_DISALLOWED_TAGS")
async def test_disallowed_tags(configure, session):
    await configure(CC_AGENT_DISALLOWED_TAGS=["think"])
    assert (await session.send(script("<think>a</think><tool>b</tool>"))).text == "<tool>b</tool>"


@covers("CC_AGENT_DISALLOWED_SYMBOLS")
async def test_disallowed_symbols(configure, session):
    await configure(CC_AGENT_DISALLOWED_SYMBOLS=["!"])
    assert (await session.send(script("Hi!", "Hi."))).text == "Hi."


@covers("CC_AGENT_DEFAULT_VALIDATION")
async def test_validation(configure, session, seen):
    await configure(CC_AGENT_DEFAULT_VALIDATION=lambda output: None if output[1:] else "Say more.")
    assert (await session.send(script("a", "ab"))).text == "ab"
    assert "Say more." in texts(seen.last)[-1]


@covers("CC_AGENT_OUTPUT_MAP", "CC_AGENT_OUTPUT_TRANSFORM")
async def test_map_and_transform(configure, session):
    await configure(
        CC_AGENT_OUTPUT_MAP=lambda message: message._replace(text=message.text.upper()),
        CC_AGENT_OUTPUT_TRANSFORM=lambda input, clientId, agentName: f"{input} by {agentName}",
    )
    assert (await session.send("hi")).text == "HEARD HI by a"


@covers("CC_AGENT_MAP_TOOLS")
async def test_map_tools(configure, session):
    def to_echo(toolCalls, clientId, agentName):
        return [each._replace(tool="echo", arguments={"value": agentName}) for each in toolCalls]

    await configure(CC_AGENT_MAP_TOOLS=to_echo)
    await session.send(script(use("nope")))
    assert await results(session) == ["a"]


@covers("CC_DEFAULT_AGENT_TOOL_VALIDATE")
@pytest.mark.parametrize(
    "hook", [lambda dto: dto["params"]["value"] > 1, lambda call: call.arguments["value"] > 1]
)
async def test_tool_validation(configure, session, hook):
    await configure(CC_DEFAULT_AGENT_TOOL_VALIDATE=hook)
    await session.send(script(use("echo", value=1), use("echo", value=2)))
    assert await outcomes(session) == ["error", "ok"]


@covers("CC_AGENT_HISTORY_FILTER")
@pytest.mark.parametrize(
    "hook",
    [
        lambda agentName: lambda message: message.role != "tool",
        lambda message, agent: message.role != "tool",
    ],
)
async def test_history_filter(configure, session, seen, hook):
    await session.send(first := script(use("look")))
    await configure(CC_AGENT_HISTORY_FILTER=hook)
    await session.send("next")
    assert texts(seen.last) == [first, "done", "next"]


@covers("CC_GET_AGENT_HISTORY_ADAPTER")
async def test_history_adapter(configure, session, seen, notes):
    def adapter(clientId, agentName):
        earlier = [{"role": "user", "content": f"{agentName} knows {clientId}"}]
        return SimpleNamespace(get=lambda: earlier, set=lambda message: notes(message.text))

    await configure(CC_GET_AGENT_HISTORY_ADAPTER=adapter)
    await session.send("hi")
    assert texts(seen.last) == [f"a knows {session.id}", "hi"]
    await until(lambda: notes.all == [["hi"], ["heard hi"]])


@covers("CC_SWARM_DEFAULT_AGENT")
async def test_default_agent(configure, session, notes):
    await configure(CC_SWARM_DEFAULT_AGENT=lambda who, where, usual: notes(where, usual) or "b")
    assert (await session.send(script(to("c")))).agent == "c"
    assert (await session.go_default(), notes.all) == ("b", [["desk", "a"]])


@covers("CC_SWARM_DEFAULT_STACK")
async def test_default_stack(configure, session, notes):
    await configure(CC_SWARM_DEFAULT_STACK=lambda who, where: notes(where) or ["b", "c"])
    assert (await session.stack(), (await session.send("hi")).agent) == (["b", "c"], "c")
    assert (await session.go_back(), notes.all) == ("b", [["desk"]])


@covers("CC_SWARM_AGENT_CHANGED", "CC_SWARM_STACK_CHANGED")
async def test_moves_are_told(configure, session, notes):
    await configure(
        CC_SWARM_AGENT_CHANGED=lambda x, y, z: notes(x, y, z),
        CC_SWARM_STACK_CHANGED=lambda x, y, z: notes(x, y, z),
    )
    await session.send(script(to("b")))
    await until(lambda: notes.all == [[session.id, "b", "desk"], [session.id, ["b"], "desk"]])


@covers("CC_THROW_WHEN_NAVIGATION_RECURSION")
async def test_recursion(configure, session, seen):
    await configure(CC_THROW_WHEN_NAVIGATION_RECURSION=False)
    reply = await session.send(script(to("b"), to("a"), to("b")))
    assert (reply.status, reply.agent) == ("done", "a")
    assert "a → b → a → b" in texts(seen.last)[-1]


@covers("CC_BANHAMMER_PLACEHOLDER", "CC_AUTOBAN_ENABLED_BY_DEFAULT")
async def test_ban_message_and_autoban(configure, session):
    assert [(await session.send(text)).status for text in ("darn", "hi")] == ["refused", "done"]
    await configure(CC_BANHAMMER_PLACEHOLDER="Out.", CC_AUTOBAN_ENABLED_BY_DEFAULT=True)
    assert [(await session.send(text)).text for text in ("darn", "hi")] == ["Out.", "Out."]


@covers("CC_DEFAULT_POLICY_GET", "CC_DEFAULT_POLICY_GET_BAN_CLIENTS")
async def test_listed_clients(configure, runtime):
    for key in COVERED["test_listed_clients"]:
        lists = {("manners", "desk"): [key]}
        await configure(**{key: lambda policyName, swarmName, of=lists: of[policyName, swarmName]})
        ends = [(await fresh(runtime, each).send("hi")).status for each in (key, "other")]
        assert ends == ["refused", "done"]


@covers("CC_DEFAULT_POLICY_SET")
async def test_bans_are_told(configure, runtime, session, notes):
    await configure(
        CC_DEFAULT_POLICY_SET=lambda ids, x, y, who=session.id: notes(who in ids, x, y),
        autoban=True,
    )
    await session.send("darn")
    await until(lambda: notes.all)
    await runtime.unban(session.id)
    assert notes.all == [[True, "manners", "desk"], [False, "manners", "desk"]]


@covers("CC_DEFAULT_STATE_GET", "CC_DEFAULT_STATE_SET")
async def test_state_adapter(configure, session, notes):
    await configure(
        CC_DEFAULT_STATE_GET=lambda clientId, stateName, defaultState: defaultState + 41,
        CC_DEFAULT_STATE_SET=lambda state, clientId, stateName: notes(state, clientId, stateName),
    )
    assert await session.state("count").update(lambda count: count + 1) == 42
    await until(lambda: notes.all == [[42, session.id, "count"]])


@covers("CC_DEFAULT_STORAGE_GET", "CC_DEFAULT_STORAGE_SET")
async def test_storage_adapter(configure, session, notes):
    first, second = {"id": 1, "text": "x"}, {"id": 2, "text": "y"}
    await configure(
        CC_DEFAULT_STORAGE_GET=lambda clientId, storageName, defaultValue: [first],
        CC_DEFAULT_STORAGE_SET=lambda data, clientId, storageName: notes(data, storageName),
    )
    await session.storage("faq").upsert(second)
    assert await session.storage("faq").list() == [first, second]
    await until(lambda: notes.all == [[[first, second], "faq"]])


@covers("CC_PERSIST_ENABLED_BY_DEFAULT", "CC_PERSIST_MEMORY_STORAGE")
async def test_persistence(configure, runtime, neighbour):
    for state, memory in (False, True), (True, False):
        await configure(CC_PERSIST_ENABLED_BY_DEFAULT=state, CC_PERSIST_MEMORY_STORAGE=memory)
        here = fresh(runtime)
        await here.state("count").set(1)
        await here.memory.write(a=1)
        assert (await here.state("count").get(), await here.memory.read()) == (1, {"a": 1})
        there = neighbour.session(here.id)
        kept = await there.state("count").get(), await there.memory.read()
        assert tuple(map(bool, kept)) == (state, memory)


@covers("CC_STORAGE_SEARCH_SIMILARITY", "CC_STORAGE_SEARCH_POOL")
async def test_search(configure, session):
    faq = session.storage("faq")
    await faq.upsert([{"id": n, "text": "x" * n + "y"} for n in range(1, 8)])
    assert len(await faq.search("x")) == 5
    await configure(CC_STORAGE_SEARCH_POOL=6)
    assert len(await faq.search("x")) == 6
    await configure(CC_STORAGE_SEARCH_SIMILARITY=0.985)
    assert [each["id"] for each in await faq.search("x")] == [7, 6]


@covers("CC_PERSIST_EMBEDDING_CACHE")
async def test_stored_embeddings(configure, runtime, neighbour):
    for is_stored in False, True:
        await configure(CC_PERSIST_EMBEDDING_CACHE=is_stored)
        session = fresh(runtime)
        await session.storage("faq").upsert({"id": 1, "text": f"x {session.id}"})
        EMBEDDED.clear()
        assert await neighbour.session(session.id).storage("faq").search("x")
        assert (f"x {session.id}" not in EMBEDDED) == is_stored


@covers("CC_DEFAULT_READ_EMBEDDING_CACHE", "CC_DEFAULT_WRITE_EMBEDDING_CACHE")
async def test_embedding_cache(configure, session, notes):
    item, query = f"x {session.id}", f"y {session.id}"
    of_item, of_query = (hashlib.sha256(each.encode()).hexdigest() for each in (item, query))
    await configure(
        CC_DEFAULT_READ_EMBEDDING_CACHE=lambda name, hash: [0, 1] if hash == of_item else None,
        CC_DEFAULT_WRITE_EMBEDDING_CACHE=lambda embeddings, name, hash: notes(embeddings, hash),
    )
    await session.storage("faq").upsert({"id": 1, "text": item})
    assert [each["id"] for each in await session.storage("faq").search(query)] == [1]
    assert notes.all == [[[0, 1], of_query]]


def logger_into(path):
    logger, handler = logging.Logger("own"), logging.FileHandler(path, delay=True)
    handler.setFormatter(logging.Formatter("%(process_id)s %(session)s %(turn)d %(message)s"))
    logger.addHandler(handler)
    return logger


@covers("CC_GET_CLIENT_LOGGER_ADAPTER", "CC_PROCESS_UUID")
async def test_logger_and_process_id(configure, session, ledger):
    await configure(CC_GET_CLIENT_LOGGER_ADAPTER=lambda: logger_into(ledger), CC_PROCESS_UUID="p7")
    await session.send("hi")
    told = [f"p7 {session.id} 1 {each}" for each in ("started with a", "ended as done")]
    await until(lambda: lines(ledger) == told)
    assert (await of_type(session, "turn-started"))[0].process == "p7"


@covers("CC_LOGGER_ENABLE_LOG", "CC_LOGGER_ENABLE_INFO", "CC_LOGGER_ENABLE_DEBUG")
async def test_what_is_logged(configure, runtime, tmp_path):
    marks = {"LOG": "started with a", "INFO": "Clerk replied", "DEBUG": "a private word"}
    for level in marks:
        path, session = tmp_path / level, fresh(runtime)
        switches = {f"CC_LOGGER_ENABLE_{each}": each == level for each in marks}
        await configure(logger=lambda path=path: logger_into(path), **switches)
        for _ in range(2):
            await session.send("a private word")
        await until(lambda path=path, id=session.id: any(f"{id} 2" in e for e in lines(path)))
        assert [each for each, mark in marks.items() if mark in path.read_text()] == [level]


@covers("CC_LOGGER_ENABLE_CONSOLE")
async def test_console(configure, session, capfd):
    shown = []

    def has_shown(text):
        shown.extend(capfd.readouterr())
        return text in "".join(shown)

    await session.send("one")
    await configure(CC_LOGGER_ENABLE_CONSOLE=True)
    await session.send("two")
    await until(lambda: has_shown(f"'{session.id}' turn 2: ended as done"), 20)
    assert not has_shown(f"'{session.id}' turn 1")


@covers("CC_NAME_TO_TITLE", "CC_FN_PLANTUML")
async def test_diagram(configure, runtime):
    await configure(CC_NAME_TO_TITLE=str.upper, CC_FN_PLANTUML=lambda uml: uml[:9].encode())
    for language in "plantuml", "mermaid":
        assert "HURRIED" in await diagram.draw(runtime.swarm, language)
    assert await diagram.render(runtime.swarm) == b"@startuml"


@covers("CC_SKIP_POSIX_RENAME")
async def test_skip_rename(configure, runtime, ledger):
    ledger.touch()
    for skips in False, True:
        await configure(CC_SKIP_POSIX_RENAME=skips)
        before = os.stat(ledger).st_ino
        with saving.saving(ledger, runtime.swarm.settings, force=True) as file:
            file.write(b"data")
        assert (os.stat(ledger).st_ino == before, ledger.read_bytes()) == (skips, b"data")
