"""A plan, which holds the exact bytes of each file before and after, and its unified diff."""

import difflib
import os
import re
from base64 import b64decode, b64encode
from collections.abc import Iterator
from typing import Any, NamedTuple

from swarmlog.features.graphs.texts import Text

_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class FileChange(NamedTuple):
    path: str
    before: bytes | None
    after: bytes | None
    """`before` and `after` are None if the file does not exist then."""
    mode: int | None = None
    """The permissions of the file before the change."""

    @property
    def action(self) -> str:
        return "create" if self.before is None else "delete" if self.after is None else "modify"


class Plan(NamedTuple):
    folder: str
    summary: str
    changes: tuple[FileChange, ...]

    def plain(self) -> dict[str, Any]:
        changes = [[c.path, _text(c.before), _text(c.after), c.mode] for c in self.changes]
        return {"folder": self.folder, "summary": self.summary, "changes": changes}

    @classmethod
    def of(cls, plain: dict[str, Any]) -> "Plan":
        changes = (FileChange(p, _data(old), _data(new), m) for p, old, new, m in plain["changes"])
        return cls(plain["folder"], plain["summary"], tuple(changes))


def _text(data: bytes | None) -> str | None:
    return None if data is None else b64encode(data).decode()


def _data(text: str | None) -> bytes | None:
    return None if text is None else b64decode(text)


def patch(plan: Plan) -> bytes:
    """Return a diff of the files' exact bytes, for `git apply`.

    Only empty files get git's header, since in a repository's subfolder git passes over what has
    one. They come last, or the next file's lines would be read as theirs.
    """
    parts: list[str] = []
    for change in sorted(plan.changes, key=lambda each: not (each.before or each.after)):
        path, before, after = os.fsencode(change.path), change.before or b"", change.after or b""
        parts += _lines(change, *(each.decode("latin-1") for each in (path, before, after)))
    return "".join(parts).encode("latin-1")


def readable(plan: Plan) -> str:
    """Return a diff of the files' text, for people."""
    parts: list[str] = []
    for change in plan.changes:
        before, after = (Text.of(each or b"") for each in (change.before, change.after))
        if before and after:
            parts += _lines(change, change.path, before.plain, after.plain)
        else:
            parts.append(f"Binary file {change.path}: {change.action}\n")
    return "".join(parts)


def _lines(change: FileChange, path: str, before: str, after: str) -> Iterator[str]:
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
