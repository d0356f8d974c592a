"""The tools that a client's front end brings with a message, and runs itself."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from swarmlog.definitions.swarm import BACK, Swarm
from swarmlog.definitions.tool import NO_ARGUMENTS, WITHDRAW, AnyTool
from swarmlog.events.errors import InvalidRequest, quoted

_CHEAP = ("type", "enum", "const", "required", "minimum", "maximum", "minLength", "maxLength")


class ClientTool(AnyTool):
    external = "client"

    def __init__(self, name: str, description: str, parameters: dict[str, Any]) -> None:
        super().__init__(name, description, _cheap_part(parameters))
        self._parameters = parameters

    def spec(self) -> dict[str, Any]:
        return super().spec() | {"parameters": self._parameters}


def _cheap_part(schema: Any) -> Any:
    """A client's patterns, references and alternatives could take any time to check."""
    if not isinstance(schema, dict):
        return {}
    part = {name: schema[name] for name in _CHEAP if name in schema}
    if "properties" in schema:
        part["properties"] = {name: _cheap_part(e) for name, e in schema["properties"].items()}
    if "items" in schema and "prefixItems" not in schema:
        part["items"] = _cheap_part(schema["items"])
    return part


def checked_specs(swarm: Swarm, tools: Sequence[tuple[str, str, Any]]) -> list[dict[str, Any]]:
    """From each tool's name, description and schema to the arguments of its `ClientTool`."""
    if len(tools) > (most := swarm.in_force.settings.max_client_tools):
        raise InvalidRequest(f"A run can bring at most {most:,} tools (max_client_tools).")
    taken = {BACK.name, WITHDRAW.name}.union(*swarm.handoffs.values())
    for agent in swarm.agents.values():
        taken.update(*(each.names for each in agent.tools.values()))
    specs = []
    for name, description, schema in tools:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise InvalidRequest(
                f"{quoted(name)} cannot name a tool. Use up to 64 letters, digits, '_' and '-'."
            )
        if name in taken:
            raise InvalidRequest(f"There is a tool '{name}' already. Give yours another name.")
        taken.add(name)
        parameters = _checked_schema(name, {} if schema is None else schema)
        specs.append({"name": name, "description": description, "parameters": parameters})
    return specs


def tool_texts(specs: Sequence[dict[str, Any]]) -> list[str]:
    """For each tool, all the words that a model gets, with none of JSON's escapes to hide them."""
    parts = ([e["name"], e["description"], *_words(e["parameters"])] for e in specs)
    return ["\n".join(each) for each in parts]


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [*value.items()]
    if isinstance(value, list | tuple):
        yield from (word for each in value for word in _words(each))
    else:
        yield str(value)


def _checked_schema(tool: str, schema: Any) -> dict[str, Any]:
    from jsonschema import Draft202012Validator, SchemaError

    subject = f"The parameters of tool '{tool}' must be the JSON Schema of an object"
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise InvalidRequest(f"{subject}.")
    try:  # Only this part is used here. The provider is the judge of the rest.
        Draft202012Validator.check_schema(_cheap_part(schema))
    except SchemaError as error:
        raise InvalidRequest(f"{subject}. It is wrong at {error.json_path[:200]}.") from None
    except AttributeError:
        raise InvalidRequest(f"{subject}. Its `properties` must be an object.") from None
    return NO_ARGUMENTS | schema
