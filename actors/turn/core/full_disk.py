"""What a turn that is being stopped stores of a result for which the disk has no room."""

from swarmlog.actors.turn.core.changes import Changes
from swarmlog.events import types as ev
from swarmlog.events.codec import Blob
from swarmlog.events.references import blobs_named
from swarmlog.events.sizes import measure
from swarmlog.projections.state import SessionState

_KEPT_CHARS = 10_000
_KEPT_BYTES = 2**16
_NOTE = (
    "[The turn was stopped while the disk had no room for this result. Only its start is stored, "
    "without its files, large changes of state or large custom events.]\n"
)


def without_bulk(state: SessionState, changes: Changes) -> Changes | None:
    """The changes without their large parts, or None if they must wait for room as they are."""
    results = [each for each in changes if isinstance(each, ev.ToolResult)]
    if len(results) != 1 or (result := results[0]).content.startswith(_NOTE):
        return None
    if not state.around(result.call_id).turn.stop or measure(changes).bytes <= _KEPT_BYTES:
        return None
    lost = [each for each in changes if isinstance(each, ev.Event) and _is_bulk(each)]
    start = {"content": _NOTE + result.content[:_KEPT_CHARS], "whole": None, "files": ()}
    # The model must not take a change of state for made when it is not.
    outcome = "unknown" if any(type(each) is ev.StateChanged for each in lost) else result.outcome
    short = result.model_copy(update={**start, "rollup": None, "outcome": outcome})
    gone = set(map(id, lost))
    kept = [short if each is result else each for each in changes if id(each) not in gone]
    named = {name for each in kept if isinstance(each, ev.Event) for name in blobs_named(each)}
    return [each for each in kept if not isinstance(each, Blob) or each.digest in named]


def _is_bulk(event: ev.Event) -> bool:
    if isinstance(event, ev.StateChanged | ev.Custom):
        return measure(event, _KEPT_BYTES).bytes > _KEPT_BYTES
    return isinstance(event, ev.FileCreated)
