"""What happens once a model has used up its tries: the strategy, once, and then a placeholder."""

from collections.abc import Callable, Sequence
from functools import partial

from swarmlog.actors.turn.journal import Changes
from swarmlog.actors.turn.model.review import text_of
from swarmlog.actors.turn.model.validation import EMPTY, fault_in
from swarmlog.actors.turn.policies import delivered
from swarmlog.actors.turn.step_context import Plan, StepContext, failure, performed
from swarmlog.events import ambient
from swarmlog.events import types as ev
from swarmlog.events.codec import unpack
from swarmlog.events.types.models import LAST_TEXT
from swarmlog.projections.state import Said, SessionState


def rescue(scene: StepContext, state: SessionState) -> Plan | None:
    """None if the model is to be asked."""
    turn, settings = state.turn, scene.settings(state)
    if not turn.last_invalid or turn.invalid <= settings.retries:
        return None
    if turn.rescued_after is not None:
        return None if turn.rescued_after == turn.model_calls else _given_up(scene, state)
    if text := _last_text(turn.said):
        return partial(_answer_with, scene, state, text)
    return _strategy(scene, state)


def _last_text(said: Sequence[Said]) -> str | None:
    """The text that came with the last calls, if they went well and only empty replies followed."""
    rest = [each for each in said if type(each) is not ev.ModelReplied]
    runs: tuple[Callable[[Said], bool], ...] = (
        lambda event: type(event) is ev.ReplyRejected and event.reason == EMPTY,
        lambda event: type(event) is ev.ToolResult and event.outcome == "ok" and not event.handoff,
        lambda event: type(event) is ev.ToolCall,
    )
    for belongs in runs:
        if not (rest and belongs(rest[-1])):
            return None
        while rest and belongs(rest[-1]):
            rest.pop()
    last = rest[-1] if rest else None
    return last.text if type(last) is ev.Message and last.role == "assistant" else None


async def _answer_with(scene: StepContext, state: SessionState, text: str) -> Changes:
    """The client has been given this text, and the policies have passed it."""
    if await _is_valid(scene, state, text):
        return [ev.Rescued(strategy=LAST_TEXT)]
    return await performed(_strategy(scene, state))


async def _is_valid(scene: StepContext, state: SessionState, text: str) -> bool:
    digest = state.turn.ask.output
    schema = unpack(await scene.home.log.blob(digest)) if digest else None
    return not await fault_in(scene, state, text, scene.agent(state).tools, schema)


def _strategy(scene: StepContext, state: SessionState) -> Plan:
    settings = scene.settings(state)
    rescued = ev.Rescued(strategy=settings.rescue)
    if settings.rescue == "flush":
        return [rescued, ev.HistoryFlushed(), ev.Briefed(text=settings.flush_prompt)]
    if settings.rescue == "recomplete":
        return [rescued, ev.Briefed(text=settings.recomplete_prompt)]
    return partial(_custom, scene, state, rescued)


async def _custom(scene: StepContext, state: SessionState, rescued: ev.Rescued) -> Changes:
    hook, agent = scene.hooks(state).rescue, scene.agent(state)
    about = {"client": state.client, "agent": agent.name, "reason": _fault(state)}
    message = hook and await scene.caller(state).decide("The hook rescue", hook, **about)
    if message is not None:
        text = text_of(message, "rescue")
        if await _is_valid(scene, state, text):
            return [rescued, *await delivered(scene, state, text)]
    return [rescued, *_given_up(scene, state)]


def _given_up(scene: StepContext, state: SessionState) -> Changes:
    text = ambient.random().choice(scene.settings(state).placeholders)
    error = f"The model gave {state.turn.invalid} invalid replies. The last: {_fault(state)}"
    return [ev.Message(role="assistant", text=text, agent=scene.agent(state).name), *failure(error)]


def _fault(state: SessionState) -> str:
    for event in reversed(state.turn.said):
        if isinstance(event, ev.ReplyRejected):
            return event.reason
        if isinstance(event, ev.ToolResult) and event.invalid:
            return event.content
    return ""
