"""Running a coroutine up to its next pause. A paused one is only an object, and holds no task."""

import types
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from typing import Any

Body = Coroutine[Any, Any, Any]

_PAUSE = object()


@types.coroutine
def pause() -> Generator[Any, Any, None]:
    """Return to the nearest `until_pause`, and go on when that is called again."""
    yield _PAUSE


@types.coroutine
def until_pause(body: Body) -> Generator[Any, Any, StopIteration | None]:
    """Give the body's end, or None if it has paused. All else that it awaits, the caller awaits."""
    resume: Callable[[Any], Any] = body.send
    given = None
    while True:
        try:
            awaited = resume(given)
        except StopIteration as end:
            return end
        if awaited is _PAUSE:
            return None
        try:
            given, resume = (yield awaited), body.send
        except BaseException as error:
            given, resume = error, body.throw


def discard(body: Body) -> None:
    """A body that is dropped has not failed, whatever its `finally` blocks make of that."""
    with suppress(Exception):
        body.close()
