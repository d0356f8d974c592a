"""What one run may use."""

import math
from dataclasses import dataclass, fields
from typing import Self

from swarmlog.events.errors import ConfigurationError, check_choice

_MOST = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The resources that one run in the sandbox may use. See `docs/concepts/sandbox.md`.

    A run that exceeds a limit is stopped, with an error that names the limit.

    Args:
        memory_mb: The memory that all of the run's processes may use together. For a run in a
            process, that includes Python and its imports, which take about 40 MB with swarmlog.
        timeout_ms: The elapsed time that the run may take, including sleeps and imports. Time spent
            waiting for its turn to start does not count.
        output_kb: How much the run may print. Its return value has the same limit.
        disk_mb: The size of any one file, and of all the files that the run changes together. Each
            file counts as at least 4 KB.
        children: How many further processes the run may have at one time. None means 64 for a
            shell, and otherwise 0.
        cpus: How many CPUs the run reserves on Ray. Rounded up, this also sets `OMP_NUM_THREADS`
            and similar variables. It does not throttle the run.
    """

    memory_mb: int = 128
    timeout_ms: int = 5000
    output_kb: int = 1024
    disk_mb: int = 256
    children: int | None = None
    cpus: float = 0.25

    def __new__(cls, **given: object) -> Self:
        for name in given:
            check_choice(name, [each.name for each in fields(cls)], "limit", ConfigurationError)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name in ("memory_mb", "timeout_ms", "output_kb", "disk_mb"):
            vars(self)[name] = _whole(name, getattr(self, name), 1)
        if self.children is not None:
            vars(self)["children"] = _whole("children", self.children, 0)
        cpus = self.cpus
        if type(cpus) not in (int, float) or not 0.01 <= cpus < math.inf or (cpus > 1 and cpus % 1):
            raise ConfigurationError(
                f"Limit 'cpus' must be a fraction from 0.01 to 1, or a whole number, not {cpus!r}."
            )


def _whole(name: str, value: object, least: int) -> int:
    if type(value) is float and value.is_integer():
        value = int(value)
    if type(value) is not int or not least <= value <= _MOST:
        raise ConfigurationError(
            f"Limit '{name}' must be a whole number from {least} to {_MOST}, not {value!r}."
        )
    return value
