"""The conversation as its client had it."""

from collections.abc import Iterable, Iterator

from swarmlog.events import types as ev
from swarmlog.events.types import Event, Message
from swarmlog.events.values import TurnOptions
from swarmlog.projections.background import is_outcome
from swarmlog.projections.branch import on_branch
from swarmlog.projections.state import SessionState


def unrefused(events: Iterable[Event]) -> Iterator[Event]:
    """The events without turns whose message did not pass the policies, not always in order.

    Later additions stay, and so do an operator's words and the outcome of a background call.
    """
    held: list[Event] | None = None
    in_turn, messages = True, dict[int, Event]()
    for event in events:
        if isinstance(event, ev.InterruptedChecked) and event.policy is None:
            yield from filter(None, [messages.pop(event.message, None)])
        if isinstance(event, ev.TurnStarted):
            held = [] if event.unchecked and not (event.ask and is_outcome(event.ask)) else None
        elif isinstance(event, ev.Refused) and event.cause != "output" and not event.received:
            held = []
        if isinstance(event, ev.TurnStarted | ev.TurnResumed | ev.TurnEnded):
            in_turn = not isinstance(event, ev.TurnEnded)
        if held is None or not in_turn or (type(event) is Message and event.by):
            yield event
        elif isinstance(event, ev.InputPassed):
            yield from held
            held = None
        else:
            held.append(event)
            if isinstance(event, Message):
                messages[event.seq] = event


def unread_messages(state: SessionState) -> list[Message]:
    """What waits for its turn, each with the `seq` of the event that has stored it."""
    agent = state.answering or state.turn.agent
    return [
        message_from(each.text, each.ask, agent).stamped(
            each.seq, each.time, each.turn, each.commit
        )
        for each in state.unread
    ]


def message_from(text: str, ask: TurnOptions, agent: str, received: int | None = None) -> Message:
    return Message(
        role="system" if ask.notice else "user",
        text=text,
        agent=ask.agent or agent,
        files=ask.files,
        notice=ask.notice,
        received=received,
        metadata=ask.metadata,
    )


def history(events: Iterable[Event]) -> list[Message]:
    """The messages that are left, once the edits among these events have dropped theirs."""
    events = [event for event in events if isinstance(event, Message | ev.TurnsDropped)]
    return [event for event in filter(on_branch(events), events) if isinstance(event, Message)]
