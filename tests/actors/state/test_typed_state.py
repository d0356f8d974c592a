"""`State(type=)` gives its values back as that type, to whoever asks."""

import pickle
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from types import SimpleNamespace
from typing import Any, TypedDict
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, Field, SecretStr

from swarmlog import (
    Agent,
    ConfigurationError,
    InvalidRequest,
    Runtime,
    State,
    Swarm,
    ToolContext,
    TurnContext,
)
from swarmlog.testing import assert_replays, tool_context
from tests.puppet import ECHO, Puppet, script, use


class Cart(BaseModel, strict=True):
    total: Decimal = Field(alias="cartTotal")
    due: date
    items: set[int] = set()


class BigCart(Cart):
    boxes: int = 1


class Visit(BaseModel):
    at: datetime | None = None
    cost: int = Field(0, exclude=True)
    _cached: int = 0


class Line(TypedDict):
    price: Decimal


CART = Cart(cartTotal=Decimal("0.10"), due=date(2027, 1, 2), items={1, 2})
balance = State("balance", Decimal("0.10"), type=Decimal)
cart = State("cart", scope="client", type=Cart)
day = State("day", date(2027, 1, 1), "shared", type=date)


async def add(ctx: ToolContext) -> str:
    await ctx.state(cart).set(CART)
    return repr(await ctx.state("balance").update(lambda old: old + Decimal("0.20")))


async def instructions(ctx: TurnContext) -> str:
    return repr(await ctx.state(balance).get())


def shop(*states, **more):
    clerk = Agent("clerk", Puppet(), instructions=instructions, tools=[add])
    return Swarm("shop", [clerk], states=states or [balance, cart, day], **more)


@pytest.mark.parametrize("kind", ["inline", "ray"])
async def test_tools_hooks_and_handles_get_the_type_also_after_a_restart(kind, store, tmp_path):
    async with Runtime(shop(), store, kind, session_actors=1) as runtime:
        session = runtime.session("s")
        assert await session.state(cart).get() is None
        reply = await session.send(script(use("add"), ECHO))
        assert reply.text.count("Decimal('0.30')") == 2
        assert await runtime.state("day").set("2027-03-04") == date(2027, 3, 4)
        if kind == "ray":
            assert await pickle.loads(pickle.dumps(session)).state("cart").get() == CART
        await session.export(tmp_path / "recording")
    assert_replays(shop(), tmp_path / "recording")
    async with Runtime(shop(), store, "inline") as runtime:
        session = runtime.session("s")
        assert repr(await session.state("balance").get()) == "Decimal('0.30')"
        assert await session.state("cart").get() == CART
        assert await runtime.state(day).get() == date(2027, 3, 4)
        [changed] = [each for each in await session.events() if each.type == "state-changed"]
        assert changed.value == "0.30"


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Decimal, Decimal("12345678901234567890.000000000001")),
        (dict[int, tuple[date, Decimal]], {1: (date(2027, 1, 1), Decimal(2))}),
        (list[Line], [{"price": Decimal("1.50")}]),
        (float, float("inf")),
        (list[float], [float("nan")]),
        (str, "half \ud83d"),
        (Cart | None, CART),
        (float | Decimal, Decimal("1.5")),
        (list[int | Decimal], [3, Decimal(3), Decimal("79.90")]),
        (list[date | datetime], [date(2027, 1, 1), datetime(2027, 1, 1)]),
    ],
)
async def test_a_value_comes_back_as_it_was(kind, value):
    state = tool_context(states=[State("it", type=kind)]).state("it")
    await state.set(value)
    assert repr(await state.get()) == repr(value)


@pytest.mark.parametrize(
    ("kind", "value", "cause"),
    [
        (Decimal, "much", "does not fit its type"),
        (Cart, CART.model_copy(update={"due": "soon"}), "Field 'due'"),
        (Cart, BigCart(**CART.model_dump(by_alias=True)), "would not come back"),
        (Visit, Visit(cost=1), "would not come back"),
        (SecretStr, SecretStr("key"), "would not come back"),
        (dict[str, Any], {"on": date(2027, 1, 1)}, "would not come back"),
        (bytes, b"\xff", "cannot be stored"),
    ],
)
async def test_a_value_that_would_not_is_refused(kind, value, cause):
    state = tool_context(states=[State("it", type=kind)]).state("it")
    with pytest.raises(InvalidRequest, match=cause):
        await state.set(value)
    with pytest.raises(InvalidRequest, match=cause):
        await state.update(lambda _: value)
    assert await state.get() is None


@pytest.mark.parametrize(
    ("default", "kind"), [("much", Decimal), (None, SimpleNamespace), (0, 3), (0, "nothing")]
)
def test_a_bad_type_or_default_is_refused(default, kind):
    with pytest.raises(ConfigurationError, match="state 'it'"):
        State("it", default, type=kind)


async def test_a_stored_value_of_another_type_needs_a_migration(store):
    async def read(state):
        async with Runtime(shop(state), store, "inline") as runtime:
            return await runtime.session("s").state("it").get()

    async with Runtime(shop(State("it")), store, "inline") as runtime:
        await runtime.session("s").state("it").set({"cents": 150})
    with pytest.raises(ConfigurationError, match="give it migrate="):
        await read(State("it", type=Decimal))
    with pytest.raises(InvalidRequest, match="migrated value"):
        await read(State("it", type=Decimal, version=2, migrate=lambda old, _: old))
    euros = State("it", type=Decimal, version=2, migrate=lambda old, _: Decimal(old["cents"]) / 100)
    assert await read(euros) == Decimal("1.5")


async def test_an_adapter_may_give_the_type(store):
    adapter = SimpleNamespace(get=lambda client: CART)
    async with Runtime(shop(cart, hooks={"state_adapter": adapter}), store, "inline") as runtime:
        assert await runtime.session("s").state(cart).get() == CART


def test_a_set_is_stored_alike_in_every_process():
    assert State("it", set("fedcba"), type=set[str]).default == list("abcdef")


@pytest.mark.parametrize("fold", [0, 1])
async def test_a_time_in_the_repeated_hour_and_a_private_attribute_are_no_obstacle(fold):
    visit = Visit(at=datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=fold))
    visit._cached = 1
    state = tool_context(states=[State("it", type=list[Visit])]).state("it")
    [stored] = await state.set([visit])
    assert stored.at.timestamp() == visit.at.timestamp()


async def test_a_model_that_keeps_enums_values_may_have_a_member_as_a_default():
    class Status(Enum):
        NEW = "new"

    class Ticket(BaseModel, use_enum_values=True):
        status: Status = Status.NEW

    state = tool_context(states=[State("it", Ticket(), type=Ticket)]).state("it")
    assert (await state.get()).status == "new"
