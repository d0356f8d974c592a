"""From a proposal to a plan, or to a list of faults. The proposal is applied in memory."""

import hashlib
import os
import re
import stat
from collections.abc import Mapping
from itertools import islice, pairwise
from pathlib import PurePosixPath
from typing import Any

from swarmlog.features.graphs.excerpts import MAX_FILE_BYTES
from swarmlog.features.graphs.plans import FileChange, Plan
from swarmlog.features.graphs.proposals import PROSE, PlanProposal, Step
from swarmlog.features.graphs.syntax import syntax_fault
from swarmlog.features.graphs.texts import Text
from swarmlog.tools.workspace import OutOfBounds, Workspace

_MAX_NAME_BYTES = 255

_REMARK = re.compile(
    r"(?:^|\s)(?:#|//|\{?/\*|<!--|--|;|%)(.*)|^([\[(<\"']{0,3}(?:\.\.\.|…).*|[\[(].*[])])$"
)
_DOTS = re.compile(r"^\W*(?:\.\.\.|…)|(?:\.\.\.|…)\W*$")
_STANDS_IN = re.compile(
    r"(?i)\b(?:unchanged|omitted|truncated|snip|for brevity|as before|same as|the same|no changes?"
    r"|(?:rest|remainder) of|(?:existing|remaining|previous|original|other) (?:\w+ )?"
    r"(?:code|content|function|method|class|import|line|test|implementation|logic|section))"
)


class _InvalidStep(Exception):
    pass


def validate(folder: str, proposal: PlanProposal, seen: Mapping[str, str]) -> dict[str, Any]:
    """A plan as plain data, or else `faults` and the files that they are in, as `wanted`.

    Args:
        seen: The hashes of the files that the model was shown in full.
    """
    space = Workspace(folder)
    changes: dict[str, FileChange] = {}
    faults: dict[str, str] = {}
    wanted: list[str] = []
    for step in proposal["steps"]:
        path = step["path"]
        try:
            path = _located(space, step)
            change = changes.get(path) or _as_found(space, path)
            is_missing = change.before is None and change.after is None and "content" not in step
            if is_missing and step.get("search") != "" and (meant := _namesakes(space, path)):
                wanted += meant
                raise _InvalidStep(f"there is no such file. Did you mean {' or '.join(meant)}?")
            changes[path] = _changed(change, step, seen)
        except (_InvalidStep, OutOfBounds) as error:
            faults.setdefault(path, str(error))
        except OSError as error:
            faults.setdefault(path, f"it cannot be read or made: {error.strerror}.")
    real = tuple(each for each in changes.values() if each.before != each.after)
    for change in real:
        parents = map(str, PurePosixPath(change.path).parents)
        above = (f"{each} would be a file." for each in parents if each in changes)
        if change.path in faults:
            continue
        if fault := next(above, None) or _placeholder(change) or syntax_fault(change, space, real):
            faults[change.path] = fault
    if faults:
        said = [f"{path}: {each}" for path, each in faults.items()]
        return {"faults": said, "wanted": [*faults, *wanted]}
    return Plan(folder, proposal["summary"], real).plain()


def _namesakes(space: Workspace, path: str) -> list[str]:
    name = os.path.basename(path).casefold()
    found = (each for each in space.files() if os.path.basename(each).casefold() == name)
    return list(islice(found, 3))


def _located(space: Workspace, step: Step) -> str:
    path = step["path"]
    if any(each < " " or each == "\x7f" for each in path):
        raise _InvalidStep("a path can hold no control character.")
    if not os.path.lexists(space.root / path):
        path = path.strip().replace("\\", "/")
    if path.startswith("~/") or path.endswith("/"):
        raise _InvalidStep("give the path of a file, relative to the project's folder.")
    real = space.resolve(path)
    if step.keys() == {"path"} and (space.root / path).is_symlink():
        raise _InvalidStep("it is a link, and a plan deletes only files.")
    if any(len(os.fsencode(name)) > _MAX_NAME_BYTES for name in real.parts):
        raise _InvalidStep("the name is too long.")
    return space.relative(real)


