"""A call's result as events."""

from typing import Any

from swarmlog.actors.turn.journal import Changes
from swarmlog.definitions.settings import Settings
from swarmlog.events import types as ev
from swarmlog.events.codec import Blob
from swarmlog.events.values import Outcome
from swarmlog.projections.state import OpenCall

DENIED = "The call was denied, and did not run."


def result(
    call: OpenCall, outcome: Outcome, content: str, settings: Settings, **fields: Any
) -> Changes:
    blobs: Changes = []
    # A routine needs all of a result, and no model sees it.
    if not call.call.step and (rest := len(content) - settings.shown_result_chars) > 0:
        blobs.append(whole := Blob.of(content))
        fields["whole"] = whole.digest
        content = f"{content[: settings.shown_result_chars]}\n[{rest:,} more characters not shown]"
    event = ev.ToolResult(
        call_id=call.call.call_id,
        outcome=outcome,
        content=content,
        waited=call.waiting is not None,
        handoff=call.call.handoff,
        step=call.call.step,
        **fields,
    )
    return [*blobs, event]
