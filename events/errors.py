"""The errors that callers see. Each message names the thing, the cause and the way out."""

import logging
import re
import reprlib
import traceback
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches
from itertools import islice

MAX_ERROR_CHARS = 20_000
_MAX_URL_CHARS = 2000
_MAX_TRACEBACK_CHARS = 100_000
_MAX_GROUPED = 10
_MAX_QUOTED_CHARS = 200
_CREDENTIALS = re.compile(
    r"://(?:([^\s:/?]{0,256}:)(?!\d+(?:[/?#\"',)]|\s))(?:(?!://)[^\s\"]){1,512}|[^\s:/?\"']{1,512})@"
)
"""This matches a URL's password, which may hold any character, or a token given as the user."""
_QUERY = re.compile(
    r"(://(?:(?!://)[^\s\"<>?#])++\?|(?<=[^\s(])(?:\?|#(?=\w*token=))(?=&?[\w.%$\[\]-]{1,200}=))"
    r"(?:[^\s\"<>]{0,2000}(?: [^\s\"&]{1,200}){1,8}&(?=\w+=))?[^\s\"<>]*[^\s\"<>'),.:;]"
)
"""Some libraries quote only a URL's path and query, and some leave spaces in the query."""
_PASSWORD = re.compile(r"(?i)((?:\w=[^\s;]{0,256}[ ;] ?)(?:password|pwd)=)('[^']*'|[^\s;\"']+)")
"""A database's connection string may be keys and values in place of a URL."""

FORGING_DISABLED = "emergent capabilities disabled"
"""Both the session's host and the forging feature refuse with these words."""


class SwarmlogError(Exception):
    """The base of every error that swarmlog raises."""


class ConfigurationError(SwarmlogError, ValueError):
    """The definition of an agent, swarm, tool, setting or runtime is wrong. Fix your code."""


class InvalidRequest(SwarmlogError, ValueError):
    """A call cannot be carried out with the arguments that it was given. Nothing was stored."""


class StaleWrite(InvalidRequest):
    """A tool or hook tried to overwrite a value that had changed since it read that value.

    Nothing was stored. See `docs/guides/keeping-state.md#stale-writes`.
    """


class SessionBusy(SwarmlogError):
    """The session has an unfinished turn, and this call cannot wait for it. Nothing was stored."""


class SessionErased(SwarmlogError):
    """The session was erased while the caller waited for it."""


class Overloaded(SwarmlogError):
    """A queue is full, or too many turns are running. Nothing was stored, so try again later."""


class StoreError(SwarmlogError):
    """The store cannot be opened, read or written."""


class NoStore(StoreError):
    """There is no store to read at the path or address that you named."""

    @classmethod
    def at(cls, place: object) -> "NoStore":
        return cls(f"There is no store at {place}. Name one with --store or AGENTS_STORE.")


class DiskFull(StoreError):
    """The store's disk is full. Nothing was stored."""


class Outage(StoreError):
    """The database server cannot be reached. The same call may work later."""


class RuntimeClosed(SwarmlogError):
    """The runtime is not running. The next runtime on the store finishes the turns it accepted."""


class RuntimeGone(RuntimeClosed):
    """The Ray actor that supervises the runtime has died for good. Start a new runtime."""


class TurnFailed(SwarmlogError):
    """A turn failed, was refused or was cancelled.

    `Reply.raise_for_status` and `Session.call_tool` raise this.
    """


_short = reprlib.Repr()
_short.maxstring = _short.maxother = _MAX_QUOTED_CHARS


def quoted(value: object) -> str:
    """A caller's value for an error's message, which stays short however large the value is."""
    return _short.repr(value[:_MAX_QUOTED_CHARS] if isinstance(value, bytes) else value)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest right spelling, or else lists the choices."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if nearest := get_close_matches(word[:_MAX_QUOTED_CHARS].lower(), by_lower_case, n=1):
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    return f"Choose from: {', '.join(sorted(by_lower_case.values())) or '(none)'}."


def check_choice(
    value: object, choices: Collection[str], noun: str, error: type[Exception] = InvalidRequest
) -> None:
    if value not in choices:
        word = value if isinstance(value, str) else quoted(value)
        raise error(f"Unknown {noun} {quoted(value)}. {suggestion(word, choices)}")


def describe(error: BaseException, max_chars: int = MAX_ERROR_CHARS) -> str:
    """An error in words that may be stored and sent on. It never raises.

    The class is named unless the error is swarmlog's own. A group is described by its members.
    """
    found = list(islice(leaves(error), _MAX_GROUPED + 1))
    texts = dict.fromkeys(_described(each, max_chars) for each in found[:_MAX_GROUPED])
    more = ["and more"] if len(found) > _MAX_GROUPED else []
    return safe_to_store("; ".join([*texts, *more]), max_chars)


def _described(error: BaseException, max_chars: int) -> str:
    message = message_of(error)[: max_chars + _MAX_URL_CHARS]
    if isinstance(error, SwarmlogError):
        return message
    return f"{type(error).__name__}: {message}".removesuffix(": ")


def safe_to_store(message: str, max_chars: int = MAX_ERROR_CHARS) -> str:
    """An error's message, of bounded length and with no URL's secrets."""
    if len(message) <= max_chars:
        return without_url_secrets(message)
    # A password is known by what follows it, so the cut comes last.
    start = without_url_secrets(message[: max_chars + _MAX_URL_CHARS])[:max_chars]
    return f"{start}\n[Cut: the whole is over {max_chars:,} characters.]"


def without_url_secrets(text: str) -> str:
    """The text with the query and the password of each URL hidden."""
    text = _QUERY.sub(r"\1[hidden]", _CREDENTIALS.sub(r"://\1[hidden]@", text))
    return _PASSWORD.sub(r"\1[hidden]", text)


def _hide_url_secrets(record: logging.LogRecord) -> bool:
    """A handler may format the exception itself, so one that quotes a secret is replaced."""
    if record.exc_info and (error := record.exc_info[1]):
        whole = "".join(traceback.format_exception(error)).rstrip()
        if (safe := safe_to_store(whole, _MAX_TRACEBACK_CHARS)) != whole:
            record.exc_info = SwarmlogError, SwarmlogError(describe(error)), None
            record.exc_text = safe
    return True


logging.getLogger("swarmlog").addFilter(_hide_url_secrets)


def leaves(error: BaseException) -> Iterator[BaseException]:
    """The exception itself or, if it is a group, those in it."""
    stack = [error]
    while stack:
        if isinstance(each := stack.pop(), BaseExceptionGroup):
            stack += reversed(each.exceptions)
        else:
            yield each


def message_of(error: BaseException) -> str:
    """`str(error)`, which runs its author's code and so can fail."""
    try:
        return str.__str__(str(error))
    except BaseException:
        return "(its message cannot be read)"
