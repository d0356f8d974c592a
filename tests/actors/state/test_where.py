"""A search that ranks only some of the items."""

import json

import pytest

from swarmlog import Agent, ConfigurationError, InvalidRequest, Runtime, Storage, Swarm
from tests.actors.state.pantry import words
from tests.puppet import Puppet, of_type, script, use

PAGES = [
    {"id": 1, "text": "tea", "lang": "de", "free": True},
    {"id": 2, "text": "green tea", "lang": "en", "free": 1, "tags": ["a", "b"]},
    {"id": 3, "text": "tea with cold milk", "lang": "fr", "owner": None},
    {"id": 4, "text": "coffee", "lang": "en", "owner": {"name": "ann"}},
]


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ({}, [1, 2, 3, 4]),
        ({"lang": "en"}, [2, 4]),
        ({"lang": ["fr", "de"]}, [1, 3]),
        ({"lang": {"fr"}}, [3]),
        ({"lang": {"France": "fr"}.values()}, [3]),
        ({"lang": []}, []),
        ({"lang": "en", "id": (1, 4)}, [4]),
        ({"free": True}, [1]),
        ({"free": 1.0}, [2]),
        ({"owner": None}, [3]),
        ({"owner": {"name": "ann"}}, [4]),
        ({"tags": "a"}, []),
        ({"tags": [["a", "b"]]}, [2]),
        ({"misspelt": "en"}, []),
    ],
)
async def test_only_equal_fields_are_taken(session, where, ids):
    await session.storage("shared").upsert(PAGES)
    found = await session.storage("shared").search("tea", where=where)
    assert [each["id"] for each in found] == ids


async def test_the_filter_comes_before_the_limit_and_follows_changes(session, scope):
    storage, english = session.storage(scope), {"lang": "en"}
    await storage.upsert([{"id": -n, "text": "tea", "lang": "de"} for n in range(30)] + PAGES)
    assert [each["id"] for each in await storage.search("tea", 1, where=english)] == [2]
    assert [each["id"] for each in await storage.search("tea", 9, 0.5, where=english)] == [2]
    await storage.upsert(PAGES[1] | {"lang": "de"})
    assert [each["id"] for each in await storage.search("tea", 1, where=english)] == [4]


@pytest.mark.parametrize(
    "where", ["lang=en", ["lang"], {1: "en"}, {"lang": object()}, {"lang": {"$in": ["en"]}}]
)
async def test_a_malformed_filter_is_refused(session, where):
    with pytest.raises(InvalidRequest, match="The where of a search"):
        await session.storage("shared").search("tea", where=where)
    with pytest.raises(ConfigurationError, match="The where of a search"):
        Storage("pages", embedder=words).as_tool(where=where)


async def by_client(ctx):
    return {"lang": ctx.client}


async def result_of(store, where, /, **arguments):
    pages = Storage("pages", "text", words, "shared")
    search = pages.as_tool(where=where)
    assert list(search.schema["properties"]) == ["query"]
    swarm = Swarm("s", [Agent("a", Puppet(), tools=[search])], storages=[pages])
    async with Runtime(swarm, store, "inline") as runtime:
        await runtime.storage("pages").upsert(PAGES)
        session = runtime.session("s", client="fr")
        await session.send(script(use("search_pages", query="tea", **arguments)))
        return (await of_type(session, "tool-result"))[0]


@pytest.mark.parametrize("where", [{"lang": "fr"}, by_client, lambda it: {"lang": it.client}])
async def test_a_tool_searches_under_its_filter(store, where):
    assert json.loads((await result_of(store, where)).content) == [PAGES[2]]


async def test_the_model_cannot_change_the_filter(store):
    result = await result_of(store, by_client, where={"lang": "de"})
    assert (result.outcome, "green" in result.content) == ("error", False)


@pytest.mark.parametrize("where", [lambda ctx: None, lambda ctx: 1 / 0, lambda: "fr"])
async def test_a_function_that_gives_no_filter_opens_nothing(store, where):
    result = await result_of(store, where)
    assert (result.outcome, "green" in result.content) == ("error", False)
