"""Hiding what is known to be a secret, or is named or shaped like one."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

HIDDEN = "[hidden]"

_WORD = (
    r"(?:password|passwd|passphrase|secret|token|authorization|cookie|credentials?"
    r"|(?:api|access|secret|private)[_-]?key)"
)
_NAME = re.compile(rf"{_WORD}$", re.IGNORECASE)
_ASSIGNED = re.compile(
    rf"""({_WORD}\\?["']?[ \t]*+[:=][ \t]*+)"""
    r"""(?:"[^"\n]*+"|'[^'\n]*+'|(?:(?:Bearer|Basic) )?[^\s,;&]++)""",
    re.IGNORECASE,
)
_SHAPED = re.compile(
    r"(?<![\w-])(?:sk[-_]|gsk_|gh[opsu]_|github_pat_|xox[abp]-|AKIA|AIza|eyJ)[\w.-]{12,}"
    r"|(?<=Bearer )[\w.~+/=-]{8,}"
    r"|(?<=://)[^\s/:@]*+:[^\s/@]++(?=@)"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*+"
)
_SHORTEST = 8  # A shorter value is also a part of ordinary text.
_LONG_TOKEN = re.compile(rf"[\w+/=~-]{{{_SHORTEST},}}", re.ASCII)
_PLAIN_WORD = re.compile(r"[a-z]{0,20}|[A-Z]{1,12}|(?:[A-Z]{1,5}+[a-z]{2,15}+)++")


def known_secrets(more: Iterable[str] = ()) -> list[str]:
    """The given secrets, and the values of environment variables that are named like secrets."""
    named = (value for name, value in os.environ.items() if _NAME.search(name))
    values = {each.strip() for each in (*more, *named)}
    return sorted((each for each in values if len(each) >= _SHORTEST), key=len, reverse=True)


def masked(value: Any, known: Iterable[str] = ()) -> Any:
    """Plain data without known secrets, and without what is named or shaped like one."""
    if isinstance(value, Mapping):
        return {
            name: HIDDEN if _is_secret(name, each) else masked(each, known)
            for name, each in value.items()
        }
    if isinstance(value, list | tuple):
        flags = ["", *value]  # As in ["--token", "…"].
        return [
            HIDDEN if str(flag)[:1] == "-" and _is_secret(flag, each) else masked(each, known)
            for flag, each in zip(flags, value, strict=False)
        ]
    if not isinstance(value, str):
        return value
    for secret in known:
        value = value.replace(secret, HIDDEN)
    return _ASSIGNED.sub(rf"\1{HIDDEN}", _SHAPED.sub(HIDDEN, value))


def only_words(text: str, harmless: Collection[str | None] = ()) -> str:
    """Text from code that handles keys which are not known here, and may have any form.

    Words stay, and so do names and paths that are made of words.
    """

    def shown(found: re.Match[str]) -> str:
        is_plain = all(map(_PLAIN_WORD.fullmatch, re.split("[_/]", found[0])))
        return found[0] if is_plain or found[0] in harmless else HIDDEN

    return _LONG_TOKEN.sub(shown, text)


def _is_secret(name: object, value: object) -> bool:
    return isinstance(value, str | int | float) and bool(_NAME.search(str(name)))
