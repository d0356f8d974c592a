"""What the answer of a user's check means. One whose meaning is not plain lets nothing through."""

import re
from collections.abc import Sized

from swarmlog.tools.hook_calls import HookFailed


def objection(title: str, answer: object) -> str | None:
    """None if the check allows. Otherwise its reason, which may be empty."""
    if isinstance(answer, str):
        return answer
    if (allows := _truth(answer)) is None:
        raise _unclear(title, answer, "True to allow, and False or a reason as text to refuse")
    return None if allows else ""


def output_fault(title: str, answer: object) -> str | None:
    """For `validate_output`, whose None allows: a match or a count could be one of faults."""
    if answer is None or isinstance(answer, str):
        return answer or None
    if not _is_flag(answer):
        raise _unclear(title, answer, "None if the text is valid, or else the reason as text")
    return None if answer else ""


def is_kept(title: str, answer: object) -> bool:
    """For a filter, which gives no reasons. `message.text and ...` may give it empty text."""
    if isinstance(answer, Sized) and not len(answer):
        return False
    if (keeps := _truth(answer)) is None:
        raise _unclear(title, answer, "True or False")
    return keeps


def _is_flag(answer: object) -> bool:
    kind = type(answer)
    return kind is bool or (kind.__module__ == "numpy" and kind.__name__ in ("bool", "bool_"))


def _truth(answer: object) -> bool | None:
    is_bit = type(answer) is int and answer in (0, 1)
    is_plain = answer is None or is_bit or _is_flag(answer) or isinstance(answer, re.Match)
    return bool(answer) if is_plain else None


def _unclear(title: str, answer: object, wanted: str) -> HookFailed:
    return HookFailed(
        f"{title} returned a value of type {type(answer).__name__}, whose meaning is not plain. "
        f"Return {wanted}."
    )
