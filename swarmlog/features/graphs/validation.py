"""Carrying a proposal out in memory, to get a plan or to learn what is wrong with it."""

import hashlib
import os
import stat
from collections.abc import Mapping
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

from swarmlog.features.graphs.excerpts import MAX_FILE_BYTES
from swarmlog.features.graphs.plans import Change, Plan
from swarmlog.features.graphs.proposals import Proposal, Step
from swarmlog.features.graphs.syntax import syntax_fault
from swarmlog.features.graphs.texts import Text
from swarmlog.tools.workspace import OutOfBounds, Workspace

_MAX_NAME_BYTES = 255


class _Fault(Exception):
    pass


def validate(folder: str, proposal: Proposal, seen: Mapping[str, str]) -> dict[str, Any]:
    """A plan as plain data, or else `faults` and the files that they are in, as `wanted`.

    Args:
        seen: The hashes of the files that the model was shown in full.
    """
    space = Workspace(folder)
    changes: dict[str, Change] = {}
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
                raise _Fault(f"there is no such file. Did you mean {' or '.join(meant)}?")
            changes[path] = _changed(change, step, seen)
        except (_Fault, OutOfBounds) as error:
            faults.setdefault(path, str(error))
        except OSError as error:
            faults.setdefault(path, f"it cannot be read or made: {error.strerror}.")
    real = tuple(each for each in changes.values() if each.before != each.after)
    for change in real:
        above = (f"{each} would be a file." for each in _parents(change.path) if each in changes)
        if change.path not in faults and (fault := next(above, None) or syntax_fault(change)):
            faults[change.path] = fault
    if faults:
        said = [f"{path}: {each}" for path, each in faults.items()]
        return {"faults": said, "wanted": [*faults, *wanted]}
    return Plan(folder, proposal["summary"], real).plain()


def _namesakes(space: Workspace, path: str) -> list[str]:
    name = os.path.basename(path).casefold()
    found = (each for each in space.files() if os.path.basename(each).casefold() == name)
    return list(islice(found, 3))


def _parents(path: str) -> list[str]:
    return [str(each) for each in PurePosixPath(path).parents]


def _located(space: Workspace, step: Step) -> str:
    path = step["path"]
    if any(each < " " or each == "\x7f" for each in path):
        raise _Fault("a path can hold no control character.")
    if not os.path.lexists(space.root / path):
        path = path.strip().replace("\\", "/")
    if path.startswith("~/") or path.endswith("/"):
        raise _Fault("give the path of a file, relative to the project's folder.")
    real = space.resolve(path)
    if step.keys() == {"path"} and (space.root / path).is_symlink():
        raise _Fault("it is a link, and a plan deletes only files.")
    if any(len(os.fsencode(name)) > _MAX_NAME_BYTES for name in real.parts):
        raise _Fault("the name is too long.")
    return space.relative(real)


def _as_found(space: Workspace, path: str) -> Change:
    try:
        found = (space.root / path).stat()
    except FileNotFoundError:
        return Change(path, None, None)
    if not stat.S_ISREG(found.st_mode):
        raise _Fault("it is not a file.")
    if found.st_size > MAX_FILE_BYTES:
        raise _Fault(f"it is over {MAX_FILE_BYTES // 2**20} MB, too large for a plan.")
    data = (space.root / path).read_bytes()
    return Change(path, data, data, stat.S_IMODE(found.st_mode))


def _changed(change: Change, step: Step, seen: Mapping[str, str]) -> Change:
    if step.keys() == {"path"}:
        if change.before is None:
            raise _Fault("there is no such file to delete.")
        if change.after not in (None, change.before):
            raise _Fault("the plan both changes and deletes it.")
        return change._replace(after=None)
    if not (text := Text.of(change.after or change.before or b"")):
        raise _Fault("it is not a text file.")
    if "content" in step:
        if change.before and seen.get(change.path) != hashlib.sha256(change.before).hexdigest():
            raise _Fault("it exists, and you had not seen all that is in it now. Use edits.")
        text = text.spliced(0, len(text.content), step["content"].removeprefix("\ufeff"))
    else:
        text = text.spliced(*_place(change, text, step["search"]), step["replace"])
    if "\0" in text.content:
        raise _Fault("a text file can hold no NUL character.")
    try:
        return change._replace(after=text.encode())
    except UnicodeEncodeError as error:
        wrong = error.object[error.start]
        raise _Fault(f"it is not saved as Unicode, and cannot hold {wrong!r}.") from None


def _place(change: Change, text: Text, search: str) -> tuple[int, int]:
    if not search and not text.content:
        return 0, 0
    if change.after is None:
        raise _Fault('there is no such file to edit. A new file goes in "files".')
    match text.places(search):
        case [place]:
            return place
        case []:
            raise _Fault(f"the search text {search[:200]!r} is not in it. Copy it exactly.")
    raise _Fault(f"the search text {search[:200]!r} occurs more than once. Include more lines.")
