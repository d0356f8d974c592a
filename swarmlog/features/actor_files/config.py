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
        return cls(_normalised(parsed.values or {}, (), parsed, str(path)), str(path), lines)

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


def spelled(word: Any, place: Place) -> Any:
    """Give a provider, a graph or a built-in tool its own letter case. Any other word stays."""
    choices: Iterable[str] = ()
    match place:
        case ("provider",):
            choices = PROVIDERS
        case ("graph",):
            choices = GRAPHS
        case ("tools", _) | ("tools", _, "name"):
            choices = BUILT_IN
    return next((each for each in choices if each.lower() == str(word).strip().lower()), word)


def _normalised(value: Any, place: Place, parsed: Parsed, source: str) -> Any:
    """Normalise the case of the format's own words. Users' data, such as `context`, is left."""
    match _folded(place), value:
        case (("model",) | ("options", "api_key"), _):
            return parsed.spellings.get(place, value)
        case ("tools",), list():
            return [_normalised(v, (*place, at), parsed, source) for at, v in enumerate(value)]
        case (() | ("options",) | ("tools", _), dict()):
            keys: dict[str, str] = {}
            for key in value:
                if keys.setdefault(key.lower(), key) != key:
                    message = f"Key '{shown_key(key)}' is repeated in another letter case."
                    raise _fault(source, parsed.lines[*place, key], (*place, key), message)
            return {
                k.lower(): _normalised(v, (*place, k), parsed, source) for k, v in value.items()
            }
    return spelled(value, _folded(place))
