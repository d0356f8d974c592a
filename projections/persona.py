"""The persona's notes about a client: how they are stored, and how a model's reply changes them."""

from collections.abc import Collection
from typing import Any

from swarmlog.projections.model_json import read_json

STATE, KEY = "memory:client", "persona"
"""The state that holds the notes, and their key in it."""
PURPOSE = "memory"
"""The purpose of the model calls that write notes."""
MAX_NOTES, MAX_NOTE_CHARS = 50, 300


def notes_in(memory: dict[str, Any]) -> list[str]:
    return _lines(memory.get(KEY))[-MAX_NOTES:]


def parse_change(reply: str) -> tuple[list[str], list[str]] | None:
    """Give the notes to add and to remove. A model that ignores the schema gives a note a line."""
    if "{" not in reply:
        return _lines([line.lstrip("-*• ") for line in reply.splitlines()]), []
    try:
        change = read_json(reply, max_nesting=4)
    except ValueError:
        return None
    if not isinstance(change, dict):
        return None
    return _lines(change.get("add")), _lines(change.get("remove"))


def changed(add: list[str], remove: Collection[str], memory: dict[str, Any]) -> dict[str, Any]:
    new = {each.casefold(): each for each in add}
    gone = {each.casefold() for each in remove} | new.keys()
    kept = [each for each in notes_in(memory) if each.casefold() not in gone]
    return memory | {KEY: [*kept, *new.values()][-MAX_NOTES:]}


def _lines(given: Any) -> list[str]:
    """Each note is one line, so that none can pass for a section of the prompt."""
    texts = [each for each in (given if isinstance(given, list) else [given]) if type(each) is str]
    return [line for each in texts if (line := " ".join(each.split())[:MAX_NOTE_CHARS].rstrip())]
