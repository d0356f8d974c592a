"""A tool's `parameters`: a JSON Schema, or the shorthand in which every field is required."""

from typing import Any

from swarmlog.events.errors import suggestion
from swarmlog.features.actor_files.parsing import shown_key

TYPES = ("string", "number", "integer", "boolean", "array", "object")
_ALIASES = {"str": 0, "float": 1, "int": 2, "bool": 3, "list": 4, "dict": 5}


def to_schema(parameters: dict[str, Any]) -> dict[str, Any]:
    """Raises ValueError."""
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
    word = TYPES[_ALIASES[word]] if word in _ALIASES else word
    if word not in TYPES:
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
