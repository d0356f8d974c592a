"""`${VAR}`, `${VAR:-default}` and `${VAR:?message}`, in one pass. `$${` is a literal `${`."""

import re
from collections.abc import Mapping
from typing import Any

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
