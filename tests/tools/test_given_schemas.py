"""`tool(parameters=)`: a ready JSON Schema in place of the function's signature."""

import json
import socket
from functools import partial

import pytest
from jsonschema import Draft202012Validator

from swarmlog import Agent, ConfigurationError, Runtime, ToolContext, tool
from swarmlog.testing import ScriptedModel, call

SCHEMA = {
    "type": "object",
    "properties": {
        "order-id": {"type": "string", "pattern": "^[0-9]+$"},
        "from": {"$ref": "#/$defs/places"},
        "amount": {"type": "number", "default": 5},
    },
    "required": ["order-id"],
    "$defs": {"places": {"type": "array", "items": {"enum": ["shop", "web"]}}},
}


def echo(**arguments):
    """Give the arguments back."""
    return arguments


async def test_the_function_gets_what_fits_under_any_name(result_of):
    made = tool(echo, parameters=SCHEMA)
    assert (made.description, made.schema) == ("Give the arguments back.", SCHEMA)
    result = await result_of(made, {"order-id": "7", "from": '["web"]', "amount": None, "x y": 1})
    assert json.loads(result.content) == {"order-id": "7", "from": ["web"], "x y": 1}


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ({}, "'order-id' is a required property"),
        ({"order-id": "x"}, "does not match"),
        ({"order-id": "7", "from": ["moon"]}, "'moon' is not one of"),
        ({"order-id": "7", "amount": True}, "not of type 'number'"),
        *[
            ({"order-id": "7", name: 1}, f"Unknown argument '{name}'")
            for name in ("ctx", "url", "n")
        ],
    ],
)
async def test_what_does_not_fit_or_was_not_offered_does_not_run(result_of, arguments, fault):
    def post(ctx: ToolContext, url: str, n: int = 0, **arguments):
        pytest.fail("It ran.")

    result = await result_of(tool(partial(post, url="ours"), parameters=SCHEMA), arguments)
    assert result.invalid and fault in result.content


async def test_a_context_and_named_parameters_stand_beside_the_rest(result_of):
    @tool(parameters=SCHEMA)
    async def look(ctx: ToolContext[dict], amount=1, **arguments):
        return [ctx.deps, amount, arguments]

    result = await result_of(look, {"order-id": "7"}, deps="mine")
    assert json.loads(result.content) == ["mine", 1, {"order-id": "7"}]


@pytest.mark.parametrize(
    ("rule", "arguments", "status"),
    [
        (lambda amount: amount > 10, {"amount": 11}, "waiting"),
        (lambda amount: amount != 5, {}, "done"),
        (lambda amount=20: amount > 10, {}, "waiting"),
        (lambda **given: given != {"order-id": "7", "more": 1}, {"more": 1}, "done"),
        (lambda **given: given["order-id"] == "7", {}, "waiting"),
        (lambda call_id, **given: call_id == "forged", {"call_id": "forged"}, "done"),
    ],
)
async def test_an_approval_function_gets_the_arguments(rule, arguments, status):
    model = ScriptedModel([call("echo", **{"order-id": "7", **arguments}), "Done."])
    agent = Agent("a", model, tools=[tool(echo, parameters=SCHEMA, approval=rule)])
    async with Runtime(agent, ":memory:", "inline") as runtime:
        reply = await runtime.session("s").send("Go")
    assert reply.status == status
    assert not any("raised" in each.reason for each in reply.pending)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ('{"type": "object"}', "as a dictionary, not str"),
        ({"type": "array"}, "must have the type 'object'"),
        ({"properties": {"a": {"type": "text"}}}, r"At \$.properties.a.type"),
        ({"properties": {"a": {"pattern": "("}}}, "regex"),
        ({"properties": {"a": {"patternProperties": {r"\p{L}": {}}}}}, "bad escape"),
        ({"city": {"type": "string"}}, "under 'properties'"),
        ({"required": "a"}, r"At \$.required"),
        ({"properties": {"a": {"$ref": "#/$defs/gone"}}}, "refers to #/.defs/gone"),
        ({"$ref": "#/parts/a", "parts": {"a": {"items": {"$ref": "b.json"}}}}, "refers to b.json"),
        ({"$ref": "#"}, "without end"),
        ({"properties": {"a": {"default": object()}}}, "cannot be written as JSON"),
        ({"name": "echo", "parameters": SCHEMA}, "inside its 'parameters'"),
        ({"type": "function", "function": {"parameters": SCHEMA}}, "inside its 'function'"),
    ],
)
def test_a_bad_schema_is_refused_at_once(schema, cause):
    with pytest.raises(ConfigurationError, match=f"tool 'echo'.*{cause}"):
        tool(echo, parameters=schema)


def test_a_remote_reference_is_refused_and_not_fetched():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json"
        with pytest.raises(ConfigurationError, match=f"refers to {url}"):
            tool(echo, parameters={"$schema": url, "properties": {"a": {"$ref": url}}})
        with pytest.raises(BlockingIOError):
            listener.accept()


