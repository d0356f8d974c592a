"""What is compared after a restart does not depend on the order in which a process keeps a set."""

import dataclasses
import os
import subprocess
import sys
from collections import deque
from types import MappingProxyType
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, RootModel, field_serializer

from swarmlog import Flow, tool, workflow

LETTERS = "abcdefgh"

PROGRAM = """
import asyncio, sys
from pydantic import BaseModel
from swarmlog import Agent, Flow, Runtime, tool, workflow
from swarmlog.testing import ScriptedModel

class Order(BaseModel, frozen=True):
    seats: frozenset[str]

class Plan(BaseModel):
    order: Order = Order(seats=set("abcdefgh"))

@tool(approval=True)
def book(order: Order, spare: Plan = Plan()) -> int:
    return len(order.seats)

planner = Agent("planner", ScriptedModel(lambda request: "{}"))

@workflow
async def trip(flow: Flow) -> int:
    plan = await flow.run(planner, "Plan.", output=Plan)
    return await flow.call(book, {"order": plan.order})

async def main():
    async with Runtime(Agent("desk", "mock/echo", tools=[trip]), sys.argv[1], "inline") as runtime:
        session = runtime.session("s")
        if waits := await runtime.pending():
            print((await session.approve(waits[0].call_id)).text)
        else:
            print((await session.start_tool("trip")).status)

asyncio.run(main())
"""


def test_a_workflow_and_its_approval_go_on_under_another_hash_seed(tmp_path):
    command = [sys.executable, "-c", PROGRAM, tmp_path / "log.db"]
    printed = [
        subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}, text=True)
        for seed in "12"
    ]
    assert printed == ["waiting\n", "8\n"]


class Seat(BaseModel, frozen=True):
    tags: frozenset[str] = Field(serialization_alias="labels")


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")
    either: int | set[str]


class Written(BaseModel):
    joined: set[str]
    backwards: set[str]

    @field_serializer("joined")
    def _join(self, value):
        return "".join(value)

    @field_serializer("backwards")
    def _reverse(self, value):
        return sorted(value, reverse=True)


@dataclasses.dataclass(frozen=True, slots=True)
class Row:
    cells: tuple[Any, ...]


async def test_a_set_is_stored_in_order_wherever_it_is(air):
    some, ordered = set(LETTERS), list(LETTERS)
    seats = RootModel[set[Seat]]({Seat(tags=some - {each}) for each in "abc"})
    cases = [
        (seats, [{"labels": sorted(some - {each})} for each in "cba"]),
        (Loose(either=some, more={"k": [some]}), {"either": ordered, "more": {"k": [ordered]}}),
        (Written(joined=some, backwards=some), {"joined": LETTERS, "backwards": ordered[::-1]}),
        (Row((some,)), {"cells": [ordered]}),
        (deque([some]), [ordered]),
        (MappingProxyType({"k": some}), {"k": ordered}),
    ]

    @tool
    def keep(value: Any) -> Any:
        return value

    @workflow
    async def each_case(flow: Flow):
        return [await flow.call(keep, {"value": given}) for given, _ in cases]

    async with air.running(each_case) as session:
        assert await session.call_tool("each_case") == [stored for _, stored in cases]
    assert type(seats.root) is set


async def test_a_whole_number_is_the_same_argument_as_a_float(air):
    amounts = [150, 150.0]

    @tool
    def pay(amount: float) -> float:
        return amount

    @workflow
    async def settle(flow: Flow):
        await flow.call(pay, {"amount": amounts[0]})
        return await flow.wait("go")

    async with air.running(settle, replays=False) as session:
        await session.start_tool("settle")
        amounts.reverse()
        assert (await session.signal("go", "Paid.")).text == "Paid."
