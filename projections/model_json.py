"""Finding the JSON in a model's reply, among its thinking, sentences and code fences."""

import json
import re
from collections.abc import Callable
from typing import Any

from swarmlog.events.plain import parse_json

_FENCED = re.compile(r"```(?:json\w*)?(.*)```", re.DOTALL | re.IGNORECASE)
_THINKING = r"think(?:ing)?"
_THOUGHT = re.compile(rf"\A\s*<({_THINKING})>.*?</\1>", re.DOTALL | re.IGNORECASE)
_MARK = re.compile(
    rf"""<(?P<closes>/)?(?P<thinking>{_THINKING})>
      | (?P<meant>(?:\[\s*+)?\{{\s*+(?:["']|\w++\s*+:))
      | \{{\s*+\}} | \[\s*+[]["{{\dtfn-]""",
    re.VERBOSE | re.IGNORECASE,
)
_GOES_ON = re.compile(r'\s*+(?:[]}]|,\s*+"[^"\n]*+"\s*+:)')
"""After a value, this shows that a bracket closed it too early."""
_MAX_FALSE_STARTS = 200
"""Each false start costs a pass over the text, in which the decoder counts lines for its error."""
_decoder = json.JSONDecoder(strict=False, parse_int=str)  # Models put line breaks in strings.


def unfenced(text: str) -> str:
    found = _FENCED.fullmatch(text := text.strip())
    return found[1].strip() if found else text


def json_in(reply: str) -> str:
    """The text of the one JSON value that the reply gives, or else a ValueError."""
    try:
        _decoder.decode(bare := unfenced(_THOUGHT.sub("", reply)))
        return bare
    except (ValueError, RecursionError) as error:
        if not (found := json_texts(reply)):
            raise ValueError(str(error)) from None
    # Beside an object with fields, "{}" or the "[1]" of a citation is part of a sentence.
    objects = [each for each in found if "{" in each]
    first, *others = [each for each in objects if ":" in each] or objects or found
    if others and any(_canonical(each) != _canonical(first) for each in others):
        raise ValueError("it holds several different values, where one is wanted")
    return first


def read_json(reply: str, max_nesting: int) -> Any:
    return parse_json(json_in(reply), max_nesting)


def json_texts(reply: str, is_prose: Callable[[str, int], bool] | None = None) -> list[str]:
    """The objects and lists outside the reply's thinking.

    A broken object raises ValueError, so that no part of it is taken for the whole, unless
    `is_prose` says that a sentence merely quotes code at that place.
    """
    found: list[str] = []
    fault, position, false_starts = None, 0, 0
    while mark := _MARK.search(reply, position):
        start, position = mark.span()
        if mark["closes"]:  # Some chat templates write the opening tag themselves.
            found, fault = [], None
        elif mark["thinking"]:
            end = re.compile(f"</{mark['thinking']}>", re.IGNORECASE).search(reply, position)
            position = end.end() if end else len(reply)
        else:
            try:
                _, position = _decoder.raw_decode(reply, start)
            except RecursionError:
                raise ValueError("it nests too deep") from None
            except json.JSONDecodeError as error:
                if (false_starts := false_starts + 1) > _MAX_FALSE_STARTS:
                    raise
                is_meant = mark["meant"] or "{" in reply[start : error.pos]
                if is_meant and not (is_prose and is_prose(reply, start)):
                    fault = fault or str(error)
                position = max(position, error.pos)
            else:
                found.append(reply[start:position])
                if mark["meant"] and _GOES_ON.match(reply, position):
                    fault = fault or "its brackets do not match"
    if fault:
        raise ValueError(fault)
    return found


def _canonical(text: str) -> str:
    return json.dumps(parse_json(text, len(text)), sort_keys=True)
