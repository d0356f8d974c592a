"""Whatever users' code raises is that call's alone, and is stored within bounds."""

import asyncio
from typing import Annotated

import pydantic
import pytest

from swarmlog import (
    Agent,
    ConfigurationError,
    Embedder,
    Hooks,
    InvalidRequest,
    Policy,
    Runtime,
    State,
    Storage,
    Swarm,
    ToolContext,
    tool,
)
from swarmlog.testing import ScriptedModel, call
from tests.puppet import of_type

URL = "https://ann:hunter2@bank.test/pay?token=hunter2"


class Panic(BaseException):
    pass


class Mute(Exception):
    def __str__(self):
        raise Panic


FAULTS = {
    "panic": lambda: Panic(URL),
    "exit": lambda: SystemExit(URL),
    "cancel": asyncio.CancelledError,
    "close": GeneratorExit,
    "stop": StopIteration,
    "mute": Mute,
    "group": lambda: BaseExceptionGroup("", [Panic(URL), KeyError()]),
    "long": lambda: ValueError(f"{URL} " + "x" * 3_000_000),
}


def places(fail):
    """For each place where users' code is called: an agent's, a swarm's and a send's keywords."""

    async def fail_async(*_, **__):
        fail()

    def unsure():
        raise TimeoutError

    def checked(value: Annotated[int, pydantic.BeforeValidator(lambda _: fail())] = 1): ...

    async def update(ctx: ToolContext):
        await ctx.state("n").update(lambda _: fail())

    async def store(ctx: ToolContext):
        await ctx.storage("s").upsert({"id": 1, "text": "a"})

    async def run():
        fail()

    async def in_a_group():
        async with asyncio.TaskGroup() as group:
            group.create_task(run())
        raise LookupError

    class Output(pydantic.BaseModel):
        @pydantic.model_validator(mode="after")
        def check(self):
            fail()

    def it(function=lambda: 1, **rules):
        return {"tools": [tool(function, name="it", **rules)]}

    storage = Storage("s", index="text", embedder=Embedder(fail_async, name="e"))
    return {
        "tool": (it(lambda: fail()), {}, {}),
        "async tool": (it(run), {}, {}),
        "child task": (it(in_a_group), {}, {}),
        "approval": (it(approval=run), {}, {}),
        "reconcile": (it(unsure, reconcile=run), {}, {}),
        "rollup": (it(rollup=fail_async), {}, {}),
        "validator": (it(checked) | {"model": ScriptedModel([call("it", value=1), "{}"])}, {}, {}),
        "update": (it(update), {"states": [State("n", 0, scope="client")]}, {}),
        "embedder": (it(store), {"storages": [storage]}, {}),
        "instructions": ({"instructions": run}, {}, {}),
        "hook": ({"hooks": Hooks(transform_output=fail_async)}, {}, {}),
        "policy": ({}, {"policies": [Policy("p", check_input=fail_async)]}, {}),
        "output": ({"model": ScriptedModel(lambda _: "{}")}, {}, {"output": Output}),
        "model": ({"model": ScriptedModel(fail_async)}, {}, {}),
    }


@pytest.mark.parametrize("place", places(None))
async def test_the_turn_ends_and_little_is_stored(place):
    for name, fault in FAULTS.items():
        raised = []

        def fail(fault=fault, raised=raised):
            raised.append(True)
            raise fault()

        of_agent, of_swarm, of_send = places(fail)[place]
        agent = Agent("a", **{"model": ScriptedModel([call("it"), "{}"])} | of_agent)
        async with Runtime(Swarm("s", [agent], **of_swarm), ":memory:", "inline") as runtime:
            async with asyncio.timeout(30):
                await (session := runtime.session("s")).send("Go.", **of_send)
            stored = repr(await session.events())
        assert raised and "hunter2" not in stored and len(stored) < 1_200_000, name


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_lifespan_that_raises_keeps_the_runtime_from_starting(fault):
    async def lifespan():
        raise FAULTS[fault]()
        yield

    with pytest.raises(ConfigurationError, match="could not start"):
        async with Runtime(Agent("a", "mock/echo", lifespan=lifespan), ":memory:", "inline"):
            pass


async def test_a_group_is_as_if_raised_bare(result_of):
    async def bare():
        raise LookupError("No such order.")

    async def grouped(*_):
        async with asyncio.TaskGroup() as group:
            group.create_task(bare())

    result = await result_of(tool(lambda: grouped(), name="it"))
    assert (result.outcome, result.content) == ("error", "LookupError: No such order.")
    agent = Agent("a", "mock/echo", hooks=Hooks(transform_output=grouped))
    async with Runtime(agent, ":memory:", "inline") as runtime:
        reply = await runtime.session("s").send("Go.")
    assert reply.error.endswith("raised LookupError: No such order.")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (f"for url '{URL}'.", "for url 'https://ann:[hidden]@bank.test/pay?[hidden]'."),
        ("with url: /pay?key=k (Caused by", "with url: /pay?[hidden] (Caused by"),
        ("'/pay?q=it's a b&key=k' is bad", "'/pay?[hidden]' is bad"),
        ("redis://:p@s/s@db:6379/0", "redis://:[hidden]@db:6379/0"),
        ("https://ghp_abc@git.test/a", "https://[hidden]@git.test/a"),
        ("http://a.test/b?k /c#access_token=k", "http://a.test/b?[hidden] /c#[hidden]"),
        ("Is http://a.test:80/ann@b.test down? x=1", "Is http://a.test:80/ann@b.test down? x=1"),
    ],
)
async def test_urls_lose_their_query_and_password(text, shown, result_of):
    def it():
        raise ValueError(text)

    assert (await result_of(it)).content == f"ValueError: {shown}"


async def test_what_nests_too_deep_gets_a_clear_error():
    deep = {}
    for _ in range(5000):
        deep = {"a": [deep]}

    def ask(value): ...

    agent = Agent("a", ScriptedModel([call("ask", value=1)]), tools=[tool(ask, external=True)])
    swarm = Swarm("s", [agent], states=[State("n", 0)], storages=[Storage("s")])
    async with Runtime(swarm, ":memory:", "inline") as runtime:
        session = runtime.session("s")
        (pending,) = (await session.send("Go.")).pending
        for attempt in (
            lambda: Agent("b", "openai/gpt-5.4", options={"extra_body": deep}),
            lambda: Agent("b", "mock/echo", settings={"retries": deep}),
            lambda: State("m", deep),
            lambda: session.send("Go.", options={"extra_body": deep}),
            lambda: session.send("Go.", options={"temperature": deep}),
            lambda: session.send("Go.", options=deep),
            lambda: session.send("Go.", settings=deep),
            lambda: session.send("Go.", settings={"disallowed_tags": deep["a"]}),
            lambda: session.call_tool("ask", {"value": deep}),
            lambda: session.answer(pending.call_id, deep),
            lambda: session.state("n").set(deep),
            lambda: session.storage("s").upsert({"id": 1, **deep}),
        ):
            with pytest.raises((InvalidRequest, ConfigurationError)):
                await attempt()
        assert len(await of_type(session, "tool-call")) == 1
