"""A plan as a unified diff."""

import difflib
import os
import re
from collections.abc import Iterator

from swarmlog.features.graphs.plans import Change, Plan
from swarmlog.features.graphs.texts import Text

_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def patch(plan: Plan) -> bytes:
    """The files' own bytes, for `git apply`.

    Only empty files get git's header, since in a repository's subfolder git passes over what has
    one. They come last, or the next file's lines would be read as theirs.
    """
    parts: list[str] = []
    for change in sorted(plan.changes, key=lambda each: not (each.before or each.after)):
        path, before, after = os.fsencode(change.path), change.before or b"", change.after or b""
        parts += _lines(change, *(each.decode("latin-1") for each in (path, before, after)))
    return "".join(parts).encode("latin-1")


def readable(plan: Plan) -> str:
    """The files' text, for people."""
    parts: list[str] = []
    for change in plan.changes:
        before, after = (Text.of(each or b"") for each in (change.before, change.after))
        if before and after:
            parts += _lines(change, change.path, before.plain, after.plain)
        else:
            parts.append(f"Binary file {change.path}: {change.action}\n")
    return "".join(parts)


def _lines(change: Change, path: str, before: str, after: str) -> Iterator[str]:
    old, new = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    if not (before or after):
        mode = "100755" if (change.mode or 0) & 0o100 else "100644"
        yield f"diff --git {old} {new}\n"
        yield f"{'new' if change.before is None else 'deleted'} file mode {mode}\n"
        return
    end = "\t" if " " in path else ""
    old = "/dev/null" if change.before is None else old + end
    new = "/dev/null" if change.after is None else new + end
    for line in difflib.unified_diff(_LINE.findall(before), _LINE.findall(after), old, new):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _quoted(path: str) -> str:
    escaped = re.sub(r'[\x00-\x1f"\\]', lambda found: f"\\{ord(found[0]):03o}", path)
    return path if escaped == path else f'"{escaped}"'
