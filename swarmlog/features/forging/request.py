"""A forge request: what the model is told of it, and reading it."""

import re
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from swarmlog.definitions.checks import problems
from swarmlog.definitions.settings import Text
from swarmlog.events.plain import to_text
from swarmlog.events.types import ComposedStep, ForgedTool
from swarmlog.features.forging.config import EmergentConfig
from swarmlog.features.forging.source import UNREADABLE, fingerprint, parse_placeholder
from swarmlog.features.forging.validation import ForgeRefused, fault_in_schema, truncated
from swarmlog.sandbox.checks import MAX_SOURCE, SUBSET
from swarmlog.sandbox.runs import Runner

MAX_STEPS = 25
MAX_CASES = 20
_MAX_CASES_CHARACTERS = 100_000

_OBJECT = {"type": "object"}
REFERENCES = (
    "A value in a step's input may be $input, $prev or $steps[N] (from 0), each with a dotted "
    "path, as in $input.city or $steps[0].rows.0.id. The last step's result is the output."
)
STEPS = {
    "type": "array",
    "description": REFERENCES,
    "items": {
        "type": "object",
        "properties": {"name": {"type": "string"}, "tool": {"type": "string"}, "input": _OBJECT},
        "required": ["name", "tool", "input"],
    },
}
_CASE = {
    "input": _OBJECT,
    "expected": {"description": "The whole output."},
    "step_results": _OBJECT
    | {"description": "By step name, a result for each step that has an effect: tests run none."},
}
FIELDS: dict[str, Any] = {
    "name": {"type": "string", "description": "Letters, digits, _ and -, starting with a letter."},
    "description": {"type": "string", "description": "What it does, and when to call it."},
    "input_schema": _OBJECT | {"description": "A JSON Schema of an object, with no $ref."},
    "output_schema": _OBJECT | {"description": "A JSON Schema, with no $ref."},
    "test_cases": {
        "type": "array",
        "description": "At least one. All must pass.",
        "items": {"type": "object", "properties": _CASE, "required": ["input", "expected"]},
    },
}


def forge_schema(config: EmergentConfig) -> dict[str, Any]:
    parts: dict[str, Any] = {"mode": {"type": "string", "enum": ["compose"]}, "steps": STEPS}
    if config.allow_sandbox_tools:
        parts["mode"]["enum"].append("sandbox")
        parts["code"] = {"type": "string", "description": "Python that defines run(input)."}
    implementation = {"type": "object", "properties": parts, "required": ["mode"]}
    fields = FIELDS | {"implementation": implementation}
    return {"type": "object", "properties": fields, "required": list(fields)}


def forge_description(config: EmergentConfig) -> str:
    sentences = [
        "Make a new tool, which you can call as soon as it has passed its test cases and a review.",
        "In mode compose, its steps call tools that you have.",
    ]
    if config.allow_sandbox_tools:
        sentences += [
            "In mode sandbox, its code defines run(input), which takes a dict and returns JSON "
            f"data within {config.sandbox_timeout_ms} ms and {config.sandbox_memory_mb} MB.",
            SUBSET
            if config.sandbox_runner == "interpreter"
            else "The code runs in Python, with no network, processes or files of the host.",
        ]
    if config.allow_sandbox_tools and not config.persist_sandbox_source:
        sentences.append("Code that you sent is shown to you redacted, so always send it in full.")
    return " ".join(sentences)


class _Shape(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        defer_build=True,
        alias_generator=to_camel,
        validate_by_name=True,
        loc_by_alias=False,
    )


class _Step(_Shape):
    name: Text | None = None
    tool: Text
    input: dict[str, Any] | str = {}


class _Implementation(_Shape):
    mode: Literal["sandbox", "compose"]
    code: str | None = None
    steps: Annotated[list[_Step], Field(max_length=MAX_STEPS)] | None = None


class _Case(_Shape):
    input: dict[str, Any]
    expected: Any = Field(
        validation_alias=AliasChoices("expected", "expected_output", "expectedOutput")
    )
    step_results: dict[str, Any] | list[Any] | None = None


class _Request(_Shape):
    name: str
    description: Annotated[Text, Field(max_length=2000)]
    input_schema: dict[str, Any] = {}
    output_schema: dict[str, Any] = {}
    implementation: _Implementation
    test_cases: Annotated[list[_Case], Field(max_length=MAX_CASES)] = []


def read(arguments: dict[str, Any], id: str, runner: Runner) -> ForgedTool:
    """Return the candidate tool, or refuse the request at the shape gate."""
    if isinstance(broken := arguments.get(UNREADABLE), dict):
        raise ForgeRefused("shape", f"The arguments are not a JSON object: {broken.get('error')}.")
    try:
        request = _Request.model_validate(arguments)
    except ValidationError as error:
        found = problems(error, "field", _Request.model_fields)
        raise ForgeRefused("shape", truncated(re.sub(r" or instance of _\w+", "", found))) from None
    cases = tuple(
        {name: value for name, value in case if value is not None or name == "expected"}
        for case in request.test_cases
    )
    if len(to_text(cases)) > _MAX_CASES_CHARACTERS:
        raise ForgeRefused("shape", f"test_cases has over {_MAX_CASES_CHARACTERS:,} characters.")
    input_schema = {"type": "object", "properties": {}} | _schema(request, "input_schema")
    if input_schema["type"] != "object":
        raise ForgeRefused("shape", 'input_schema must have the type "object".')
    return ForgedTool(
        id=id,
        name=request.name,
        description=request.description,
        input_schema=input_schema,
        output_schema=_schema(request, "output_schema"),
        test_cases=cases,
        **_implementation(request.implementation, runner),
    )


def _schema(request: _Request, field: str) -> dict[str, Any]:
    schema = {key: value for key, value in getattr(request, field).items() if key != "$schema"}
    if fault := fault_in_schema(schema):
        raise ForgeRefused("shape", f"{field} cannot be used: {fault}.")
    return schema


def _implementation(given: _Implementation, runner: Runner) -> dict[str, Any]:
    if given.mode == "sandbox":
        if not given.code or given.steps:
            raise ForgeRefused("shape", "In mode sandbox, implementation has code, and no steps.")
        code = given.code
        source = parse_placeholder(code) or fingerprint(code).model_copy(update={"code": code})
        if source.length > MAX_SOURCE:
            raise ForgeRefused("shape", f"The code is longer than {MAX_SOURCE:,} characters.")
        return {"source": source.model_copy(update={"runner": runner})}
    if not given.steps or given.code:
        raise ForgeRefused("shape", "In mode compose, implementation has steps, and no code.")
    steps = tuple(
        ComposedStep(name=each.name or str(at), tool=each.tool, input=each.input)
        for at, each in enumerate(given.steps)
    )
    if len({each.name for each in steps}) < len(steps):
        raise ForgeRefused("shape", "Two steps have the same name.")
    return {"steps": steps}
