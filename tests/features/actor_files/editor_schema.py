"""Prints the JSON Schema for editors, `docs/actor.schema.json`."""

import json
from typing import Any

from swarmlog.features.actor_files.schema import ActorFile

_SCALARS = ("number", "integer", "boolean")
_NOTES = ("title", "description", "default")
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum"}
"""Pydantic leaves its own names on bounds that follow a validator."""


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
