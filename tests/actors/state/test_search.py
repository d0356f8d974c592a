import asyncio

import pytest

from swarmlog import Agent, ConfigurationError, InvalidRequest, Runtime, Storage, Swarm
from tests.puppet import Puppet, arrival, lines, note, of_type, script, use

DRINKS = [
    {"id": "a", "text": "green tea"},
    {"id": "b", "text": "black coffee", "also": ["cold milk", "tea"]},
    {"id": 3, "text": "tea with cold milk"},
]


async def scores(storage, query, **keywords):
    return [(each["id"], round(each.score, 2)) for each in await storage.search(query, **keywords)]


async def test_an_item_scores_by_its_best_text(session, scope, configure):
    storage = session.storage(scope)
    assert await storage.search("tea") == []
    await storage.upsert(DRINKS)
    assert await scores(storage, "tea") == [("b", 1), ("a", 0.71), (3, 0.5)]
    assert len(await storage.search("nothing alike")) == 3
    assert await scores(storage, "green tea", similarity=1) == [("a", 1)]
    await configure(search_similarity=0.65)
    assert await scores(storage, "tea") == [("b", 1), ("a", 0.71)]
    await configure(search_pool=1)
    assert await scores(storage, "tea") == [("b", 1)]
    assert len(await storage.search("tea", limit=2)) == 2


async def test_search_follows_changes_from_any_runtime(session, neighbour, scope):
    storage, other = session.storage(scope), neighbour.session(session.id).storage(scope)
    await storage.upsert(DRINKS)
    await other.upsert([{"id": "a", "text": "water"}, {"id": "c", "text": "tea"}])
    await other.remove("b")
    for each in storage, other:
        assert await scores(each, "tea") == [("c", 1), (3, 0.5), ("a", 0)]
        assert [item["id"] for item in await each.list()] == ["a", 3, "c"]
    await other.clear()
    assert await storage.search("tea") == []


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ({"id": 1, "text": "short"}, "wrong size"),
        ({"id": 1, "text": "nan"}, "NaN"),
        ({"id": 1, "text": "words"}, "list of numbers"),
        ({"id": 1, "text": "nothing"}, r"\d vectors for \d texts"),
        ({"id": 1, "text": "raise"}, "words.* failed: OSError: out of order"),
        ({"id": 1, "txet": "tea"}, "no field 'text'"),
        ({"id": 1.5, "text": "tea"}, "with an 'id'"),
        ({"id": 1, "text": object()}, "cannot be stored"),
        ({"id": 1, "text": "x" * 100_001}, "max_result_bytes"),
    ],
)
async def test_a_bad_item_or_embedding_stores_nothing(session, item, cause):
    storage = session.storage("session")
    await storage.upsert(DRINKS)
    for given in item, [{"id": 2, "text": session.id}, item]:
        with pytest.raises(InvalidRequest, match=cause) as refusal:
            await storage.upsert(given)
        assert "storage 'session'" in str(refusal.value)
    assert await storage.list() == DRINKS


async def test_a_wrong_search_is_refused(session):
    for name, arguments, cause in [
        ("plain", ["tea"], "no embedder"),
        ("session", [" "], "some text"),
        ("session", ["tea", 0], "limit"),
        ("session", ["tea", 1, 65], "similarity"),
        ("session", ["tea", 1, True], "similarity"),
        ("session", ["short"], "wrong size"),
    ]:
        await session.storage("session").upsert(DRINKS)
        with pytest.raises(InvalidRequest, match=cause):
            await session.storage(name).search(*arguments)


async def test_a_slow_embedding_holds_nobody_up(session, gate):
    storage = session.storage("session")
    slow = asyncio.create_task(storage.upsert({"id": 1, "text": f"gate {gate}"}))
    await arrival(gate)
    await storage.upsert(DRINKS)
    assert (await storage.get(1), await scores(storage, "tea", limit=1)) == (None, [("b", 1)])
    gate.touch()
    await slow
    assert len(await storage.list()) == 4


async def test_items_are_copies_and_may_hold_any_text(session, neighbour, scope):
    storage, item = session.storage(scope), {"id": "\ud83d", "text": "\0 \ud83d", "\ud83d": [2**70]}
    await storage.upsert(item)
    for each in await storage.get("\ud83d"), *await storage.search(item["text"]):
        each["\ud83d"].clear()
    assert await storage.list() == [item]
    assert await neighbour.session(session.id).storage(scope).list() == [item]
    await storage.remove("\ud83d")
    assert await neighbour.session(session.id).storage(scope).list() == []


async def test_an_agent_searches_through_the_tool(session, configure):
    await configure(search_pool=1)
    await session.storage("session").upsert(DRINKS)
    await session.send(script(use("search_session", query="green")))
    assert (await of_type(session, "tool-result"))[
        0
    ].content == '[{"id": "a", "text": "green tea"}]'


async def test_a_tool_for_an_unlisted_storage_is_refused(store):
    search = Storage("faq", embedder="openai/x").as_tool("ask", "Ask.")
    assert (search.name, search.description, search.idempotent) == ("ask", "Ask.", True)
    with pytest.raises(ConfigurationError, match="searches storage 'faq'"):
        await Runtime(Swarm("s", [Agent("a", Puppet(), tools=[search])]), store, "inline").start()


class Cache:
    def __init__(self, ledger):
        self.ledger = ledger

    def get(self, embedder, digest):
        return [1.0] * 64 if digest.startswith("2cf24dba5fb0") else None  # That of "hello".

    async def set(self, vector, embedder, digest):
        note(self.ledger, f"{len(vector)} {embedder.split('@')[0]} {len(digest)}")


async def test_the_cache_hook_is_asked_first_and_told_of_the_rest(session, configure, ledger):
    await configure(embedding_cache=Cache(ledger))
    storage = session.storage("session")
    await storage.upsert({"id": 1, "text": "hello"})
    for _ in range(2):
        assert await scores(storage, session.id, similarity=0) == [(1, 0.12)]
    assert lines(ledger) == ["64 words 64"]
