"""Reading a session's events as turns: what each was given, and what came of it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from swarmlog.definitions.signature import InvalidArguments
from swarmlog.definitions.swarm import Swarm
from swarmlog.definitions.tool import AnyTool
from swarmlog.evaluation.report import CallMade, TurnOutcome, Verdict
from swarmlog.events import types as ev
from swarmlog.events.values import NO_USAGE, TurnOptions
from swarmlog.read_models.prices import Prices, rounded

_BEGINNINGS = ev.ToolStarted, ev.CallWaiting, ev.CallBackgrounded


class RecordedTurn(NamedTuple):
    session: Sequence[ev.Event]
    """All of the session's events. A background call has its result after its turn."""
    start: ev.TurnStarted
    end: ev.TurnEnded | None
    ask: TurnOptions

    @property
    def events(self) -> Sequence[ev.Event]:
        return self.session[self.start.seq - 1 : self.end.seq if self.end else None]

    @property
    def is_imported(self) -> bool:
        first = self.session[0]
        return bool(vars(first).get("imported")) and first.commit == self.start.commit

    @property
    def message(self) -> ev.Message | None:
        said = (e for e in self.events if isinstance(e, ev.Message | ev.ToolCall))
        first = next(said, None)
        return first if type(first) is ev.Message and first.role != "assistant" else None

    def has_answer(self, swarm: Swarm) -> bool:
        """Whether an agent has answered a message in it, which today's agent can be given too."""
        is_ended = self.end is not None and self.end.status in ("done", "refused")
        return is_ended and bool(self.message) and not swarm.agent(self.start.agent).operator

    def arrivals(self) -> list[tuple[int, ev.Message]]:
        """The messages that joined the turn, each after the number of replies that preceded it."""
        found, replies, is_replying, first = [], 0, False, self.message
        for event in self.events:
            is_message = type(event) is ev.Message
            if type(event) is ev.Message and (event.role != "assistant" or event.by):
                found += [(replies, event)] if event is not first else []
                is_replying = False
            elif not self.is_imported:
                replies += type(event) is ev.ModelReplied
            else:  # An import holds only what the replies said and called.
                was_replying, is_replying = is_replying, is_message or type(event) is ev.ToolCall
                replies += is_replying and not was_replying
        return found


def recorded_turns(events: Sequence[ev.Event]) -> Iterator[RecordedTurn]:
    """A fork's copies are left out, since they are turns of its source."""
    copied = max((each.seq for each in events if type(each) is ev.Forked), default=0)
    asks = {each.turn: each.ask for each in events if type(each) is ev.MessageQueued}
    ends: dict[int, ev.TurnEnded | None] = {}
    for event in events:
        if isinstance(event, ev.TurnEnded | ev.TurnResumed):
            ends[event.turn] = event if type(event) is ev.TurnEnded else None
    for event in events[copied:]:
        if type(event) is ev.TurnStarted:
            yield RecordedTurn(events, event, ends.get(event.turn), event.ask or asks[event.turn])


def own_calls(events: Sequence[ev.Event]) -> list[ev.ToolCall]:
    """The calls that the turn itself made, without those inside a tool that is a workflow."""
    return [each for each in events if type(each) is ev.ToolCall and not each.parent]


def admitted_calls(turn: RecordedTurn, swarm: Swarm) -> list[ev.ToolCall]:
    """The calls, less those that were turned down before they could start or wait."""
    events = turn.events
    if turn.is_imported:
        # An import does not say which ran, and most formats mark an error only in its text.
        results = (each for each in events if type(each) is ev.ToolResult)
        failed = {e.call_id for e in results if "error" in f"{e.outcome} {e.content[:100]}".lower()}
        calls = own_calls(events)
        return [e for e in calls if e.call_id not in failed or _fits(e, tool_of(swarm, e))]
    begun = {each.call_id for each in events if isinstance(each, _BEGINNINGS)}
    failed = {e.call_id for e in events if type(e) is ev.ToolResult and e.outcome == "error"}
    return [each for each in own_calls(events) if each.call_id not in failed - begun]


def tool_of(swarm: Swarm, call: ev.ToolCall) -> AnyTool | None:
    return swarm.agent(call.agent).tools.get(call.tool)


def _fits(call: ev.ToolCall, tool: AnyTool | None) -> bool:
    return not call.unreadable and (tool is None or _parsed(call, tool) is not None)


def _parsed(call: ev.ToolCall, tool: AnyTool) -> dict[str, Any] | None:
    try:
        return tool.parse(call.arguments)
    except InvalidArguments:
        return None


def is_same_call(recorded: ev.ToolCall, today: ev.ToolCall, tool: AnyTool | None) -> bool:
    """Arguments are equal if the tool would get the same values. A hand-off takes none."""
    if (recorded.tool, recorded.question) != (today.tool, today.question):
        return False
    if today.handoff or today.question or recorded.arguments == today.arguments:
        return True
    values = _parsed(today, tool) if tool else None
    return bool(tool and values is not None and _parsed(recorded, tool) == values)


class Side(NamedTuple):
    outcome: TurnOutcome
    calls: list[ev.ToolCall]


def side_of(turn: RecordedTurn, swarm: Swarm, prices: Prices, new: Sequence[str] = ()) -> Side:
    """`new` has the ids of the calls for which an evaluation has stopped the turn."""
    events, end = turn.events, turn.end
    assert end
    counted = {*new, *(each.call_id for each in admitted_calls(turn, swarm))}
    calls = [each for each in own_calls(events) if each.call_id in counted and not each.question]
    outcomes = {
        each.call_id: each.outcome
        for each in events
        if type(each) is ev.ToolResult and not (new and each.outcome == "cancelled")
    }
    agent, said = turn.start.agent, list[str]()
    for event in events:
        if type(event) is ev.Message and event.role == "assistant" and not event.by:
            said.append(event.text)
        elif type(event) is ev.AgentChanged and event.by != "code":
            agent = event.agent
    paid = [each for each in events if isinstance(each, ev.ModelReplied | ev.ModelConsulted)]
    paid = [each for each in paid if vars(each).get("step", True)]  # The rest follow other turns.
    costs = [prices.cost(each.model, each.usage, each.time) for each in paid]
    is_priced = None not in costs and not turn.is_imported
    outcome = TurnOutcome(
        text=said[-1] if said else "",
        said=said,
        calls=[
            CallMade(
                tool=each.tool,
                arguments=each.arguments,
                outcome=None if each.call_id in new else outcomes.get(each.call_id),
                handoff=each.handoff,
            )
            for each in calls
        ],
        agent=agent,
        status="diverged" if new else end.status,
        error=end.error,
        usage=sum((each.usage for each in paid), NO_USAGE),
        cost=rounded(sum(filter(None, costs))) if is_priced else None,
    )
    return Side(outcome, calls)


def compare(before: Side, after: Side, swarm: Swarm) -> tuple[Verdict, list[str], list[str]]:
    """The verdict, and the tools of the added and the dropped calls. Their order does not count."""
    old, new = before.outcome, after.outcome
    if new.status == "failed":
        return "failed", [], []
    left, added = list(before.calls), []
    for call in after.calls:
        tool = tool_of(swarm, call)
        if same := next((each for each in left if is_same_call(each, call, tool)), None):
            left.remove(same)
        else:
            added.append(call.tool)
    has_moved = swarm.agent(old.agent).name != new.agent
    if added or left or has_moved or old.status != new.status:
        return "diverged", added, [each.tool for each in left]
    is_same = [*map(str.strip, old.said)] == [*map(str.strip, new.said)]
    return "same" if is_same else "reworded", [], []
