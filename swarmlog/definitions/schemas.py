"""Validating values against JSON Schemas. `jsonschema` is slow to import, so that is deferred."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from swarmlog.events.plain import parse_json, to_plain, with_sorted_sets

Output = TypeVar("Output", bound=BaseModel)


class StableSchema(GenerateJsonSchema):
    """Approvals and a workflow's steps hold only for their schema, so it must survive a restart."""

    def encode_default(self, dft: Any) -> Any:
        return super().encode_default(with_sorted_sets(dft))


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    schema: dict[str, Any] = to_plain(model.model_json_schema(schema_generator=StableSchema))
    return schema


def misfit(value: Any, schema: Mapping[str, Any]) -> str | None:
    """Return a sentence that says where the value violates the schema, or None if it is valid."""
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    kind = validator_for(schema, default=Draft202012Validator)
    # The registry is empty, so that no $ref is ever fetched.
    validator = kind(schema, format_checker=kind.FORMAT_CHECKER, registry=Registry())
    try:
        error = best_match(validator.iter_errors(value))
    except Unresolvable as unresolvable:
        return f"The schema refers to {unresolvable.ref}, which is not in it."
    return f"At {error.json_path}: {error.message}." if error else None


def record(**fields: Any) -> dict[str, Any]:
    """The schema of an object that has exactly these fields."""
    closed = {"required": list(fields), "additionalProperties": False}
    return {"type": "object", "properties": fields, **closed}


def instance_of(output: type[Output], text: str) -> Output:
    """Parse an answer as an instance of the caller's `output` class.

    The model sees only the schema, so even a strict class takes all JSON that fits it.
    """
    try:
        return output.model_validate_json(text)
    except ValidationError as error:
        value = parse_json(text, len(text))
        if error.errors()[0]["type"] == "json_invalid":  # Such as a real line break in a string.
            text = json.dumps(value)
        elif misfit(value, output.model_json_schema()):
            raise
    fits = not misfit(value, output.model_json_schema())
    return output.model_validate_json(text, strict=False if fits else None)
