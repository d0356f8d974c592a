"""A tool that returned is `ok`, with what can be shown of its result."""

import collections
import dataclasses
import itertools
import json
import sqlite3
from typing import Any

import pandas as pd
import pydantic
import pytest
import sqlalchemy
from sqlalchemy import orm

from swarmlog import Limits, tool

Sale = collections.namedtuple("Sale", "city sold")
SALES = pd.DataFrame([Sale("Oslo", 2), Sale("Rome", 3), Sale("Oslo", 3)])


class Receipt(pydantic.BaseModel):
    id: int
    signature: bytes = b"\xff"
    key: str = pydantic.Field("hunter2", exclude=True)
    pin: pydantic.SecretStr = pydantic.SecretStr("hunter2")

    @pydantic.computed_field
    def total(self) -> int:
        raise SystemExit("no lines")


class Report(pydantic.BaseModel):
    body: Any


@dataclasses.dataclass
class Held:
    sale: Any
    clients: Any = dataclasses.field(default=None, repr=False)


class Client:
    def __init__(self):
        self.api_key = "hunter2"


class Unprintable:
    def __repr__(self):
        raise KeyboardInterrupt


class Base(orm.DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)


def cycle():
    found = {"id": 7}
    found["self"] = found
    return found


def nested():
    found = []
    for _ in range(5000):
        found = [found]
    return [7, found]


def from_sqlite(query):
    db = sqlite3.connect(":memory:")
    db.row_factory = sqlite3.Row
    return db.execute(query).fetchall()


def from_sqlalchemy():
    with sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool).connect() as db:
        rows = db.exec_driver_sql("SELECT 1 AS id").all()
    return [*rows, rows[0]._mapping, Order(id=1)]


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: SALES.groupby("city")["sold"].sum(), {"Oslo": 5, "Rome": 3}),
        (
            lambda: SALES.groupby("city").sum(),
            [{"city": "Oslo", "sold": 5}, {"city": "Rome", "sold": 3}],
        ),
        (lambda: SALES.set_index("city")["sold"], [["Oslo", 2], ["Rome", 3], ["Oslo", 3]]),
        (lambda: SALES[1:2], [{"index": 1, "city": "Rome", "sold": 3}]),
        (lambda: SALES[:1].value_counts(), {'["Oslo", 2]': 1}),
        (
            lambda: pd.DataFrame({"on": pd.to_datetime(["2026-01-02", None]), "n": [0.5, None]}),
            [{"on": "2026-01-02T00:00:00", "n": 0.5}, {"on": None, "n": None}],
        ),
        (lambda: Report(body=SALES[:1]), {"body": [{"city": "Oslo", "sold": 2}]}),
        (lambda: [Sale("Oslo", 2)], [{"city": "Oslo", "sold": 2}]),
        (lambda: from_sqlite("SELECT 1 id, x'ff' b"), [{"id": 1, "b": "[1 bytes, in hex: ff]"}]),
        (lambda: from_sqlite("SELECT 1 id, 2 id"), [[["id", 1], ["id", 2]]]),
        (lambda: SALES[:1].to_records(index=False), [{"city": "Oslo", "sold": 2}]),
        (lambda: [pd.NaT, pd.NA], [None, None]),
        (from_sqlalchemy, [{"id": 1}] * 3),
        (lambda: {1: "a", "1": "b"}, [["1", "a"], ["1", "b"]]),
    ],
)
async def test_values_keep_their_labels(make, expected, result_of):
    result = await result_of(make)
    assert (result.outcome, json.loads(result.content)) == ("ok", expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda: [7, Client(), Unprintable(), itertools.count(), 10**5000],
        lambda: Receipt(id=7),
        lambda: Report(body=[Receipt(id=7)]),
        lambda: Held(7, {"key": "hunter2", "pool": object()}),
        lambda: pydantic.RootModel[list]([7, b"\xff" * 300]),
        cycle,
        nested,
    ],
)
async def test_what_cannot_be_shown_is_marked_beside_the_rest(make, result_of):
    result = await result_of(make)
    assert result.outcome == "ok" and json.loads(result.content)
    assert "7" in result.content and "[Not shown" in result.content
    assert "hunter2" not in result.content


@pytest.mark.parametrize(
    "value", ["é" * 1000, range(10**12), [["x" * 100] * 10**5] * 10**5], ids=range(3)
)
async def test_a_result_over_the_limit_is_cut(value, result_of):
    result = await result_of(lambda: value, settings={"max_result_bytes": 1000})
    assert result.outcome == "ok" and result.content.endswith("over 1,000 bytes.]")
    assert 900 < len(result.content.encode()) <= 1000


async def test_a_sandboxed_tool_that_returned_is_ok(result_of):
    @tool(sandbox=Limits(timeout_ms=60_000, output_kb=1), rollup=lambda rows: f"{len(rows)} rows")
    def pay(count: int):
        rows = [7, object(), b"\xff"] * count
        rows.append(rows)
        return rows

    small, large = [await result_of(pay, {"count": count}) for count in (1, 1000)]
    assert (small.outcome, small.rollup) == ("ok", "4 rows")
    assert (large.outcome, large.rollup) == ("ok", None)
    assert large.content.startswith("[7, ") and "[Cut: " in large.content


async def test_a_rollup_costs_no_result(result_of):
    def broken(_):
        raise BaseExceptionGroup("", [GeneratorExit()])

    assert (await result_of(tool(cycle, rollup=broken))).outcome == "ok"
    long = tool(cycle, rollup=lambda _: "x" * 2000)
    assert "[Cut: " in (await result_of(long, settings={"max_result_bytes": 1000})).rollup
