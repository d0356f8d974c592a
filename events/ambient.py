"""Where the kernel gets the time and its random numbers, so that a test can supply both."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random, SystemRandom
from typing import Protocol


class Clock(Protocol):
    """The `time` module is one."""

    def time(self) -> float: ...

    def monotonic(self) -> float: ...


_clock: Clock = time
_random: Random = SystemRandom()


def now() -> float:
    """The Unix time, for events and stored deadlines. It may jump either way."""
    return _clock.time()


def monotonic() -> float:
    """Seconds from an arbitrary start, for durations within one process."""
    return _clock.monotonic()


def random() -> Random:
    """The source of ids and jitter. By default it is the system's, so ids cannot be guessed."""
    return _random


@contextmanager
def replaced(clock: Clock | None = None, random: Random | None = None) -> Iterator[None]:
    """Replace the clock, the random source or both, in the whole process."""
    global _clock, _random
    before = _clock, _random
    _clock, _random = clock or _clock, random or _random
    try:
        yield
    finally:
        _clock, _random = before
