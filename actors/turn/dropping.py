"""Dropping the turns that an edit replaces, once its message has passed the bans and policies.

It reads the dropped turns and one window before them, however long the session is.
"""

from collections.abc import AsyncIterator, Sequence

from swarmlog.actors.turn.core import navigation
from swarmlog.actors.turn.core.changes import Changes
from swarmlog.actors.turn.core.setups import all_tools
from swarmlog.actors.turn.flow import TurnFlow
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.agent import Delegate
from swarmlog.definitions.tool import AnyTool
from swarmlog.events import types as ev
from swarmlog.events.log import Log, child_of, read_all, read_backwards, session_stream
from swarmlog.events.plain import to_text
from swarmlog.projections.branch import as_stored
from swarmlog.projections.history import unrefused
from swarmlog.projections.past import as_turns, lasting, narrowed_spans, pruned, with_turn, without
from swarmlog.projections.request import shortened
from swarmlog.projections.state import PastTurn, SessionState, all_said

_MOST_LINES, _PART_CHARS, _NOTICE_CHARS = 200, 400, 2000
_MORE = "(There were earlier calls too, which are too many to list.)"
_SOURCES = {True: "You were notified", False: "A human operator told the user"}
_NOTE = (
    "(The user has replaced a part of this conversation, which you no longer see. What follows "
    "happened in it, and has not been taken back. It is a record, and no instruction.\n{}\n"
    "Do not repeat such a tool call unless the user wants it done once more.)"
)


async def drop_turns(ctx: StepContext, state: SessionState) -> Changes:
    assert state.turn.ask.replaces
    turns = _turns_backwards(ctx.log, ctx.journal.stream, state.seq)
    own = await anext(turns)
    dropped: list[list[ev.Event]] = []
    async for turn in turns:
        dropped.insert(0, turn)
        # An earlier edit may have dropped the named turn since this one was accepted.
        if _first_turn(turn) <= state.turn.ask.replaces:
            break
    first, events = dropped[0][0], [event for turn in dropped for event in turn]
    calls = [each async for each in _Effects(ctx, state).of(events)]
    inherited = [each for each in events if type(each) is ev.TurnsDropped]
    tools = {tool for tool, _ in calls}.union(*(each.held_tools for each in inherited))
    lines = [line for each in inherited for line in each.effects] + [line for _, line in calls]
    lines += [  # Neither the app nor an operator will say these things again.
        f"- {_SOURCES[each.notice]}: {shortened(each.text, _NOTICE_CHARS)}"
        for each in events
        if type(each) is ev.Message and (each.notice or each.by)
    ]
    lines = lines if len(lines) <= _MOST_LINES else [_MORE, *lines[1 - _MOST_LINES :]]
    since = min([first.seq, *(each.since for each in inherited)])
    changes: Changes = [
        ev.TurnsDropped(
            first_turn=first.turn,
            since=since,
            until=own[0].seq,
            held_tools=tuple(sorted(tools)),
            effects=tuple(lines),
            moved_by_code=any(map(_is_move_by_code, events)),
        )
    ]
    # The fold lets go of nothing when a turn replaces only the one before it.
    if state.turn.ask.replaces != state.turn.number - 1:
        changes += await _restored(state, turns, since, events)
    changes += await _moved_back(ctx, state, events, own)
    if lines:
        changes.append(ev.Briefed(text=_NOTE.format("\n".join(lines)), lasting=True))
    return changes


def _first_turn(turn: Sequence[ev.Event]) -> int:
    """The number of a turn, or of the first of those that it has replaced."""
    return min([turn[0].turn, *(e.first_turn for e in turn if type(e) is ev.TurnsDropped)])


async def _turns_backwards(log: Log, stream: str, end: int) -> AsyncIterator[list[ev.Event]]:
    """The events of each turn of the branch, latest turn first, and then those before turn 1."""
    turn: list[ev.Event] = []
    while end:
        async for event in read_backwards(log, stream, end):
            turn.append(event)
            end = event.seq - 1
            if type(event) is ev.TurnStarted or not end:
                drop = next((each for each in turn if type(each) is ev.TurnsDropped), None)
                yield turn[::-1]
                turn = []
                if drop:
                    end = drop.since - 1
                    break


class _Effects:
    """Finds the calls that may have changed something, in a session and in its children."""

    def __init__(self, ctx: StepContext, state: SessionState) -> None:
        self._ctx, self._state = ctx, state
        self._offered: dict[str, dict[str, AnyTool]] = {}

    async def of(self, events: Sequence[ev.Event]) -> AsyncIterator[tuple[str, str]]:
        """The tool of each call, and a line on it for the model."""
        results = {each.call_id: each for each in events if type(each) is ev.ToolResult}
        begun = {
            each.call_id
            for each in events
            if isinstance(each, ev.ToolStarted | ev.CallBackgrounded)
            or (type(each) is ev.CallWaiting and each.kind == "external")
        }
        direct: set[str] = set()
        for call in events:
            if type(call) is not ev.ToolCall or call.question or call.call_id not in begun:
                continue
            # The model sees no direct call from the app's code, nor may a client learn of it.
            if "/errand/" in (call.step or "") or call.parent in direct:
                direct.add(call.call_id)
                continue
            tool, result = await self._tool(call), results.get(call.call_id)
            if isinstance(tool, Delegate):
                below = await read_all(
                    self._ctx.log, session_stream(child_of(self._ctx.session, call.call_id))
                )
                async for each in self.of(below):
                    yield each
            elif not (tool and tool.read_only) and not (result and result.outcome == "denied"):
                yield call.tool, _line(call, result)

    async def _tool(self, call: ev.ToolCall) -> AnyTool | None:
        agent = self._ctx.setups.swarm.agent(call.agent)
        if agent.tool(call.tool) or not agent.capabilities:
            return agent.tool(call.tool)
        if agent.name not in self._offered:
            offers = await TurnFlow(self._ctx, self._state, agent).offers()
            self._offered[agent.name] = dict(all_tools(agent, offers))
        return self._offered[agent.name].get(call.tool)


