"""Which MCP tools a turn sees, and under what names. All of it is pure."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import count
from typing import Any, NamedTuple

from swarmlog.definitions.checks import tool_name
from swarmlog.events.values import TurnOptions

Listed = Mapping[str, Any]
"""A tool as its server gives it: `name`, `description` and `schema`."""


class Origin(NamedTuple):
    server: str
    source: str
    vendor: str | None = None
    exclude: Sequence[str] = ()

    def is_wanted(self, ask: TurnOptions) -> bool:
        """A server with no vendor is the application's own, and `vendors` leaves it in."""
        return _is_kept(self.source, ask.sources) and _is_kept(self.vendor, ask.vendors)


def _is_kept(name: str | None, wanted: Iterable[str] | None) -> bool:
    return name is None or wanted is None or name.casefold() in map(str.casefold, wanted)


def is_among(server: str, tool: str, patterns: Iterable[str]) -> bool:
    """Only a pattern with a slash sees the server's name, or `get*` would match all of 'getty'."""
    return any(
        fnmatchcase(tool, each) or ("/" in each and fnmatchcase(f"{server}/{tool}", each))
        for each in patterns
    )


def visible_tools(
    origins: Sequence[Origin],
    listings: Mapping[str, Sequence[Listed]],
    ask: TurnOptions,
    superseded: Collection[str],
    taken: Collection[str],
) -> dict[str, tuple[str, Listed]]:
    """For each name that the model is to see, the server and its tool.

    The agent's own tools, whose names are `taken`, are always visible, and keep their names.
    """
    # Sorted, because a server that lists in another order would spoil the provider's cache.
    chosen = [
        (origin.server, tool)
        for origin in origins
        if origin.is_wanted(ask)
        for name, tool in sorted({t["name"]: t for t in listings.get(origin.server, ())}.items())
        if name and not is_among(origin.server, name, [*origin.exclude, *superseded])
    ]
    claims = Counter([*taken, *(tool_name(tool["name"]) for _, tool in chosen)])
    visible: dict[str, tuple[str, Listed]] = {}
    for server, tool in chosen:
        name = tool_name(tool["name"])
        if claims[name] > 1:
            names = (tool_name(f"{server}_{name}{f'_{n}' if n > 1 else ''}") for n in count(1))
            name = next(each for each in names if each not in claims and each not in visible)
        visible[name] = server, tool
    return visible
