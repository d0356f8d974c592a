"""A plan: for each file that it changes, the exact bytes before and after."""

from base64 import b64decode, b64encode
from typing import Any, NamedTuple


class Change(NamedTuple):
    path: str
    before: bytes | None
    after: bytes | None
    """None, as for `before`, where there is no file."""
    mode: int | None = None
    """The permissions that it had."""

    @property
    def action(self) -> str:
        return "create" if self.before is None else "delete" if self.after is None else "modify"


class Plan(NamedTuple):
    folder: str
    summary: str
    changes: tuple[Change, ...]

    def plain(self) -> dict[str, Any]:
        changes = [[c.path, _text(c.before), _text(c.after), c.mode] for c in self.changes]
        return {"folder": self.folder, "summary": self.summary, "changes": changes}

    @classmethod
    def of(cls, plain: dict[str, Any]) -> "Plan":
        changes = (Change(p, _data(old), _data(new), m) for p, old, new, m in plain["changes"])
        return cls(plain["folder"], plain["summary"], tuple(changes))


def _text(data: bytes | None) -> str | None:
    return None if data is None else b64encode(data).decode()


def _data(text: str | None) -> bytes | None:
    return None if text is None else b64decode(text)