def _as_found(space: Workspace, path: str) -> FileChange:
    try:
        found = (space.root / path).stat()
    except FileNotFoundError:
        return FileChange(path, None, None)
    if not stat.S_ISREG(found.st_mode):
        raise _InvalidStep("it is not a file.")
    if found.st_size > MAX_FILE_BYTES:
        raise _InvalidStep(f"it is over {MAX_FILE_BYTES // 2**20} MB, too large for a plan.")
    data = (space.root / path).read_bytes()
    return FileChange(path, data, data, stat.S_IMODE(found.st_mode))


def _changed(change: FileChange, step: Step, seen: Mapping[str, str]) -> FileChange:
    if step.keys() == {"path"}:
        if change.before is None:
            raise _InvalidStep("there is no such file to delete.")
        if change.after not in (None, change.before):
            raise _InvalidStep("the plan both changes and deletes it.")
        return change._replace(after=None)
    if not (text := Text.of(change.after or change.before or b"")):
        raise _InvalidStep("it is not a text file.")
    if "content" in step:
        if change.before and seen.get(change.path) != hashlib.sha256(change.before).hexdigest():
            raise _InvalidStep("it exists, and you had not seen all that is in it now. Use edits.")
        text = text.spliced(0, len(text.content), step["content"].removeprefix("\ufeff"))
    elif "line" in step and text.content:
        text = _patched(text, step)
    else:
        text = text.spliced(*_place(change, text, step["search"]), step["replace"])
    if "\0" in text.content:
        raise _InvalidStep("a text file can hold no NUL character.")
    try:
        return change._replace(after=text.encode())
    except UnicodeEncodeError as error:
        wrong = error.object[error.start]
        raise _InvalidStep(f"it is not saved as Unicode, and cannot hold {wrong!r}.") from None


def _patched(text: Text, hunk: Step) -> Text:
    """Apply a diff's hunk, whose lines match whole: at the line that it names, or where unique."""
    lines, at = re.findall(r"[^\n]*\n|[^\n]+", text.content), hunk["line"] - 1
    have = [each.rstrip("\r\n") for each in lines]
    wanted = hunk["search"].removesuffix("\n").split("\n") if hunk["search"] else []
    found = [n for n in range(len(have) + 1) if have[n : n + len(wanted)] == wanted]
    if at not in found and len(found) != 1:
        cause = "occur more than once. Include more" if found else "are not in it. Copy exactly"
        raise _InvalidStep(f"the lines {hunk['search'][:200]!r} {cause}.")
    at = at if at in found else found[0]
    start, end = (sum(map(len, lines[:n])) for n in (at, at + len(wanted)))
    is_open = at == len(lines) and not text.content.endswith("\n")
    return text.spliced(start, end, "\n" * is_open + hunk["replace"])


def _place(change: FileChange, text: Text, search: str) -> tuple[int, int]:
    if not search and not text.content:
        return 0, 0
    if change.after is None:
        raise _InvalidStep('there is no such file to edit. A new file goes in "files".')
    match text.places(search):
        case [place]:
            return place
        case []:
            raise _InvalidStep(f"the search text {search[:200]!r} is not in it. Copy it exactly.")
    raise _InvalidStep(
        f"the search text {search[:200]!r} occurs more than once. Include more lines."
    )


def _placeholder(change: FileChange) -> str | None:
    """A fault if the change has a new remark that stands in for text which it leaves out."""
    before, after = (Text.of(each or b"") or Text() for each in (change.before, change.after))
    old, new = ([line.strip() for line in each.plain.split("\n")] for each in (before, after))
    lost, known = len(old) - len(new), set(old)
    is_code = not change.path.lower().endswith(PROSE)
    for line, following in pairwise([*new, ""]):
        if line in known or len(line) > 200 or not (found := _REMARK.search(line)):
            continue
        remark = found[1] or found[2] or ""
        has_dots, says_so = _DOTS.search(remark), _STANDS_IN.search(remark)
        # The plainer the remark, the less needs to be missing for it to count. Where half of
        # a program is gone, so does any remark that introduces no code.
        if (
            (has_dots and says_so and (lost > 0 or is_code))
            or (says_so and lost >= 3)
            or ((has_dots or (is_code and not following)) and lost >= max(10, len(old) // 2))
        ):
            return (
                f"the line {line!r} stands for text that is left out, and would be deleted. "
                "Write all of the text, or use edits. If you mean to delete it, drop that line."
            )
    return None
