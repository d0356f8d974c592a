"""From a function as users write it to what the model is told, and back."""

import dataclasses
import datetime
import enum
import functools
import sqlite3
from typing import Annotated, Literal, NotRequired, TypedDict

import jsonschema
import pydantic
import pytest
from pydantic import Field

from swarmlog import Agent, Runtime, ToolContext, TurnContext, tool
from swarmlog.testing import ScriptedModel, call


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


class Address(pydantic.BaseModel):
    city: str


@dataclasses.dataclass
class Point:
    x: int


class Line(TypedDict):
    item: str
    count: NotRequired[int]


class Order(TypedDict, total=False):
    lines: list[Line]


def properties(function):
    return tool(function).spec()["parameters"]["properties"]


async def result_of(given, /, **arguments):
    """What comes of it when a model calls the tool."""
    (name,) = Agent("a", "mock/echo", tools=[given]).tools
    agent = Agent("a", ScriptedModel([call(name, **arguments), "done"]), tools=[given])
    async with Runtime(agent, ":memory:", "inline") as runtime:
        await runtime.session("s").send("go")
        events = await runtime.session("s").events()
    return next(event.content for event in events if event.type == "tool-result")


def test_a_signature_becomes_a_schema():
    @tool
    def search(query: str, anything, *, limit: int = 5):
        """Find things."""
        return query, limit

    assert search("q", None) == ("q", 5)
    assert search.spec() == {
        "name": "search",
        "description": "Find things.",
        "parameters": {
            "type": "object",
            "properties": {
                "query": {"type": "string"},
                "anything": {},
                "limit": {"type": "integer", "default": 5},
            },
            "required": ["query", "anything"],
            "additionalProperties": False,
        },
    }


@pytest.mark.parametrize(
    ("hint", "sent", "received", "wrong"),
    [
        (int | None, None, None, "x"),
        (Literal["a", "b"], "a", "a", "c"),
        (Size, "l", Size.LARGE, "LARGE"),
        (Annotated[int, Field(gt=0)], 1, 1, 0),
        (datetime.date, "2026-01-02", datetime.date(2026, 1, 2), []),
        (tuple[int, str], [1, "a"], (1, "a"), [1]),
        (list[Address], [{"city": "Oslo"}], [Address(city="Oslo")], [{}]),
        (Point, {"x": 1}, Point(1), {"x": "far"}),
        (Line, {"item": "tea"}, {"item": "tea"}, {"count": 1}),
        (dict[str, Order] | None, {"a": {}}, {"a": {}}, {"a": {"lines": [{}]}}),
    ],
)
async def test_the_schema_and_the_call_agree_on_a_type(hint, sent, received, wrong):
    def take(value: hint):
        return repr(value)

    schema = jsonschema.Draft202012Validator(tool(take).spec()["parameters"])
    assert schema.is_valid({"value": sent})
    assert not schema.is_valid({"value": wrong})
    assert await result_of(take, value=sent) == repr(received)
    assert "Argument 'value" in await result_of(take, value=wrong)


async def test_what_stands_beside_a_type_counts_before_the_docstring():
    def rate(
        a: Annotated[int, "Beside."],
        b: Annotated[int, Field(description="Beside.", le=5)],
        c: Annotated[int, Field(default=3)],
        d: int = Field(4, description="Beside.", ge=1),
        e: list[int] = Field(default_factory=list),  # noqa: B008
    ):
        """Rate it.

        Args:
            a: Below.
            b: Below.
            c: Below.
            d: Below.
        """
        return [a, b, c, d, e]

    assert properties(rate) == {
        "a": {"type": "integer", "description": "Beside."},
        "b": {"type": "integer", "description": "Beside.", "maximum": 5},
        "c": {"type": "integer", "description": "Below.", "default": 3},
        "d": {"type": "integer", "description": "Beside.", "default": 4, "minimum": 1},
        "e": {"type": "array", "items": {"type": "integer"}},
    }
    assert await result_of(rate, a=1, b=2) == "[1, 2, 3, 4, []]"


@pytest.mark.filterwarnings("error")
async def test_a_default_is_the_object_itself():
    basket, unset = [], object()

    def add(item: str, into: list = basket, note=unset):
        into.append(item)
        return note is unset

    assert await result_of(add, item="tea") == "true"
    assert basket == ["tea"]