def with_context(amount: ToolContext, **arguments): ...


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda amount=1: 0, "no parameter for it"),
        (lambda amount, **rest: 0, "needs 'amount', which its schema does not require"),
        (lambda *given, **rest: 0, "cannot fill by name"),
        (with_context, "is a context"),
    ],
)
def test_a_function_that_cannot_take_the_arguments_is_refused(function, cause):
    with pytest.raises(ConfigurationError, match=cause):
        tool(function, name="it", parameters=SCHEMA)


def test_arguments_without_a_schema_are_refused_with_the_way_out():
    with pytest.raises(ConfigurationError, match="parameters="):
        tool(echo)


def test_the_schema_is_copied():
    schema = {"properties": {"a": {"type": "string"}}}
    made = tool(echo, parameters=schema)
    schema["properties"].clear()
    assert made.schema == {"type": "object", "properties": {"a": {"type": "string"}}}


async def test_an_integer_arrives_as_one(result_of):
    whole = {"type": ["integer", "null"]}
    properties = {"n": whole, "x": {"type": "number"}, "all": {"type": "array", "items": whole}}
    made = tool(echo, parameters={"properties": properties})
    result = await result_of(made, {"n": 2.0, "x": 2.0, "all": [3.0]})
    assert result.content == '{"n": 2, "x": 2.0, "all": [3]}'


async def test_an_approval_function_gets_the_default_that_the_tool_will_use():
    @tool(parameters=SCHEMA, approval=lambda amount: amount > 10)
    def pay(amount=100, **arguments): ...

    model = ScriptedModel([call("pay", **{"order-id": "7"}), "Done."])
    async with Runtime(Agent("a", model, tools=[pay]), ":memory:", "inline") as runtime:
        assert (await runtime.session("s").send("Go")).status == "waiting"


PET = {"type": "object", "properties": {"age": {"type": "integer"}}}
TO_PET = {"$ref": "#/components/schemas/Pet"}
PARTS = {"components": {"schemas": {"Pet": PET}}}
OLDER = {"$schema": "http://json-schema.org/draft-07/schema#"}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "string", "nullable": True}, None, 1),
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ({"allOf": [TO_PET], "nullable": True}, None, 1),
        ({"items": {"type": "integer", "nullable": True}}, [1, None], ["a"]),
        ({"type": "number", "multipleOf": 0.01}, 19.99, 19.995),
        ({"minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"maximum": 5, "exclusiveMaximum": False}, 5, 6),
        ({"items": [{"type": "string"}], "additionalItems": False}, ["a"], ["a", 1]),
        ({"pattern": r"^(?<name>\p{L}+)$"}, "Zoë", "Z0"),
        ({"const": {"items": [1]}}, {"items": [1]}, {"prefixItems": [1]}),
    ],
)
async def test_schemas_from_openapi_and_javascript_keep_their_meaning(result_of, schema, good, bad):
    made = tool(echo, parameters={"properties": {"it": schema}, **PARTS})
    assert json.loads((await result_of(made, {"it": good})).content) == {"it": good}
    assert (await result_of(made, {"it": bad})).invalid


async def test_a_reference_to_the_root_is_read_in_the_same_way(result_of):
    properties = {"price": {"multipleOf": 0.01}, "next": {"$ref": "#"}}
    made = tool(echo, parameters={**OLDER, "properties": properties})
    assert (await result_of(made, {"next": {"price": 19.99}})).outcome == "ok"


async def test_an_object_that_extends_another_is_corrected(result_of):
    dog = {"allOf": [TO_PET, {"properties": {"toys": {"type": "array"}}}]}
    made = tool(echo, parameters={"properties": {"a": dog, "b": dog}, **PARTS})
    result = await result_of(made, {"a": {"age": 2.0, "toys": None}, "b": {"toys": "[1]"}})
    assert result.content == '{"a": {"age": 2}, "b": {"toys": [1]}}'


async def test_the_arguments_may_all_stand_behind_a_reference(result_of):
    schema = {**TO_PET, "components": {"schemas": {"Pet": PET | {"required": ["age"]}}}}
    made = tool(lambda age: [age], name="pet", parameters=schema)
    assert made.spec()["parameters"]["properties"] == PET["properties"]
    assert (await result_of(made, {"age": 2.0})).content == "[2]"


async def test_providers_get_an_older_drafts_tuple_in_the_current_draft(result_of):
    pair = {"type": "array", "items": [{"type": "number"}, {"type": "string"}]}
    made = tool(echo, parameters={**OLDER, "properties": {"pair": pair}})
    Draft202012Validator.check_schema(made.spec()["parameters"])
    assert (await result_of(made, {"pair": [1, "a"]})).outcome == "ok"
    assert (await result_of(made, {"pair": [1, 2]})).invalid
