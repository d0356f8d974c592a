"""What an actor file may hold, once its variables are filled in.

Run as a module, it prints the JSON Schema for editors, `docs/actor.schema.json`.
"""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from swarmlog.definitions.checks import check_name
from swarmlog.definitions.options import Options
from swarmlog.definitions.providers import PROVIDERS
from swarmlog.definitions.settings import Text, Texts
from swarmlog.events.errors import suggestion
from swarmlog.features.actor_files.parsing import shown_key
from swarmlog.features.graphs.builtin import GRAPHS
from swarmlog.features.graphs.options import GraphOptions
from swarmlog.tools.builtin import BUILT_IN
from swarmlog.tools.builtin.web import Allowance

TYPES = ("string", "number", "integer", "boolean", "array", "object")
_ALIASES = dict(zip(("str", "float", "int", "bool", "list", "dict"), TYPES, strict=True))

_SCALARS = ("number", "integer", "boolean")
_NOTES = ("title", "description", "default")
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum"}
"""Pydantic leaves its own names on bounds that follow a validator."""


def _tool_name(name: str) -> str:
    try:
        return check_name(name, "tool")
    except ValueError:
        raise ValueError("Use up to 64 letters, digits, '_' and '-'") from None


def _hosts(entries: tuple[str, ...]) -> tuple[str, ...]:
    for entry in entries:
        Allowance.of(entry)
    return entries


def to_schema(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return a tool's `parameters` as a JSON Schema, expanding shorthand. Raises ValueError."""
    if _is_schema(parameters):
        schema = {"type": "object", "properties": {}} | parameters
    else:
        fields = {name: _field(name, kind) for name, kind in parameters.items()}
        schema = {"type": "object", "properties": fields, "required": list(fields)}
        if all(isinstance(kind, str) for kind in parameters.values()):
            return schema
    _check(schema)
    return schema


def _is_schema(parameters: dict[str, Any]) -> bool:
    """A field of the shorthand may be named `type` or `properties` too."""
    if "type" not in parameters:
        fields = parameters.get("properties")
        return isinstance(fields, dict) and not isinstance(fields.get("type"), str)
    others = [kind for name, kind in parameters.items() if name != "type"]
    return parameters["type"] == "object" and not any(kind in TYPES for kind in others)


def _field(name: str, kind: Any) -> dict[str, Any]:
    if isinstance(kind, dict):
        return kind
    word = str(kind).lower()
    if (word := _ALIASES.get(word, word)) not in TYPES:
        raise ValueError(
            f"The parameter '{shown_key(name)}' needs a type. {suggestion(word, TYPES)}"
        )
    return {"type": word} | ({"items": {}} if word == "array" else {})


def _check(schema: dict[str, Any]) -> None:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for

    try:
        Draft202012Validator.check_schema({"$schema": schema.get("$schema", "")})
        validator_for(schema, default=Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"It is not a valid JSON Schema at {error.json_path}") from None


class _Part(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        defer_build=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_is_absent(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {k: v for k, v in given.items() if v is not None or k not in cls.model_fields}


class ToolEntry(_Part):
    name: Annotated[str, AfterValidator(_tool_name)] = Field(
        description="A built-in tool, an installed one, or else an external one."
    )
    description: str = Field("", description="What the model is told of the tool.")
    parameters: Annotated[dict[str, Any], AfterValidator(to_schema)] | None = Field(
        None, description="Each parameter's type, as in {path: string}, or a JSON Schema."
    )
    external: Literal[True, "client"] | None = Field(
        None, description="Who gives its result: true for an operator, client for the client too."
    )

    @model_validator(mode="after")
    def _built_in_is_not_external(self) -> Self:
        if self.external and self.name in BUILT_IN:
            raise ValueError(f"'{self.name}' is built in. Give an external tool another name")
        return self


def _entry(given: Any) -> Any:
    return {"name": given} if isinstance(given, str) else given


class FileOptions(_Part, Options, GraphOptions):
    """The provider's options, the graph's, and the file's own."""

    system_prompt: str = Field("", description="The instructions.")
    allowed_hosts: Annotated[Texts, AfterValidator(_hosts)] = Field(
        (), description="The private hosts and networks that http_request may reach."
    )

    __init__ = BaseModel.__init__  # `Layer.__init__` would lose the locations of errors.

    def part(self, kind: type[BaseModel]) -> dict[str, Any]:
        return self.model_dump(include=self.model_fields_set & kind.model_fields.keys())


class ActorFile(_Part):
    """An agent for swarmlog."""

    provider: Literal[*PROVIDERS] = Field(description="Who serves the model.")  # type: ignore[valid-type]
    model: Text = Field(description="The provider's own name for the model.")
    graph: Literal[*GRAPHS] | None = Field(  # type: ignore[valid-type]
        None, description="By default BasicChatGraph, or ToolAgentGraph if there are tools."
    )
    options: FileOptions = Field(default_factory=FileOptions)
    tools: list[
        Annotated[ToolEntry, BeforeValidator(_entry, json_schema_input_type=ToolEntry | str)]
    ] = Field(default_factory=list, description="For a graph that can use tools.")
    context: dict[str, Any] = Field(
        default_factory=dict, description="Facts that are added to the system prompt."
    )
    unsafe: bool | None = Field(
        None, description="True asks for consent. False skips the question, and grants nothing."
    )

    @property
    def graph_name(self) -> str:
        return self.graph or ("ToolAgentGraph" if self.tools else "BasicChatGraph")


def editor_schema() -> dict[str, Any]:
    """The JSON Schema of a file as it is written, in which a variable can stand for any value."""
    schema = ActorFile.model_json_schema()
    variable = {"type": "string", "pattern": r"\$\{"}
    for part in (schema, *schema["$defs"].values()):
        for name, field in part["properties"].items():
            notes = {key: field.pop(key) for key in _NOTES if key in field}
            notes = {key: note for key, note in notes.items() if key != "title" and note}
            kinds = [each for each in field.get("anyOf", [field]) if each != {"type": "null"}]
            kinds = [{_BOUNDS.get(key, key): each[key] for key in each} for each in kinds]
            if any(each.get("items", {}).get("type") == "string" for each in kinds):
                kinds.append({"type": "string"})
            elif any("enum" in each or each.get("type") in _SCALARS for each in kinds):
                kinds.append(variable)
            if name not in part.get("required", ()):
                kinds.append({"type": "null"})
            part["properties"][name] = notes | ({"anyOf": kinds} if len(kinds) > 1 else kinds[0])
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema


if __name__ == "__main__":
    print(json.dumps(editor_schema(), indent=2))
