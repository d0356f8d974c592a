"""What a type checker must know. Each ignored error must be found, or the ignore is an error."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any, assert_type

from pydantic import BaseModel

from swarmlog import (
    Agent,
    Chunk,
    Event,
    FeedItem,
    Flow,
    Reply,
    Runtime,
    Session,
    State,
    Swarm,
    Tool,
    ToolContext,
    TurnContext,
    tool,
    workflow,
)
from swarmlog.events import Custom, Message, SignalTaken, ToolResult
from swarmlog.testing import tool_context


class Order(BaseModel):
    id: int


@dataclass
class Shop:
    url: str


async def replies(runtime: Runtime, session: Session) -> None:
    reply = await session.send("Hi", output=Order, key="a")
    assert_type(reply, Reply[Order])
    assert_type(reply.raise_for_status().output, Order | None)
    assert_type(session.send_sync("Hi", output=Order), Reply[Order])
    assert_type(session.stream("Hi", output=Order), AsyncIterator[Chunk[Order]])
    assert_type(await session.edit(1, "Hi", output=Order), Reply[Order])
    assert_type(await session.regenerate(output=Order), Reply[Order])
    assert_type(await runtime.agent("clerk").run("Hi", output=Order), Reply[Order])
    async for chunk in session.stream("Hi", "messages", output=Order):
        assert_type(chunk.reply, Reply[Order] | None)
    plain = await session.send("Hi")
    assert_type(plain, Reply[Any])
    assert_type(await session.send("Hi", key="a"), Reply[Any])
    assert_type(await session.approve("call"), Reply[Any])
    await session.send("Hi", output=int)  # type: ignore
    await session.send("Hi", outptu=Order)  # type: ignore
    if reply.output:
        print(reply.output.total)  # type: ignore
    bare(reply, None, None, None)


def bare(reply: Reply, chunk: Chunk | None, ctx: ToolContext | None, made: Tool | None) -> str:
    if ctx and made:
        assert_type(ctx.deps, Any)
        made(1, anything=2)
    return chunk.text if chunk else reply.text


def instructions(ctx: TurnContext[Shop]) -> str:
    return assert_type(ctx.deps, Shop).url


@tool
def find(ctx: ToolContext[Shop], id: int) -> Order:
    instructions(ctx)
    print(ctx.deps.port)  # type: ignore
    return Order(id=id)


@tool(approval=True)
async def refund(amount: Decimal, note: str = "") -> str:
    return f"{amount} {note}"


class Desk:
    @tool(read_only=True)
    def count(self, word: str) -> int:
        return len(word)


@workflow(approval=True)
async def trip(flow: Flow, city: str) -> int:
    assert_type(await flow.run(Agent("a", "mock/echo"), city, output=Order), Order)
    return len(city)


@workflow
async def tour(flow: Flow) -> int:
    await trip(flow, city=3)  # type: ignore
    return assert_type(await trip(flow, city="Oslo"), int)


async def tools(ctx: ToolContext[Shop], other: ToolContext[int]) -> None:
    assert_type(find(ctx, 1), Order)
    assert_type(await refund(Decimal(1), note="late"), str)
    assert_type(Desk().count("word"), int)
    assert_type(tool(len, name="size")("word"), int)
    assert_type(tool_context(deps=Shop("url")).deps, Shop)
    find(tool_context(), 1)
    find(other, 1)  # type: ignore
    await refund("much")  # type: ignore
    Desk().count(1)  # type: ignore
    Agent("clerk", instructions=instructions, tools=[find, refund, Desk().count, trip, tour])


async def events(session: Session, item: FeedItem, event: Event, anything: object) -> None:
    for each in await session.events():
        if each.type == "message":
            assert_type(each, Message)
        elif each.type == "signal-taken":
            assert_type(each, SignalTaken)
    if item.event.type == "custom":
        assert_type(item.event, Custom)
    if event.type == "tool-result":
        assert_type(event, ToolResult)
    if isinstance(anything, Event):
        assert_type(anything.seq, int)
    match item.event:
        case ToolResult(content=content):
            assert_type(content, str)
        case _:
            print(item.event.text)  # type: ignore


balance = State("balance", Decimal(0), type=Decimal)
due = State("due", type=date)
orders = State("orders", [], "client", type=list[Order])
visits = State("visits", 0)
swarm = Swarm("shop", [Agent("clerk")], states=[balance, due, orders, visits])


async def states(runtime: Runtime, session: Session, ctx: ToolContext) -> None:
    assert_type(await ctx.state(balance).get(), Decimal)
    assert_type(await ctx.state(balance).update(lambda old: old + 1), Decimal)
    assert_type(await session.state(due).get(), date | None)
    assert_type(await runtime.state(orders).set([Order(id=1)]), list[Order])
    assert_type(await session.state(visits).get(), Any)
    assert_type(await session.state("balance").get(), Any)
    await ctx.state(balance).set("much")  # type: ignore
