"""JSON Schemas. The library that applies them is slow to import, so it is imported late."""

from collections.abc import Mapping
from typing import Any


def misfit(value: Any, schema: Mapping[str, Any]) -> str | None:
    """A sentence that says where the value departs from the schema, if it does."""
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
