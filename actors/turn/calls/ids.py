"""Call ids, which tools pass on as idempotency keys."""

import hashlib
import json
from collections.abc import Mapping
from itertools import count
from typing import Any

from swarmlog.actors.turn.step_context import StepContext
from swarmlog.events import types as ev
from swarmlog.events.plain import canonical
from swarmlog.projections.state import SessionState


class CallIds:
    """Gives the ids of a turn's next calls.

    An id is derived and not drawn, so that a turn which is restored from a backup, and makes the
    same call again, gives it the same id. The stream's random incarnation keeps other sessions'
    ids apart, those of forks too. A child's name is itself made of such an id, and unlike the
    child's incarnation it is the same after a restore.
    """

    def __init__(self, ctx: StepContext, state: SessionState) -> None:
        turn = state.turn
        self._place = ctx.session if state.parent else ctx.journal.incarnation, turn.number
        if turn.is_background:  # Its turn, which it cannot see, may make the same call.
            self._place = turn.calls[0].call.call_id, turn.number
        self._taken = {each.call.call_id for each in turn.calls}
        for event in (*turn.said, *turn.step_results):
            if type(event) is ev.ToolCall or type(event) is ev.ToolResult:
                self._taken.add(event.call_id)

    def next(self, tool: str, arguments: Mapping[str, Any]) -> str:
        # A model that is asked again may write equal arguments in another way.
        call = json.dumps([*self._place, tool, canonical(arguments)]).encode()
        for repeat in count():
            if (
                id := hashlib.sha256(b"%d %s" % (repeat, call)).hexdigest()[:24]
            ) not in self._taken:
                break
        self._taken.add(id)
        return id
