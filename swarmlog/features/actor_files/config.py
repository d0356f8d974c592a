"""An actor file as it was written, in normalised letter case, and the variables in it.

`${VAR}`, `${VAR:-default}` and `${VAR:?message}` are expanded in one pass. `$${` is a literal `${`.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from swarmlog.definitions.providers import PROVIDERS, SECRET_OPTIONS
from swarmlog.events.errors import ConfigurationError
from swarmlog.features.actor_files.parsing import Parsed, Place, parse_file, shown_key
from swarmlog.features.graphs.builtin import GRAPHS
from swarmlog.tools.builtin import BUILT_IN

MASK = "********"

_REFERENCE = re.compile(
    r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_]\w*)(?::(?P<how>[-?])(?P<rest>(?:(?!\$\{)[^}])*))?\})?",
    re.ASCII,
)
_SECRET_NAME = re.compile(
    r"(API_?KEY|(ACCESS|PRIVATE|SECRET)_KEY|SECRET|PASSWORD|(?<!MAX_)(?<!STOP_)(?<!EOS_)TOKEN)$",
    re.IGNORECASE,
)
_SCHEMES = ("", "Bearer ", "Basic ")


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


class BadReference(Exception):
    pass


class Unresolved(Exception):
    """The text is not known until the actor runs."""


def expand(text: str, environment: Mapping[str, str] | None, stored: bool) -> str:
    """Expand variables, with only their defaults if there is no environment.

    `stored` says that the text goes into the log, so that it may not name a secret.
    """
    for found in _REFERENCE.finditer(text):
        if found[0] == "${":
            raise BadReference(
                "A variable is written ${NAME}, ${NAME:-default} or ${NAME:?message}, and none "
                "can stand inside another. For a literal ${, write $${."
            )
        if stored and _SECRET_NAME.search(found["name"] or ""):
            raise BadReference(
                f"By its name, {found['name']} holds a secret, and this value is stored in the "
                "log. Secrets belong in options.api_key or options.extra_headers."
            )
    return _REFERENCE.sub(lambda found: _value(found, environment), text)


def _value(found: re.Match[str], environment: Mapping[str, str] | None) -> str:
    name, how, rest = found.group("name", "how", "rest")
    if not name:
        return "${"
    if value := (environment or {}).get(name):
        return value
    if how == "-":
        return rest
    if environment is None:
        raise Unresolved
    if not how and name in environment:
        return ""
    raise BadReference(f"The environment variable {name} is not set{f': {rest}' if rest else '.'}")


def masked(value: Any) -> Any:
    """Mask a secret for display. References to variables stay, without their defaults."""
    if isinstance(value, dict):
        return {name: masked(item) for name, item in value.items()}
    if value is None or value == "":
        return value
    if not isinstance(value, str) or "$${" in value or _REFERENCE.sub("", value) not in _SCHEMES:
        return MASK
    return _REFERENCE.sub(_less_default, value)


def _less_default(found: re.Match[str]) -> str:
    return f"${{{found['name']}:-{MASK}}}" if found["how"] == "-" and found["rest"] else found[0]
