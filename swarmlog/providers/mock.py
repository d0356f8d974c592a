"""`mock/…`: a model that needs no network and no key, and always answers alike."""

from collections.abc import Callable, Mapping
from typing import Any

from swarmlog.definitions.model import Completion
from swarmlog.events.plain import to_text
from swarmlog.projections.request import ModelRequest
from swarmlog.providers.scripted import estimated_usage

_ECHOED = 500
_BLANKS = {"string": "", "integer": 0, "number": 0, "boolean": False, "null": None}


class MockModel:
    """Repeats the last message, or, given an output schema, fills it with blanks."""

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> Completion:
        if request.output:
            text = to_text(_blank(request.output, request.output.get("$defs", {})))
        else:
            text = f"You said: {request.messages[-1].text[:_ECHOED]}"
        on_text(text)
        return Completion(text, usage=estimated_usage(request, text, ()))


def _blank(schema: Mapping[str, Any], definitions: Mapping[str, Any]) -> Any:
    if "$ref" in schema:
        return _blank(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return _blank(choices[-1], definitions)
    if "const" in schema or "enum" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    if schema.get("type") == "object":
        fields = schema.get("properties", {})
        return {name: _blank(fields[name], definitions) for name in schema.get("required", ())}
    return [] if schema.get("type") == "array" else _BLANKS.get(schema.get("type", "null"))
