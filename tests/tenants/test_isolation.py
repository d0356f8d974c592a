"""The same ids go through every public call, route and command, in two tenants and in none.

No use may be told another's mark or tenant, nor change another's stream.
"""

import asyncio
import inspect
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swarmlog import Runtime, Session, Tenant
from swarmlog.cli.program import _program
from swarmlog.events.log import session_of, session_stream, split_stream_name, stream_name
from swarmlog.events.tenants import qualified, tenant_of, tenant_of_stream
from swarmlog.server import Caller, create_app
from swarmlog.session import AgentHandle
from tests.cli.conftest import agents
from tests.server.apps import client_of, served
from tests.tenants import surface
from tests.tenants.app import make
from tests.tenants.surface import Place, at_rest

__all__ = ["agents"]

ALIKE = [
    ("acme", "Acme", "tenant/4:acme/session/s1", "ann"),
    ("caf\u00e9", "cafe\u0301", "s1", "tenant/4:caf\u00e9/client/4:desk/ann"),
    ("a", "a/session/%_'\"", "%_'\"/session/s1", "%"),
]
"""Two tenants, a session and a client, which a careless name or pattern would confuse."""
UNTYPABLE = "\0" + "\U0001f600" * 1023, "\ud800", "\0\udfff", "\ud800\0"


@pytest.fixture
async def runtime(location):
    async with Runtime(make(), location, "inline", drain=5) as running:
        yield running


async def filled(runtime, ids, folder):
    *tenants, session, client = ids
    places = [
        Place(runtime, tenant, f"mark{number}x", session, client, folder)
        for number, tenant in enumerate([None, *tenants])
    ]
    for each in places:
        await each.fill()
    return places


async def streams_of_others(place):
    with place.runtime._store() as log:
        names = [each for each in await log.streams() if tenant_of_stream(each) != place.tenant]
        heads = await log.heads(names)
    return {name: head for name, head in heads.items() if name != "erasures"}


async def check_each(places, uses, perform, covering_all, seed):
    """Uses come in a random order, and so do the tenants of each."""
    order = random.Random(seed)
    for name in order.sample(sorted(uses), len(uses)):
        for place in order.sample(places, len(places)):
            before = await streams_of_others(place)
            told = await perform(place, name)
            await at_rest(place.runtime)
            assert await streams_of_others(place) == before, name
            assert place.mark in told or not name.endswith("!"), (name, told)
            if place.tenant is None and name in covering_all:
                continue
            for other in (each for each in places if each is not place):
                assert other.mark not in told, name
                if other.tenant is not None:
                    named = [f"tenant{sign}{other.tenant!r}" for sign in ("=", "': ")]
                    named += [f'"tenant":{gap}"{other.tenant}"' for gap in ("", " ")]
                    assert not any(each in told for each in named), name


def public(kind):
    members = inspect.getmembers(kind, lambda each: callable(each) or isinstance(each, property))
    return {name for name, _ in members if not name.startswith("_")}


def names(uses):
    return {each.removesuffix("!") for each in uses}


def test_no_call_is_left_out():
    kinds = Tenant, Session, AgentHandle
    assert names(surface.CALLS) == {f"{k.__name__}.{name}" for k in kinds for name in public(k)}
    assert public(Runtime) - public(Tenant) == surface.OF_THE_RUNTIME


def test_no_route_is_left_out():
    paths = create_app(Runtime(make(), ":memory:", "inline")).openapi()["paths"]
    routes = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert names(surface.ROUTES) == routes - surface.WITHOUT_DATA


def test_no_command_is_left_out():
    commands = _program(None).commands
    taking = {name for name, each in commands.items() if "tenant" in [p.name for p in each.params]}
    assert taking == names(surface.COMMANDS) | surface.SERVING
    assert commands.keys() - taking == surface.OF_THE_STORE


@pytest.mark.parametrize("ids", [ALIKE[0], UNTYPABLE], ids=["alike", "untypable"])
async def test_no_call_crosses_tenants(runtime, tmp_path, ids):
    async def perform(place, name):
        return repr(await surface.CALLS[name](place))

    places = await filled(runtime, ids, tmp_path)
    await check_each(places, surface.CALLS, perform, surface.COVERING_ALL, seed=len(ids[0]))


@pytest.mark.parametrize("is_bound", [True, False], ids=["bound", "naming"])
async def test_no_route_crosses_tenants(runtime, tmp_path, is_bound):
    places = await filled(runtime, ALIKE[1 + is_bound], tmp_path)

    async def identify(request):
        place = places[int(request.headers["x-place"])]
        return Caller(place.client, tenant=place.tenant if is_bound else None, operator=True)

    async def perform(place, name):
        session, parameters, request = await surface.ROUTES[name](place)
        method, path = surface.path_of(name, session, parameters)
        query = request.pop("params", {})
        query |= {"tenant": place.tenant} if place.tenant and not is_bound else {}
        if name.startswith("POST") and "client" in taken(name):
            query["client"] = place.client
        headers = request.pop("headers", {}) | {"x-place": str(places.index(place))}
        async with http.stream(method, path, params=query, headers=headers, **request) as response:
            told = ""
            async for text in response.aiter_text():
                told += text
                if name == "GET /sessions/{session}/stream!" and place.mark in told:
                    break
            assert response.is_success, (name, told)
        return told

    def taken(name):
        method, path = name.removesuffix("!").split()
        return [each["name"] for each in app.openapi()["paths"][path][method.lower()]["parameters"]]

    app = create_app(runtime, identify=identify)
    async with served(app) as address, client_of(address) as http:
        await check_each(places, surface.ROUTES, perform, surface.LISTS, seed=is_bound)


async def test_no_command_crosses_tenants(runtime, location, tmp_path, agents, monkeypatch):
    monkeypatch.chdir(tmp_path)

    async def perform(place, name):
        words = [name.removesuffix("!"), *await surface.COMMANDS[name](place), "--store", location]
        await at_rest(place.runtime)
        words += [] if place.tenant is None else ["--tenant", place.tenant]
        ran = await asyncio.to_thread(agents, *words)
        assert ran.status == (name == "retry!"), (name, ran)
        return ran.out + ran.err

    places = await filled(runtime, ALIKE[2], tmp_path)
    await check_each(places, surface.COMMANDS, perform, surface.LISTING, seed=0)


_PIECES = st.sampled_from([*"/:%_1a\0\ud800", "tenant/", "1:a/", "session/", "bans/"])
_IDS = st.lists(_PIECES, min_size=1, max_size=5).map("".join)
_NAMES = st.tuples(st.none() | _IDS, st.sampled_from(["session", "bans", "state"]), _IDS, _IDS)


@given(_NAMES)
@settings(max_examples=300, derandomize=True, deadline=None)
def test_a_streams_name_gives_back_exactly_whose_it_is(parts):
    """What can be read back is no other's name, so no two ids share a stream."""
    tenant, kind, swarm, text = parts
    id = qualified(text, tenant)
    if kind == "session":
        found = session_of(stream := session_stream(id))
        assert tenant is not None or stream == f"session/{text}"
    else:
        its_swarm, found = split_stream_name(stream := stream_name(kind, swarm, id))
        assert (its_swarm, session_of(stream)) == (swarm, None)
    assert (tenant_of_stream(stream), tenant_of(found), str(found)) == (tenant, tenant, text)
