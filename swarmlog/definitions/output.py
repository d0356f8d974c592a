"""An answer as an instance of the class that a caller gave as `output`."""

import json
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from swarmlog.definitions.schemas import misfit
from swarmlog.events.plain import parse_json

Output = TypeVar("Output", bound=BaseModel)


def instance_of(output: type[Output], text: str) -> Output:
    """The model is shown only the schema, so a strict class takes all JSON that fits that."""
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
