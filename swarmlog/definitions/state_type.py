"""Converting a typed state's values to the plain data that is stored, and back."""

from functools import cached_property
from typing import Any

from pydantic import TypeAdapter, ValidationError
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
            back = self._validated(plain := to_plain(dumped))
        except ValidationError as error:
            faults = problems(error, "field", ())
            raise InvalidRequest(f"{subject} does not fit its type. {faults}") from None
        except (PydanticSerializationError, TypeError, ValueError, RecursionError) as error:
            raise InvalidRequest(f"{subject} cannot be stored: {error}.") from None
        if not self._is_same(back, value):
            raise InvalidRequest(
                f"{subject} would not come back from JSON as it is. Give each part of it an exact "
                "type, and keep secrets and subclasses out of it."
            )
        return plain

    def typed(self, plain: Any) -> Any:
        try:
            return self._validated(plain)
        except ValidationError as error:
            raise ConfigurationError(
                f"The stored value of state '{self._state}' does not fit its type. "
                f"{problems(error, 'field', ())} Raise the state's version, and give it migrate=."
            ) from None

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(for_pydantic(self._hint))

    def _validated(self, value: object) -> Any:
        """Stored data has a date as text, which even a strict type must take."""
        return self._adapter.validate_python(value, strict=False, by_alias=True, by_name=True)

    def _is_same(self, one: object, other: object) -> bool:
        """Objects that differ only in their private attributes count as the same."""
        if one == other:
            return True
        fields = [self._adapter.dump_python(each, warnings=False) for each in (one, other)]
        return type(one) is type(other) and bool(fields[0] == fields[1])
