"""Asking for an answer that fits a schema: by the provider's own means, or in the prompt."""

from collections.abc import Mapping
from typing import Any

from swarmlog.definitions.schemas import record
from swarmlog.events.plain import to_text
from swarmlog.projections.request import ModelRequest
from swarmlog.providers.wire import Json

# The tightest of the providers' limits.
_MAX_DEPTH, _MAX_UNIONS, _MAX_SIZE = 10, 16, 1000
_SCALARS = ("string", "integer", "number", "boolean", "null")
_STRUCTURAL = frozenset({"allOf", "not", "if", "prefixItems", "patternProperties", "$dynamicRef"})
_UNSAID = frozenset({"title", "$defs", "$schema", "discriminator"})


def system_with_schema(request: ModelRequest) -> str:
    if not request.output:
        return request.system
    demand = "Your final answer must be JSON alone, and fit this JSON Schema:"
    return f"{request.system}\n\n{demand}\n{to_text(request.output)}".lstrip()


def strict_schema(schema: Mapping[str, Any] | None) -> Json | None:
    """The schema in the subset that providers enforce, or None if its shape has no such form.

    Bounds, patterns and defaults move into descriptions: the answer is checked here anyway.
    """
    if not schema:
        return None
    try:
        strict = _Narrowing(schema.get("$defs", {})).node(schema, 0)
    except _Inexpressible:
        return None
    return strict if strict.get("type") == "object" else None


class _Inexpressible(Exception):
    pass


class _Narrowing:
    def __init__(self, definitions: Mapping[str, Any]) -> None:
        self._definitions = {f"#/$defs/{name}": each for name, each in definitions.items()}
        self._size = self._unions = 0

    def node(self, schema: Any, depth: int) -> Json:
        """References are written out, so a recursive schema ends at the limit of depth."""
        if not isinstance(schema, Mapping) or _STRUCTURAL & schema.keys():
            raise _Inexpressible
        rest = {name: value for name, value in schema.items() if name not in _UNSAID}
        self._size += 1 + len(rest.get("enum", ()))
        if depth > _MAX_DEPTH or self._size > _MAX_SIZE:
            raise _Inexpressible
        if reference := rest.pop("$ref", None):
            if not isinstance(target := self._definitions.get(reference), Mapping):
                raise _Inexpressible
            return self.node({**target, **rest}, depth + ("$ref" in target))
        strict = self._shape(rest, depth + 1)
        notes = [rest.pop("description", ""), to_text(rest) if rest else ""]
        if description := " ".join(notes).strip():
            strict["description"] = description
        return strict

    def _shape(self, rest: Json, depth: int) -> Json:
        """Takes out of `rest` what it has expressed."""
        kind = rest.pop("type", None)
        if choices := rest.pop("anyOf", None) or rest.pop("oneOf", None):
            self._unions += 1
            if kind or self._unions > _MAX_UNIONS:
                raise _Inexpressible
            return {"anyOf": [self.node(choice, depth) for choice in choices]}
        if kind in _SCALARS:
            values = [rest.pop("const")] if "const" in rest else rest.pop("enum", None)
            return {"type": kind, "enum": values} if values else {"type": kind}
        if kind == "array":
            return {"type": kind, "items": self.node(rest.pop("items", None), depth)}
        if kind != "object" or "properties" not in rest or rest.pop("additionalProperties", False):
            raise _Inexpressible
        rest.pop("required", None)
        fields = {name: self.node(each, depth) for name, each in rest.pop("properties").items()}
        return record(**fields)
