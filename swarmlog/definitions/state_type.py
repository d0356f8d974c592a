"""Converting a typed state's values to the plain data that is stored, and back."""

import dataclasses
import json
import math
from collections import deque
from contextlib import suppress
from datetime import datetime
from enum import Enum
from functools import cached_property
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError

from swarmlog.definitions.checks import problems
from swarmlog.definitions.schemas import for_pydantic
from swarmlog.events.errors import ConfigurationError, InvalidRequest
from swarmlog.events.plain import to_plain, with_sorted_sets


class StateType:
    def __init__(self, state: str, hint: Any) -> None:
        self._state, self._hint = state, hint

    def __reduce__(self) -> tuple[Any, ...]:
        return StateType, (self._state, self._hint)

    def plain(self, value: object, subject: str) -> Any:
        """The value as it is stored. It is read back first, so that no write locks the state."""
        adapter = self._adapter
        try:
            value = self._validated(value)
            ordered = with_sorted_sets(value)
            dumped = adapter.dump_python(ordered, mode="json", round_trip=True, warnings=False)
            back = self._read(plain := to_plain(dumped))
        except ValidationError as error:
            faults = problems(error, "field", ())
            raise InvalidRequest(f"{subject} does not fit its type. {faults}") from None
        except (PydanticSerializationError, TypeError, ValueError, RecursionError) as error:
            raise InvalidRequest(f"{subject} cannot be stored: {error}.") from None
        if not _is_same(back, value):
            raise InvalidRequest(
                f"{subject} would not come back from JSON as it is. Give each part of it an exact "
                "type, and keep secrets, subclasses and excluded fields out of it."
            )
        return plain

    def typed(self, plain: Any) -> Any:
        try:
            return self._read(plain)
        except ValidationError as error:
            raise ConfigurationError(
                f"The stored value of state '{self._state}' does not fit its type. "
                f"{problems(error, 'field', ())} Raise the state's version, and give it migrate=."
            ) from None

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(for_pydantic(self._hint))

    def _read(self, plain: Any) -> Any:
        """Only in JSON does a union take the text "1.5" for a `Decimal`, and not for a float."""
        with suppress(TypeError, ValueError):  # Half of a surrogate pair is no JSON to pydantic.
            text = json.dumps(plain)
            return self._adapter.validate_json(text, strict=False, by_alias=True, by_name=True)
        return self._validated(plain)

    def _validated(self, value: object) -> Any:
        """Stored data has a date as text, which even a strict type must take."""
        return self._adapter.validate_python(value, strict=False, by_alias=True, by_name=True)


def _is_same(one: Any, other: Any) -> bool:
    """As `==`, but for private attributes, NaN, and the hour that a change of clocks repeats."""
    if one == other:
        return True
    match one, other:
        case float(), float():
            return math.isnan(one) and math.isnan(other)
        case datetime(), datetime():
            return one.isoformat() == other.isoformat()
        case dict(), dict():
            return one.keys() == other.keys() and all(_is_same(one[k], other[k]) for k in one)
        case _ if type(one) is not type(other):
            return False
        case ((list() | tuple() | deque()), _):
            return len(one) == len(other) and all(map(_is_same, one, other))
    return _fields(one) is not None and _is_same(_fields(one), _fields(other))


def _fields(value: Any) -> dict[str, Any] | None:
    if isinstance(value, BaseModel):
        declared = {name: getattr(value, name) for name in type(value).model_fields}
        if value.model_config.get("use_enum_values"):  # A default is still the member itself.
            declared = {k: it.value if isinstance(it, Enum) else it for k, it in declared.items()}
        return declared | (value.model_extra or {})
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    return None
