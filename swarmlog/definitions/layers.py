"""The base of settings, hooks and features' options. A layer overrides only what it sets."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from swarmlog.definitions.checks import check_type, problems
from swarmlog.events.errors import ConfigurationError


class Layer(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    noun: ClassVar[str]
    swarm_wide: ClassVar[frozenset[str]]
    """The fields that cannot differ from one agent or turn to the next."""

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise ConfigurationError(problems(error, self.noun, type(self).model_fields)) from None

    @classmethod
    def of(cls, given: "Self | Mapping[str, Any] | None") -> Self:
        if isinstance(given, cls):
            return given
        check_type(given, Mapping | None, f"{cls.noun}s", f"a {cls.__name__} or a dictionary")
        return cls(**dict(given or {}))

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self if name in self.model_fields_set}

    def under(self, layer: Self) -> Self:
        return self.model_copy(update=layer.given()) if layer.model_fields_set else self

    def check_narrow(self, place: str) -> None:
        if wide := sorted(self.model_fields_set & self.swarm_wide):
            raise ConfigurationError(
                f"The {self.noun} '{wide[0]}' holds for a whole swarm. Set it there, not {place}."
            )
