"""Arguments whose meaning is plain are taken, and no part of a docstring is lost."""

import datetime
import enum
import json
import uuid
from typing import Annotated, Any, Literal

import pydantic
import pytest

from swarmlog import Agent, Runtime, ToolContext, tool
from swarmlog.testing import ScriptedModel, call


class Size(enum.Enum):
    SMALL = "s"


class Booking(pydantic.BaseModel, strict=True):
    size: Size
    on: datetime.date
    id: uuid.UUID
    seats: tuple[int, ...] = (1,)


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    lives: int | None = 1


SENT = {"size": "s", "on": "2026-01-02", "id": str(uuid.UUID(int=1))}
BOOKING = Booking.model_validate_json(json.dumps(SENT))


@pytest.mark.parametrize(
    ("hint", "sent", "received"),
    [
        (list[str], '["a"]', ["a"]),
        (list[str] | None, " []", []),
        (dict[str, list[int]], '{"a": "[1]"}', {"a": [1]}),
        (tuple[str, list[int]], ["[1]", "[1]"], ("[1]", [1])),
        (str | list[str], '["a"]', '["a"]'),
        (Any, "[1]", "[1]"),
        (int, None, "default"),
        (Size, None, "default"),
        (int | None, None, None),
        (Any, None, None),
        (list[int | bool], [True], [True]),
        (dict[str, Any], {"a": True}, {"a": True}),
        (list[Cat | Dog], [{"kind": "cat", "lives": None}], [Cat(kind="cat")]),
        (Cat | Dog, '{"kind": "dog", "lives": null}', Dog(kind="dog", lives=None)),
        (Booking, SENT, BOOKING),
        (list[Booking], json.dumps([SENT | {"seats": None}]), [BOOKING]),
    ],
)
async def test_what_is_plainly_meant_is_taken(hint, sent, received, result_of):
    def take(value: hint = "default"):
        return repr(value)

    assert (await result_of(take, {"value": sent})).content == repr(received)


@pytest.mark.parametrize(
    ("hint", "sent"),
    [
        (list[str], "a, b"),
        (list[str], "['a']"),
        (list[str], "[NaN]"),
        (list[str], '{"a": 1}'),
        (list[int], [1, None]),
        (list[int], [True]),
        (float | None, True),
        (dict[str, int], '{"a": false}'),
        (Cat | Dog, {"kind": "cat", "lives": True}),
        (list[int] | None, "null"),
        (dict[str, int], '{"a": 1, "a": 2}'),
        (dict[str, int], {"a": None}),
        (list, "[" * 5000 + "]" * 5000),
        (int, None),
        (float, True),
        (Booking, SENT | {"seats": ["1"]}),
    ],
    ids=range(16),
)
async def test_what_is_not_plain_is_refused(hint, sent, result_of):
    def take(value: hint): ...

    result = await result_of(take, {"value": sent})
    assert result.outcome == "error" and "did not run" in result.content


@pytest.mark.parametrize(
    "entries",
    [
        "Args:\n    - item: What to order.\n    - count (int, in dozens): Dozens,\n     at most",
        "Args:\n- item: What to order.\n- count: How many, in dozens,\n  at most.",
        "Arguments:\n  * `item` - What to order.\n  count: How many,\nin dozens, at most.",
        "Parameters\n----------\nitem : str\n    What to order.\ncount : in dozens\n    at most",
        ":param item: What to order.\n:param count: at most\n:type count: in dozens",
        "Args:\n    item: What to order.\n    ctx: Hidden.\n    old: in dozens\n    count: at most",
    ],
)
def test_no_part_of_a_docstring_is_lost(entries):
    def order(ctx: ToolContext, item: str, count: Annotated[int, "Beside."]): ...

    rest = "Returns:\n    item: The price, in cents.\n\nRaises:\n    KeyError: If it is sold out."
    order.__doc__ = f"Order it.\n\n{entries}\n\n{rest}"
    spec = tool(order).spec()
    assert spec["parameters"]["properties"]["item"]["description"] == "What to order."
    assert spec["description"].startswith("Order it.") and spec["description"].endswith(rest)
    assert all(each in json.dumps(spec) for each in ("in dozens", "at most", "Beside."))
    assert "Hidden" not in json.dumps(spec)


async def test_a_tool_with_a_json_schema_gets_the_corrected_arguments(tmp_path):
    fields = {"skus": {"type": "array"}, "days": {"type": "integer"}, "note": {"type": "string"}}
    ask = {"name": "ask", "parameters": {"type": "object", "properties": fields}}
    actor = {"provider": "mock", "model": "echo", "tools": [ask]}
    (path := tmp_path / "a.json").write_text(json.dumps(actor))
    model = ScriptedModel([call("ask", skus='["a"]', days=None, note="[1]")])
    async with Runtime(Agent.from_file(path), ":memory:", "inline", model=model) as runtime:
        (pending,) = (await runtime.session("s").send("Go.")).pending
    assert pending.arguments == {"skus": ["a"], "note": "[1]"}


async def test_a_wrong_type_is_refused_in_the_words_that_recordings_hold(result_of):
    def take(value: list[int]):
        return "Taken."

    assert (await result_of(take, {"value": 5})).content.endswith("should be a valid list.")
