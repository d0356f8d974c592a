"""An actor file as it was written, without variables or defaults, in normalised letter case."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from swarmlog.definitions.providers import PROVIDERS, SECRET_OPTIONS
from swarmlog.events.errors import ConfigurationError
from swarmlog.features.actor_files.parsing import Parsed, Place, parse_file, shown_key
from swarmlog.features.actor_files.variables import masked
from swarmlog.features.graphs.builtin import GRAPHS
from swarmlog.tools.builtin import BUILT_IN


@dataclass(frozen=True, repr=False)  # It may hold a key.
class Config:
    values: dict[str, Any]
    source: str
    """The file or the registered actor, for errors to name."""
    lines: Mapping[Place, int] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        parsed = parse_file(path)
        if not isinstance(parsed.values, dict | None):
            raise ConfigurationError(
                f"Failed to parse configuration: {path} must hold keys and values, such as "
                "'provider: openai', with a space after each colon"
            )
        lines = {_folded(place): line for place, line in parsed.lines.items()}
        return cls(_CaseNormaliser(parsed, str(path)).file(), str(path), lines)

    @property
    def hash(self) -> str:
        return hashlib.sha256(json.dumps(self.values, sort_keys=True).encode()).hexdigest()

    @property
    def public(self) -> dict[str, Any]:
        """The values, with those that may be secret masked."""
        if not (options := self.values.get("options")):
            return self.values
        secrets = {name: masked(options[name]) for name in SECRET_OPTIONS & options.keys()}
        return self.values | {"options": options | secrets}

    @property
    def sends_a_variable(self) -> bool:
        """Whether a secret from the environment goes to an address that the file chooses."""
        options = self.values.get("options")
        if not isinstance(options, dict) or not options.get("base_url"):
            return False
        return any("${" in str(options.get(name)) for name in SECRET_OPTIONS)

    def fault(self, place: Place, message: str, hint: str = "") -> ConfigurationError:
        """Return an error whose second line gives the key and the line in the file."""
        near = (_folded(place[:length]) for length in range(len(place), 0, -1))
        line = next((self.lines[each] for each in near if each in self.lines), 0)
        return _fault(self.source, line, place, message, hint)


def _fault(
    source: str, line: int, place: Place, message: str, hint: str = ""
) -> ConfigurationError:
    key = "".join(f"[{each}]" if type(each) is int else f".{shown_key(each)}" for each in place)
    where = f"{source}, line {line}" if line else source
    return ConfigurationError(f"{message}\n  At '{key[1:]}' in {where}. {hint}".rstrip())


def _folded(place: Place) -> Place:
    return tuple(each.lower() if isinstance(each, str) else each for each in place)


def spelled(word: Any, choices: Iterable[str]) -> Any:
    """The choice that differs from the word only in letter case, or else the word."""
    return next((each for each in choices if each.lower() == str(word).strip().lower()), word)


class _CaseNormaliser:
    """Normalises the case of the format's own words. Users' data, such as `context`, is left."""

    def __init__(self, parsed: Parsed, source: str) -> None:
        self._parsed, self._source = parsed, source

    def file(self) -> dict[str, Any]:
        written = self._parsed.values or {}
        values = {}
        for name, key in self._keys(written, ()).items():
            value = written[key]
            if name in ("provider", "graph"):
                value = spelled(value, PROVIDERS if name == "provider" else GRAPHS)
            elif name == "model":
                value = self._parsed.spellings.get((key,), value)
            elif name == "options" and isinstance(value, dict):
                value = self._options(value, key)
            elif name == "tools" and isinstance(value, list):
                value = [self._tool(each, (key, index)) for index, each in enumerate(value)]
            values[name] = value
        return values

    def _options(self, written: dict[str, Any], at: str) -> dict[str, Any]:
        options = {}
        for name, key in self._keys(written, (at,)).items():
            spellings = self._parsed.spellings if name == "api_key" else {}
            options[name] = spellings.get((at, key), written[key])
        return options

    def _tool(self, written: Any, place: Place) -> Any:
        if not isinstance(written, dict):
            return spelled(written, BUILT_IN)
        tool = {name: written[key] for name, key in self._keys(written, place).items()}
        return tool | ({"name": spelled(tool["name"], BUILT_IN)} if "name" in tool else {})

    def _keys(self, written: dict[str, Any], place: Place) -> dict[str, str]:
        keys: dict[str, str] = {}
        for key in written:
            if keys.setdefault(key.lower(), key) != key:
                line, message = (
                    self._parsed.lines[*place, key],
                    "is repeated in another letter case.",
                )
                raise _fault(self._source, line, (*place, key), f"Key '{shown_key(key)}' {message}")
        return keys
