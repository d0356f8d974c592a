"""The tools and the agent that the contract and crash tests share."""

import dataclasses
import datetime
import decimal
import os
import sys
from pathlib import Path
from typing import Any

import pydantic

from swarmlog import Agent, OutcomeUnknown, ToolContext, tool
from tests.puppet import Puppet, lines, note, pass_gate, pass_gate_blocking


@tool(read_only=True)
async def look(ctx: ToolContext, ledger: str = "", gate: str = "") -> str:
    if ledger:
        note(ledger, ctx.call_id)
    if gate:
        await pass_gate(gate)
    return "seen"


async def _pay(ctx: ToolContext, ledger: str, before: str = "", after: str = "") -> str:
    if before:
        await pass_gate(before)
    note(ledger, ctx.call_id)
    if after:
        await pass_gate(after)
    return "paid"


def _find_payment(ledger, call_id):
    return "paid, as the ledger shows" if call_id in lines(ledger) else None


def _pay_blocking(ctx: ToolContext, ledger: str, before: str = "") -> str:
    if before:
        pass_gate_blocking(before)
    note(ledger, ctx.call_id)
    return "paid"


pay = tool(_pay, name="pay")
pay_idempotent = tool(_pay, name="pay_idempotent", idempotent=True)
pay_approved = tool(_pay, name="pay_approved", approval=True)
pay_reconciled = tool(_pay, name="pay_reconciled", reconcile=_find_payment)
pay_hurried = tool(_pay, name="pay_hurried", reconcile=_find_payment, timeout=0.3)
pay_blocking = tool(_pay_blocking, name="pay_blocking")
pay_stuck = tool(_pay_blocking, name="pay_stuck", timeout=0.3, reconcile=_find_payment)


@tool(approval=lambda amount: 100 / amount < 1)
def refund(ledger: str, amount: float) -> str:
    note(ledger, amount)
    return f"refunded {amount:g}"


@tool(external="client")
def ask_browser(question: str) -> str: ...


@tool
def nothing() -> str:
    return "ran"


@tool
async def echo(value: Any) -> Any:
    return value


@tool
def repeat(text: str, times: int) -> str:
    return text * times


@tool
def who(ctx: ToolContext) -> dict:
    token = ctx.deps and ctx.deps["token"]
    return {
        "session": ctx.session,
        "client": ctx.client,
        "token": token and len(token),
        "resources": ctx.resources,
        "home": os.environ["HOME"],
    }


@dataclasses.dataclass
class Point:
    x: int


class Price(pydantic.BaseModel):
    amount: decimal.Decimal


@tool
def odd(kind: str) -> Any:
    import numpy

    return {
        "datetime": lambda: datetime.datetime(2026, 1, 2, 3, 4),
        "decimal": lambda: {"sum": decimal.Decimal("0.10")},
        "dataclass": lambda: Point(1),
        "model": lambda: Price(amount="2.50"),
        "array": lambda: {"rows": numpy.array([[1, 2]]), "mean": numpy.float32(0.5)},
        "nan": lambda: [float("nan")],
        "keys": lambda: {1: None, datetime.date(2026, 1, 2): (True,)},
        "file": lambda: Path(__file__).open(),
        "object": object,
        "raise": lambda: 1 / 0,
        "exit": sys.exit,
        "stop": lambda: next(iter(())),
    }[kind]()


@tool
def pay_unsure() -> None:
    raise OutcomeUnknown("the bank did not answer")


@tool(rollup=lambda rows: f"{len(rows)} rows." if rows else None)
def rows(count: int) -> list:
    return [0] * count


@tool
def receipt(ctx: ToolContext, size: int = 2) -> str:
    ctx.attach("receipt.pdf", b"%" * size)
    return "made"


@tool
async def exit_async() -> None:
    sys.exit(3)


@tool
def die(ledger: str) -> None:
    note(ledger, "died")
    os._exit(1)


die_again = tool(die.function, name="die_again", idempotent=True)

TOOLS = [
    *(look, pay, pay_approved, pay_reconciled, pay_hurried, pay_blocking, pay_stuck, refund),
    *(ask_browser, nothing, echo, repeat, who, odd, exit_async, die, die_again, pay_idempotent),
    *(pay_unsure, rows, receipt),
]


async def pool():
    yield "the pool"


def clerk(requests=None, **more):
    return Agent("clerk", Puppet(requests), **{"tools": TOOLS, "lifespan": pool, **more})
