"""A unified diff in a model's reply, as edits. Its counts are not used, since models miscount."""

import re
from typing import Any

DIFF = re.compile(r"(?m)^--- (.+)\n\+\+\+ (.+)\n(?=@@)")
_HUNK = re.compile(r"@@(?: -(\d+)(?:,(\d+))?)?")
_GIT_HEADER = re.compile(r"(?m)^diff --git .*\n(?:(?!--- |diff )\w.*\n)*(?!--- |\w)|^rename from ")
_NOTHING = "/dev/null"


def read_diff(text: str) -> tuple[list[dict[str, Any]], str]:
    """The changes, and the text around them. Raises ValueError for what edits cannot express."""
    prose, *parts = DIFF.split(text.replace("\r\n", "\n"))
    if _GIT_HEADER.search(text) or len(re.findall("(?m)^diff --git ", text)) > len(parts) // 3:
        raise ValueError("it renames a file, or changes one without a hunk")
    changes: list[dict[str, Any]] = []
    for before, after, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        old, new = _path(before, "a/"), _path(after, "b/")
        if _NOTHING not in (old, new) and old.removesuffix(".orig") != new:
            raise ValueError("it renames a file")
        hunks, rest = _hunks(body)
        prose += rest
        if new == _NOTHING:
            changes.append({"path": old, "action": "delete"})
        elif old == _NOTHING:
            changes.append({"path": new, "content": "".join(each["replace"] for each in hunks)})
        else:
            changes += [each | {"path": new} for each in hunks]
    if re.search(r"(?m)^@@", prose):
        raise ValueError("a line of a hunk starts with neither a space, + nor -")
    return changes, re.sub(r"(?m)^(?:```|diff --git |index \w+\.\.|\w+ file mode ).*\n?", "", prose)


def _path(header: str, prefix: str) -> str:
    return header.partition("\t")[0].strip().strip('"').removeprefix(prefix)


def _hunks(body: str) -> tuple[list[dict[str, Any]], str]:
    found = re.search(r"(?m)^[^-+ @\\\n]", body)
    body, rest = (body[: found.start()], body[found.start() :]) if found else (body, "")
    if not rest.startswith(("```", "diff ")) and re.search(r"(?m)^[-+]\S|^[-+]  ", rest):
        raise ValueError("a line of a hunk starts with neither a space, + nor -")
    hunks, shift = [], 0
    for hunk in re.split(r"(?m)^(?=@@)", body)[1:]:
        header, *lines = hunk.rstrip("\n").split("\n")
        old, new = _side(lines, "+"), _side(lines, "-")
        numbers = _HUNK.match(header)
        # A hunk that only adds lines names the line that they follow.
        line = int(numbers[1]) + (not old) + shift if numbers and numbers[1] else 0
        hunks.append({"search": old, "replace": new, "line": line})
        shift += new.count("\n") - old.count("\n")
    return hunks, rest


def _side(lines: list[str], other: str) -> str:
    kept: list[str] = []
    for before, line in zip(["", *lines], lines, strict=False):
        if not line.startswith(("\\", other)):
            kept.append(f"{line[1:]}\n")
        elif line.startswith("\\") and kept and not before.startswith(other):
            kept[-1] = kept[-1].removesuffix("\n")
    return "".join(kept)
