"""Whether a test case's output is the expected one."""

import json
import math
from collections.abc import Callable
from typing import Any

from swarmlog.features.forging.refusals import glimpse


def difference(output: Any, expected: Any, scrub: Callable[[str], str] = str) -> str | None:
    if _same(output, expected):
        return None
    got, wanted = (glimpse(json.dumps(each, ensure_ascii=False)) for each in (output, expected))
    return f"It returned {scrub(got)}, and {wanted} was expected."


def _same(one: Any, other: Any) -> bool:
    """As in JSON, 1 is 1.0 and is not true. Fractions may differ by rounding."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-12, abs_tol=1e-12)
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
