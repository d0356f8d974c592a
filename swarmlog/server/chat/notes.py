"""What Chat Completions has no field for, and so must be said in an answer's text."""

import re

from swarmlog.projections.reply import Pending, Reply

WITHDRAWN = "[Please disregard the text above.]"
_WAITS = {"approval": "a person's approval", "operator": "a person to answer"}
_NOTE = re.compile(r"^\[(Waiting for|The answer was cancelled|Attached:)[^\]\n]*\]$", re.MULTILINE)


def notes_on(reply: Reply) -> list[str]:
    """A structured answer gets none, since it must parse."""
    names = (re.sub(r"[^\w .-]", "_", each.name) for each in reply.files)
    notes = [f"[Attached: {name}]" for name in names if reply.output is None]
    if reply.status == "waiting":
        notes.append(f"[{waiting_for(reply.pending)}]")
    if reply.status == "cancelled":
        notes.append("[The answer was cancelled.]")
    return notes


def waiting_for(calls: list[Pending]) -> str:
    kinds = dict.fromkeys(_WAITS.get(each.kind, "a task to finish") for each in calls)
    return f"Waiting for {', and for '.join(kinds)}."


def without_withdrawn(text: str) -> str:
    return text.rpartition(f"{WITHDRAWN}\n\n")[2]


def without_notes(text: str) -> str:
    return _NOTE.sub("", text)
