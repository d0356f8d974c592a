"""Validation of the arguments of definitions, with errors that name what is wrong."""

import inspect
import math
import re
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from pydantic import ValidationError

from swarmlog.events.errors import ConfigurationError, safe_to_store, suggestion

UNSENDABLE = "holds a line break or a character outside ASCII, which no header can carry"


def problems(error: ValidationError, noun: str, known: Iterable[str]) -> str:
    """Return pydantic's errors as sentences that quote no value, since it may be a secret."""
    sentences = []
    for each in error.errors():
        name = ".".join(map(str, each["loc"]))
        if each["type"] == "extra_forbidden" and len(each["loc"]) == 1:
            sentences.append(f"Unknown {noun} '{name}'. {suggestion(name, known)}")
        else:
            subject = f"{noun.capitalize()} '{name}': " if name else ""
            said = subject + each["msg"].removeprefix("Value error, ")
            sentences.append(said if said.endswith((".", "?")) else f"{said}.")
    return safe_to_store(" ".join(sentences[:10]))


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """From Python 3.14 on, a hint may name what is not defined, and reading it would raise."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def check_name(name: object, noun: str) -> str:
    """Check that every provider accepts the name as the name of a function."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ConfigurationError(
            f"{name!r} cannot name a {noun}. Use up to 64 letters, digits, '_' and '-'."
        )
    return name


def check_line(name: object, subject: str) -> str:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise ConfigurationError(f"{name!r} cannot name {subject}. Give it a line of text.")
    return name


def fits_a_header(text: str) -> bool:
    return text.isascii() and text.isprintable()


def is_http(url: str) -> bool:
    return re.match(r"https?://[^/:\s]", url, re.IGNORECASE) is not None


def tool_name(text: str) -> str:
    """Return the nearest valid tool name. If characters are lost, a checksum keeps it unique."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", text)
    if len(name) <= 64 and text.isascii():
        return name
    return f"{name[:55]}_{zlib.crc32(text.encode('utf-8', 'surrogatepass')):08x}"


def handoff_name(agent: str) -> str:
    return tool_name(f"transfer_to_{agent}")


def listed(given: object, kind: Any, subject: str, wanted: str) -> list[Any]:
    """Return `given` as a list of `kind`. A single string counts as a list of one."""
    items = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not isinstance(given, Iterable) or not all(isinstance(each, kind) for each in items):
        raise ConfigurationError(f"{subject} must be a list of {wanted}.")
    return items


def check_count(value: object, subject: str) -> None:
    if type(value) is not int or value < 1:
        raise ConfigurationError(f"{subject} must be a whole number, 1 or more, not {value!r}.")


def check_type(value: object, kind: Any, subject: str, wanted: str) -> None:
    """`subject` starts the sentence. The value is not quoted, since it may be a secret."""
    if not isinstance(value, kind):
        raise ConfigurationError(f"{subject} must be {wanted}, not {type(value).__name__}.")


def not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("It must be a number")
    return value


def check_seconds(value: object, subject: str) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ConfigurationError(f"{subject} must be a number of seconds above 0, not {value!r}.")


def check_distinct(names: Iterable[str], noun: str, owner: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ConfigurationError(f"{owner} has {count} {noun}s named '{name}'. Rename one.")
