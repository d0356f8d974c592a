"""The conversation as its client had it."""

from collections.abc import Iterable, Iterator

from swarmlog.events import types as ev
from swarmlog.events.types import Event, Message
from swarmlog.projections.branch import on_branch


def unrefused(events: Iterable[Event]) -> Iterator[Event]:
    """The events without turns whose message did not pass the policies. Later additions stay."""
    held: list[Event] | None = None
    in_turn, messages = True, dict[int, Event]()
    for event in events:
        if isinstance(event, ev.InterruptedChecked) and event.policy is None:
            yield from filter(None, [messages.pop(event.message, None)])
        if isinstance(event, ev.TurnStarted):
            held = [] if event.unchecked else None
        elif isinstance(event, ev.Refused) and event.cause != "output" and not event.received:
            held = []
        if isinstance(event, ev.TurnStarted | ev.TurnResumed | ev.TurnEnded):
            in_turn = not isinstance(event, ev.TurnEnded)
        if held is None or not in_turn:
            yield event
        elif isinstance(event, ev.InputPassed):
            yield from held
            held = None
        else:
            held.append(event)
            if isinstance(event, Message):
                messages[event.seq] = event


def history(events: Iterable[Event]) -> list[Message]:
    """The messages that are left, once the edits among these events have dropped theirs."""
    events = [event for event in events if isinstance(event, Message | ev.TurnsDropped)]
    return [event for event in filter(on_branch(events), events) if isinstance(event, Message)]
