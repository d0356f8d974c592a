"""The code that an error gives the turn which it fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from swarmlog.events.values import FailureCode

E = TypeVar("E", bound=Exception)


def with_code(code: FailureCode, error: E) -> E:
    """The code stays with the error when that is sent to another process."""
    vars(error)["_failure_code"] = code
    return error


def code_of(error: Exception) -> FailureCode:
    code: FailureCode = vars(error).get("_failure_code", "other")
    return code


@contextmanager
def failing_as(code: FailureCode) -> Iterator[None]:
    """Give this code to an error that has none yet."""
    try:
        yield
    except Exception as error:
        if code_of(error) == "other":
            with_code(code, error)
        raise
