"""An actor file as it was written: parsing it, normalising its letter case, and its variables.

No error quotes a value. `${VAR}`, `${VAR:-default}` and `${VAR:?message}` are expanded in one pass,
and `$${` is a literal `${`.
"""

import hashlib
import json
import math
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLWarning
from ruamel.yaml.reader import ReaderError

from swarmlog.definitions.providers import PROVIDERS, SECRET_OPTIONS
from swarmlog.events.errors import ConfigurationError
from swarmlog.events.plain import well_formed
from swarmlog.features.graphs.builtin import GRAPHS
from swarmlog.tools.builtin import BUILT_IN

MAX_BYTES = 2**20
MAX_NESTING = 64
Place = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""

_ALIASED_BYTES = 16
"""The least that a value counts for when an alias repeats it."""
_PASTED = "Type a plain space for the no-break space"
_TOO_DEEP = f"it nests more than {MAX_NESTING} deep"
_CORE = "tag:yaml.org,2002:"
_TYPED = ("null", "bool", "int", "float")
_TEXTUAL = ("str", "timestamp", "value", "merge")  # YAML 1.2 has only the first.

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


class _ParseError(Exception):
    def __init__(self, reason: str, line: int = 0, column: int = 0) -> None:
        super().__init__(reason + (f" (line {line}, column {column})" if line else ""))

    @classmethod
    def at(cls, reason: str, mark: Any) -> "_ParseError":
        return cls(reason, mark.line + 1, mark.column + 1)

    @classmethod
    def after(cls, reason: str, text: str) -> "_ParseError":
        return cls(reason, text.count("\n") + 1, len(text) - text.rfind("\n"))


def parse_file(path: Path) -> "Parsed":
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigurationError(
            f"The actor file {path} cannot be read: {error.strerror}."
        ) from None
    if len(data) > MAX_BYTES:
        raise ConfigurationError(f"The actor file {path} is over the limit of {MAX_BYTES:,} bytes.")
    try:
        return _parse(_decoded(data), path.suffix.lower() == ".json")
    except _ParseError as fault:
        reason = str(fault)
    except RecursionError:
        reason = _TOO_DEEP
    raise ConfigurationError(f"Failed to parse configuration: {reason}")


def shown_key(key: object) -> str:
    """Shorten a key for an error. A typo such as `{api_key:abc}` puts a secret into the key."""
    return re.sub(r"(?s)(?<=[:=\s]).+", "...", str(key))[:60]


def _decoded(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode("latin-1")
        raise _ParseError.after(
            "it is not UTF-8 or UTF-16 text. Save it as UTF-8", before
        ) from None


def _parse(text: str, is_json: bool) -> "Parsed":
    if is_json or text.lstrip().startswith("{"):
        text = _json_as_yaml(text, is_json)
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_NESTING + 1
    try:
        with warnings.catch_warnings(action="ignore", category=YAMLWarning):
            root = yaml.compose(text)
    except MaxDepthExceededError as error:
        raise _ParseError.at(_TOO_DEEP, error.problem_mark) from None
    except ReaderError as error:
        raise _ParseError.after(error.reason, text[: error.position]) from None
    except MarkedYAMLError as error:
        reason = ", ".join(filter(None, [error.context, error.problem]))
        reason = re.sub(r"(alias|handle) '.*'", r"\1", reason)  # It may be a key without quotes.
        if pasted := re.search(r"(?m)^ *(-|\w+:)?(?=\xa0)", text):
            reason += f". {_PASTED} on line {text.count(chr(10), 0, pasted.end()) + 1}"
        raise _ParseError.at(reason, error.problem_mark or error.context_mark) from None
    except AssertionError:
        raise _ParseError("its %YAML directive must name version 1.2") from None
    return Parsed(yaml, root)


def _json_as_yaml(text: str, strictly: bool) -> str:
    """JSON is YAML but for its tabs, and for some characters that can stand only in strings."""
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        if strictly:
            raise _ParseError(error.msg.removesuffix(" at"), error.lineno, error.colno) from None
        return text
    return re.sub(r"[^\x00-\x7e]", lambda found: json.dumps(found[0])[1:-1], text.expandtabs(1))


class Parsed:
    def __init__(self, yaml: YAML, root: Node | None) -> None:
        self.lines: dict[Place, int] = {}
        self.spellings: dict[Place, str] = {}
        """How each number was written."""
        self._yaml, self._size = yaml, 0
        self._seen: set[int] = set()
        self.values = self._value(root, ()) if root else None

    def _value(self, node: Node, place: Place, depth: int = 0) -> Any:
        self._count(node, depth)
        self.lines.setdefault(place, node.start_mark.line + 1)
        kind = str(node.tag).removeprefix(_CORE)
        if isinstance(node, MappingNode) and kind == "map":
            return self._mapping(node, place, depth + 1)
        if isinstance(node, SequenceNode) and kind == "seq":
            items = enumerate(node.value)
            return [self._value(item, (*place, index), depth + 1) for index, item in items]
        if isinstance(node, ScalarNode) and kind in _TYPED + _TEXTUAL:
            return self._typed(node, place) if kind in _TYPED else well_formed(node.value)
        raise _ParseError.at(
            "tags are not supported. Put text that starts with ! in quotes", node.start_mark
        )

    def _count(self, node: Node, depth: int) -> None:
        least = _ALIASED_BYTES if id(node) in self._seen else 1
        self._seen.add(id(node))
        self._size += max(least, len(node.value) if isinstance(node, ScalarNode) else 0)
        if self._size > MAX_BYTES:
            reason = f"its aliases expand past the limit of {MAX_BYTES:,} bytes"
            raise _ParseError.at(reason, node.start_mark)
        if depth > MAX_NESTING:
            raise _ParseError.at(_TOO_DEEP, node.start_mark)

    def _typed(self, node: ScalarNode, place: Place) -> Any:
        try:
            value = self._yaml.constructor.construct_object(node)
        except (ValueError, LookupError):
            return node.value
        if type(value) in (int, float):
            self.spellings[place] = node.value
        return node.value if isinstance(value, float) and not math.isfinite(value) else value

    def _mapping(self, node: MappingNode, place: Place, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        seen: dict[str, int] = {}
        for key, item in node.value:
            if not isinstance(key, ScalarNode):
                raise _ParseError.at(
                    "a key must be text. Put ${...} and {...} in quotes", key.start_mark
                )
            if key.value.startswith("\xa0"):
                raise _ParseError.at(f"a key is not indented. {_PASTED}", key.start_mark)
            self._count(key, depth)
            if (name := well_formed(key.value)) in seen:
                reason = f"the key '{shown_key(name)}' of line {seen[name]} is repeated"
                raise _ParseError.at(f"{reason}. A file holds one actor", key.start_mark)
            seen[name] = self.lines[*place, name] = key.start_mark.line + 1
            if key.tag != f"{_CORE}merge":
                own[name] = self._value(item, (*place, name), depth)
                continue
            for source in item.value if isinstance(item, SequenceNode) else [item]:
                if not isinstance(source, MappingNode):
                    raise _ParseError.at("only a mapping can be merged", source.start_mark)
                merged = self._value(source, place, depth) | merged
        return merged | own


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
