"""What is given to an outside program or server: its command line, and its secrets."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from swarmlog.definitions.checks import check_type, listed
from swarmlog.events.errors import ConfigurationError

Command = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_SECRET_NAME = re.compile(r"key|token|secret|passw|authoriz|credential|cookie", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^\s:/]*:(\S+)@")
_SETTING = re.compile(r"\b(\w+)=([^\s&;]+)")
_SHORTEST = 8
"""Masking a shorter value would garble ordinary text."""


def checked_command(given: Command, owner: str) -> list[str]:
    one = [given] if isinstance(given, os.PathLike) else given
    words = listed(one, str | os.PathLike, f"The command of {owner}", "words")
    command = [os.fspath(each) for each in words]
    is_line = isinstance(given, str) and " " in given and not os.path.exists(given)
    if is_line or not (command and command[0]):
        raise ConfigurationError(
            f"The command of {owner} must be a list, such as ['git', '-C', 'repo']. "
            "No shell splits it."
        )
    return command


def checked_texts(given: Any, subject: str) -> dict[str, str]:
    check_type(given, Mapping | None, subject, "a dictionary")
    for name, value in (given or {}).items():
        check_type(value, str | os.PathLike, f"{subject} has {name!r}, which", "text")
    return {str(name): os.fspath(value) for name, value in (given or {}).items()}


def secrets_of(values: Mapping[str, str]) -> list[str]:
    """The values whose names say that they are secret, and the secrets in URLs and DSNs."""
    named = list(values.items())
    for value in values.values():
        named += [("password", each) for each in _URL_PASSWORD.findall(value)]
        named += _SETTING.findall(value)
    return [value for name, value in named if _SECRET_NAME.search(name)]


def masked(text: str, secrets: Iterable[str]) -> str:
    """A value such as `Bearer abc` is masked also without its first word."""
    forms = {form for each in secrets for form in (each, each.rpartition(" ")[2])}
    for form in sorted(forms, key=len, reverse=True):
        if len(form) >= _SHORTEST:
            text = text.replace(form, "[hidden]")
    return text