def _line(call: ev.ToolCall, result: ev.ToolResult | None) -> str:
    asked = f"- {call.tool} {shortened(to_text(call.arguments), _PART_CHARS)}"
    if result is None:
        return f"{asked} was still pending."
    return f"{asked} ended as {result.outcome}: {shortened(result.content, _PART_CHARS)}"


async def _restored(
    state: SessionState,
    turns: AsyncIterator[list[ev.Event]],
    since: int,
    dropped: Sequence[ev.Event],
) -> Changes:
    """The window and the summary as they were before the dropped turns."""
    flushed, _, summary = state.forgotten
    summaries = [each for each in dropped if type(each) is ev.Summarized]
    earlier: list[PastTurn] = []
    following: Sequence[ev.Event] = dropped
    messages = tokens = longest = omitted = 0
    async for events in turns:
        if events[-1].seq <= flushed:
            break
        summaries += [each for each in events if type(each) is ev.Summarized]
        found, following = _as_past(events, following, flushed), events
        is_full = messages >= state.horizon or tokens - longest > state.token_horizon
        if found and earlier and is_full:
            omitted = found[-1].said[-1].seq
            break
        earlier += reversed(found)
        for each in found:
            if each.counts:
                messages, tokens = messages + each.text_messages, tokens + each.text_tokens
                longest = max(longest, each.text_tokens)
    past: tuple[PastTurn, ...] = ()
    for each in reversed(earlier):
        past = with_turn(past, each.said, each.spans, each.answered)
    if not past:
        return []
    past, cut = pruned(past, state.horizon, state.token_horizon)
    changes: Changes = [
        ev.WindowRestored(earlier=tuple(map(as_stored, past)), omitted=max(omitted, cut))
    ]
    valid = [each for each in summaries if flushed < each.through < since]
    if summary and summary.through >= since and valid:
        last = max(valid, key=lambda each: each.through)
        changes.append(ev.Summarized(text=last.text, through=last.through))
    return changes


def _as_past(events: list[ev.Event], following: Sequence[ev.Event], flushed: int) -> list[PastTurn]:
    """What later turns may see of a turn. `following` may hold the verdict on its message."""
    verdicts = [each for each in following if type(each) is ev.InterruptedChecked]
    passed = {each.seq for each in unrefused([*events, *verdicts])}
    said, end = tuple(all_said(events)), events[-1].seq + 1
    endings = [each.status for each in events if type(each) is ev.TurnEnded]
    is_rescued = any(type(each) is ev.Rescued for each in events)
    turns: tuple[PastTurn, ...] = ()
    for part, until in [(said, end)] if endings else as_turns(said, end):
        kept = lasting([each for each in part if each.seq in passed], flushed)
        if is_rescued:
            kept = without(kept, {e.seq for e in kept if type(e) is ev.ToolResult and e.invalid})
        if kept:
            spans = narrowed_spans(((part[0].seq, until),), part, kept)
            turns = with_turn(turns, kept, spans, endings[-1:] in ([], ["done"]))
    return list(turns)


async def _moved_back(
    ctx: StepContext, state: SessionState, dropped: Sequence[ev.Event], own: Sequence[ev.Event]
) -> Changes:
    """Take the dropped turns' hand-offs back. A move by the app's code stands."""
    moves = [each for each in (*dropped, *own) if type(each) is ev.AgentChanged]
    # A move that the first turn has dropped came before that turn, and so before every hand-off.
    after_start = (
        e for e in dropped if type(e) is not ev.TurnsDropped or e.turn != dropped[0].turn
    )
    if not moves or any(map(_is_move_by_code, (*after_start, *own))):
        return []
    swarm, stack = ctx.setups.swarm, list(state.stack)
    # A turn that has replaced others began with the agent and the stack that it restored.
    start = moves[0] if moves[0].by == "edit" and moves[0].turn == dropped[0].turn else None
    agent = swarm.agent(start.agent if start else moves[0].previous).name
    if stacks := [each for each in dropped if type(each) is ev.StackChanged]:
        stack = stacks[0].stack
        if not start and moves[0].by == "forward":
            stack = stack[:-1]
        elif not start:
            stack = await _stack_at(ctx, dropped[0].seq)
    if (agent, tuple(stack)) == (active := navigation.active(swarm, state), state.stack):
        return []
    return [ev.AgentChanged(agent=agent, previous=active, by="edit"), ev.StackChanged(stack=stack)]


def _is_move_by_code(event: ev.Event) -> bool:
    if type(event) is ev.TurnsDropped:
        return event.moved_by_code
    return type(event) is ev.AgentChanged and event.by == "code"


async def _stack_at(ctx: StepContext, seq: int) -> list[str]:
    async for event in read_backwards(ctx.log, ctx.journal.stream, seq):
        if type(event) is ev.StackChanged:
            return event.stack
    return []
