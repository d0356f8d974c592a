"""The `where` of a search: which items it may give."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from swarmlog.events.errors import InvalidRequest, quoted
from swarmlog.events.plain import to_plain


class ItemFilter(NamedTuple):
    allowed: dict[str, frozenset[Hashable]]
    """The values that each field may have, in the form that `_comparable` gives."""

    @classmethod
    def of(cls, where: object, storage: str) -> "ItemFilter":
        subject = f"The where of a search of storage '{storage}'"
        if not isinstance(where, Mapping):
            kind = "None" if where is None else type(where).__name__
            raise InvalidRequest(
                f'{subject} must be a dictionary, such as {{"lang": "en"}}, not {kind}.'
            )
        allowed = {}
        for name, given in where.items():
            if not isinstance(name, str):
                raise InvalidRequest(f"{subject} must name fields by text, not {quoted(name)}.")
            if isinstance(given, Mapping) and any(str(key).startswith("$") for key in given):
                raise InvalidRequest(
                    f"{subject} takes no operators, such as $in. Give '{name}' one value, or a "
                    "list of the values that it may have."
                )
            try:
                plain = to_plain(given)
                values = plain if isinstance(plain, list) else [plain]
                allowed[name] = frozenset(map(_comparable, values))
            except (TypeError, ValueError, RecursionError) as error:
                raise InvalidRequest(f"{subject} must hold plain data: {error}.") from None
        return cls(allowed)

    def takes(self, item: Mapping[str, Any]) -> bool:
        """An item that lacks a field is not taken, even if None is allowed there."""
        for name, values in self.allowed.items():
            if name not in item or _comparable(item[name]) not in values:
                return False
        return True


def _comparable(value: Any) -> Hashable:
    """A form that a set can hold, and in which True is not 1."""
    if type(value) is str:
        return value
    if isinstance(value, dict):
        return frozenset((name, _comparable(each)) for name, each in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_comparable, value))
    return type(value) is bool, value