async def test_a_parameter_may_have_any_name():
    def odd(json: int, model_config: int, _hidden: int, field0: int, self: int, größe: int):
        return [json, model_config, _hidden, field0, self, größe]

    arguments = {name: number for number, name in enumerate(properties(odd))}
    assert list(arguments) == ["json", "model_config", "_hidden", "field0", "self", "größe"]
    assert await result_of(odd, **arguments) == "[0, 1, 2, 3, 4, 5]"


@pytest.mark.parametrize(
    "hint", [ToolContext, TurnContext, ToolContext | None, Annotated[ToolContext | None, "x"]]
)
async def test_a_context_never_comes_from_the_model(hint):
    def who(context: hint):
        return context.client

    assert properties(who) == {}
    assert await result_of(who) == "s"
    assert "Unknown argument 'context'" in await result_of(who, context={"client": "admin"})


class Shop:
    def __init__(self, city):
        self.city = city

    def stock(self, item: str):
        """Count it."""
        return f"{item} in {self.city}"

    @tool(name="stock", idempotent=True)
    async def decorated(self, item: str):
        """Count it."""
        return f"{item} in {self.city}"

    def __call__(self, item: str):
        """Count it."""
        return f"{item} in {self.city}"


def stock(city: sqlite3.Connection, item: str):
    """Count it."""
    return f"{item} in {city}"


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


CALLABLES = {
    "method": lambda: Shop("Oslo").stock,
    "decorated method": lambda: Shop("Oslo").decorated,
    "object": lambda: tool(Shop("Oslo"), name="stock"),
    "partial": lambda: functools.partial(stock, "Oslo"),
    "partial by name": lambda: functools.partial(stock, city="Oslo"),
    "wrapped": lambda: logged(Shop("Oslo").stock),
    "cached": lambda: functools.cache(Shop("Oslo").stock),
}


@pytest.mark.parametrize("kind", CALLABLES)
async def test_any_kind_of_callable_makes_the_same_tool(kind):
    given = CALLABLES[kind]()
    spec = Agent("a", "mock/echo", tools=[given]).tools["stock"].spec()
    assert spec["description"] == "Count it."
    assert spec["parameters"]["properties"] == {"item": {"type": "string"}}
    assert await result_of(given, item="tea") == "tea in Oslo"


GOOGLE = """Pay back.

    Only once.

    Args:
        order (str): Which one.
        amount: How much.

    Returns:
        A receipt.
    """
NUMPY = """
    Pay back.

    Only once.

    Parameters
    ----------
    order : str
        Which one.

    amount : float
        How much.

    Returns
    -------
    str
        A receipt.
    """
SPHINX = """Pay back.

    Only once.

    :param str order: Which one.
    :param amount: How much.
    :type amount: float
    :returns: A receipt.
    """
ARGS = """Args:
        order: Which one.
        amount: How much.
    """


@pytest.mark.parametrize(
    ("docstring", "description"),
    [
        (GOOGLE, "Pay back.\n\nOnly once.\n\nReturns:\n    A receipt."),
        (NUMPY, "Pay back.\n\nOnly once.\n\nReturns\n-------\nstr\n    A receipt."),
        (SPHINX, "Pay back.\n\nOnly once.\n\n:returns: A receipt."),
        (
            GOOGLE + "\n    Ask first.",
            "Pay back.\n\nOnly once.\n\nReturns:\n    A receipt.\n\nAsk first.",
        ),
        (
            NUMPY + "\n    Notes\n    -----\n    Ask.",
            "Pay back.\n\nOnly once.\n\nReturns\n-------\nstr\n    A receipt."
            "\n\nNotes\n-----\nAsk.",
        ),
        (ARGS, ""),
    ],
    ids=["google", "numpy", "sphinx", "prose after", "notes", "only args"],
)
def test_docstrings_describe_the_tool_and_its_parameters(docstring, description):
    def refund(order: str, amount: float): ...

    refund.__doc__ = docstring
    assert tool(refund).description == description
    described = [each["description"] for each in properties(refund).values()]
    assert described == ["Which one.", "How much."]
    assert tool(refund, description="Mine.").spec()["description"] == "Mine."
