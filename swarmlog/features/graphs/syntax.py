"""Whether Python, JSON, YAML and TOML parse. Nothing in them is run."""

import json
import re
import warnings
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import NoReturn

from swarmlog.features.graphs.plans import Change
from swarmlog.features.graphs.texts import Text

_DIALECT = re.compile(r"(?m)(?:^|\s)/[/*]|\{\{|\{%|,\s{0,200}[]}]")
"""Signs of JSON with comments, and of templates."""


def syntax_fault(change: Change) -> str | None:
    parse = _PARSERS.get(PurePosixPath(change.path).suffix.lower())
    if change.after is None or not parse or not (fault := _fault(parse, change.after)):
        return None
    before = change.before or b""
    if parse is not _python and _DIALECT.search(_text(before)) and _fault(parse, before):
        return None
    return f"it would not parse: {fault}"


def _fault(parse: Callable[[bytes], object], data: bytes) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            parse(data)
    except SyntaxError as error:
        return f"{error.msg}, on line {error.lineno}: {(error.text or '').strip()[:200]}"
    except (RecursionError, MemoryError):
        return "it nests too deeply"
    except Exception as error:
        return " ".join(str(error).split())[:500]
    return None


def _text(data: bytes) -> str:
    return (Text.of(data) or Text()).content


def _python(data: bytes) -> None:
    compile(data, "<plan>", "exec", dont_inherit=True)


def _json(data: bytes) -> None:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not JSON")

    json.loads(_text(data), parse_constant=refuse, parse_int=str)


def _yaml(data: bytes) -> None:
    from ruamel.yaml import YAML

    list(YAML(typ="safe", pure=True).compose_all(_text(data)))


def _toml(data: bytes) -> None:
    import tomllib

    tomllib.loads(_text(data))


_PARSERS = {
    ".py": _python,
    ".pyi": _python,
    ".json": _json,
    ".yaml": _yaml,
    ".yml": _yaml,
    ".toml": _toml,
}
