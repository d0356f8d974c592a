"""From a file's bytes to plain data, with the line of each key. No error quotes a value."""

import json
import math
import re
import warnings
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLWarning
from ruamel.yaml.reader import ReaderError

from swarmlog.events.errors import ConfigurationError
from swarmlog.events.plain import well_formed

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
