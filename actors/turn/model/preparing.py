"""Preparing a model request, unless the turn is to go another way."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial

from swarmlog.actors.turn.budgets import has_budget, over_budget
from swarmlog.actors.turn.core import navigation
from swarmlog.actors.turn.core.setups import Setup
from swarmlog.actors.turn.flow import TurnFlow
from swarmlog.actors.turn.journal import Changes
from swarmlog.actors.turn.model.compaction import compact, summary_section
from swarmlog.actors.turn.model.review import text_of
from swarmlog.actors.turn.model.validation import EMPTY, fault_in, hooks_fault
from swarmlog.actors.turn.policies import delivered, ending_for_file
from swarmlog.actors.turn.step_context import Plan, StepContext, failure, performed
from swarmlog.definitions.agent import AgentDefinition, Offer
from swarmlog.events import ambient
from swarmlog.events import types as ev
from swarmlog.events.codec import unpack
from swarmlog.events.errors import Outage, RuntimeClosed, describe, suggestion
from swarmlog.events.types.models import LAST_TEXT
from swarmlog.events.values import DirectToolCall
from swarmlog.projections.request import as_message, in_call_order
from swarmlog.projections.state import PastTurn, Said, SessionState
from swarmlog.projections.window import (
    Window,
    less_hidden,
    lost_through,
    remembered,
    requested,
    seen_by,
    window_for,
)
from swarmlog.tools import user_code
from swarmlog.tools.hook_calls import HookFailed, passes_filter


def prepare_request(ctx: StepContext, state: SessionState) -> Plan:
    agent, settings, ask = ctx.agent(state), ctx.settings(state), state.turn.ask
    if ending := ending_for_file(ctx, state):
        return ending
    keep = settings.window
    is_special = (
        ask.options or ask.settings or ask.output or ask.model or ask.errand
        or agent.capabilities or agent.operator or callable(agent.instructions)
        or settings.compact or has_budget(settings) or not state.serves(keep)
        or ctx.hooks(state).history_filter or ctx.private(state).secrets or state.parent
    )  # fmt: skip
    if is_special:
        return partial(_prepare_special, ctx, state)
    if plan := _instead(ctx, state):
        return plan
    setup, turns = ctx.setups.usual(agent, state), seen_by(agent.name, remembered(state))
    return _request(ctx, state, setup, window_for(setup.event.model, state, turns, keep))


def _instead(ctx: StepContext, state: SessionState) -> Plan | None:
    turn = state.turn
    if plan := rescue(ctx, state):
        return plan
    if rolled_up := _rollups(turn.said):
        return partial(_deliver_rollup, ctx, state, "\n\n".join(rolled_up))
    if turn.model_calls >= ctx.settings(state).max_model_calls:
        return failure(
            f"The turn made {turn.model_calls} model calls without an answer (max_model_calls)."
        )
    return None


async def _deliver_rollup(ctx: StepContext, state: SessionState, text: str) -> Changes:
    """The model answers in place of a rollup that `validate_output` does not pass."""
    if fault := await hooks_fault(ctx, state, text):
        return [ev.ReplyRejected(agent=ctx.agent(state).name, text=text, reason=fault)]
    return await delivered(ctx, state, text)


def _rollups(said: Sequence[Said]) -> list[str]:
    """The answers that the last reply's calls have made of their results, if each has."""
    if not said or getattr(said[-1], "rollup", None) is None:
        return []
    answers: list[str] = []
    for event in reversed(in_call_order(said)):
        if type(event) is not ev.ToolResult:
            break
        if event.rollup is None:
            return []
        answers.insert(0, event.rollup)
    return answers


async def _prepare_special(ctx: StepContext, state: SessionState) -> Changes:
    agent, settings = ctx.agent(state), ctx.settings(state)
    state = await ctx.seeing(state, ctx.setups.reach(agent, settings))
    flow = TurnFlow(ctx, state, agent)

    async def workflow() -> Changes:
        if plan := await lead(ctx, flow) or _instead(ctx, state):
            return await performed(plan)
        if error := await over_budget(ctx, state):
            return failure(error)
        turns, model = await _filtered(ctx, state), ctx.choice(state, agent).model
        shown = window_for(model, state, turns, settings.window)
        is_compact = settings.compact and not state.turn.flushed_at
        hide = partial(_filtered_out, ctx, state)
        if is_compact and (summary := await compact(flow, lost_through(turns, shown), hide)):
            return summary
        offers = await flow.offers()
        if is_compact:
            offers.append(Offer(prompt=summary_section(state), varies=True))
        digest, secrets = state.turn.ask.output, ctx.secrets(state, agent)
        output = unpack(await ctx.host.log.blob(digest)) if digest else None
        instructions = await _instructions(agent, flow)
        setup = ctx.setups.special(agent, state, instructions, offers, secrets, output)
        return _request(ctx, state, setup, shown)

    return await flow.perform(workflow)


async def _filtered(ctx: StepContext, state: SessionState) -> list[PastTurn]:
    turns = remembered(state)
    if not ctx.hooks(state).history_filter:
        return seen_by(ctx.agent(state).name, turns)
    said = [each for turn in turns for each in turn.said]
    return less_hidden(turns, await _filtered_out(ctx, state, said))


async def _filtered_out(ctx: StepContext, state: SessionState, said: list[Said]) -> set[int]:
    if not (hook := ctx.hooks(state).history_filter):
        return set()
    whose = agent = ctx.agent(state).name
    asked = {}
    for event in said:
        whose = getattr(event, "agent", whose)
        if message := as_message(event, whose):
            asked[event.seq] = {"message": message, "agent": agent}
    title = "The hook history_filter"
    verdicts = await ctx.caller(state).decide_each(title, hook, list(asked.values()))
    return {
        seq for seq, each in zip(asked, verdicts, strict=True) if not passes_filter(title, each)
    }


async def _instructions(agent: AgentDefinition, flow: TurnFlow) -> str:
    if isinstance(instruct := agent.instructions, str):
        return instruct
    if inspect.signature(instruct).parameters:
        flow.context.check_deps()
        instruct = partial(instruct, flow.context)
    try:
        text = await user_code.call(instruct)
    except (RuntimeClosed, Outage):
        raise
    except Exception as error:
        raise HookFailed(
            f"The instructions of agent '{agent.name}' raised {describe(error)}"
        ) from error
    if not isinstance(text, str):
        raise HookFailed(f"The instructions of agent '{agent.name}' returned no text.")
    return text


def _request(ctx: StepContext, state: SessionState, setup: Setup, shown: Window) -> Changes:
    ctx.setup = setup
    asked = requested(state, setup.event, shown)
    return [asked] if setup.is_in_force(state.setup) else [*setup.blobs, setup.event, asked]


async def lead(ctx: StepContext, flow: TurnFlow) -> Changes:
    """Nothing if the model is to be asked."""
    if errand := flow.state.turn.ask.errand:
        return await _run_errand(flow.part("errand"), errand)
    if flow.agent.operator:
        return await _ask_operator(ctx, flow.part("operator"))
    for capability in flow.agent.capabilities:
        if answer := await capability.lead(flow.part(f"{capability.name}/lead")):
            return await delivered(ctx, flow.state, answer)
    return []


async def _run_errand(flow: TurnFlow, errand: DirectToolCall) -> Changes:
    has_begun = any(isinstance(each, ev.ToolResult) for each in flow.state.turn.step_results)
    if not (errand.hidden or has_begun) and errand.tool not in (tools := await flow.tools()):
        unknown = f"There is no tool '{errand.tool}'. {suggestion(errand.tool, tools)}"
        return failure(await flow.withheld(errand.tool) or unknown)
    result = await flow.call(errand.tool, errand.arguments)
    return [ev.StopRequested(status="done")] if result.outcome == "ok" else failure(result.content)


async def _ask_operator(ctx: StepContext, flow: TurnFlow) -> Changes:
    state, operator, swarm = flow.state, flow.agent, ctx.setups.swarm
    asked = next((each.text for each in state.turn.said if isinstance(each, ev.Message)), "")
    reason = "An operator is to answer."
    result = await flow.wait("operator", operator.name, {"text": asked}, reason, operator.timeout)
    if result.outcome == "ok":
        return await delivered(ctx, state, result.content)
    cause = "declined to answer" if result.outcome == "denied" else "did not answer in time"
    if (to := navigation.active(swarm, state)) == operator.name:
        to, move = navigation.behind(swarm, state), navigation.back(swarm, state, "back")
    else:
        move = navigation.follow(swarm, state, "back")
    if swarm.agent(to).operator:
        return failure(f"Operator '{operator.name}' {cause}.")
    briefing = ev.Briefed(text=f"'{operator.name}' {cause}. Tell the user, and help as you can.")
    return [*move, briefing]


def rescue(ctx: StepContext, state: SessionState) -> Plan | None:
    """None if the model is to be asked."""
    turn, settings = state.turn, ctx.settings(state)
    if not turn.last_invalid or turn.invalid <= settings.retries:
        return None
    if turn.rescued_after is not None:
        return None if turn.rescued_after == turn.model_calls else _given_up(ctx, state)
    if text := _last_text(turn.said):
        return partial(_answer_with, ctx, state, text)
    return _strategy(ctx, state)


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


async def _answer_with(ctx: StepContext, state: SessionState, text: str) -> Changes:
    """The client has been given this text, and the policies have passed it."""
    if await _is_valid(ctx, state, text):
        return [ev.Rescued(strategy=LAST_TEXT)]
    return await performed(_strategy(ctx, state))


async def _is_valid(ctx: StepContext, state: SessionState, text: str) -> bool:
    digest = state.turn.ask.output
    schema = unpack(await ctx.host.log.blob(digest)) if digest else None
    return not await fault_in(ctx, state, text, ctx.agent(state).tools, schema)


def _strategy(ctx: StepContext, state: SessionState) -> Plan:
    settings = ctx.settings(state)
    rescued = ev.Rescued(strategy=settings.rescue)
    if settings.rescue == "flush":
        return [rescued, ev.HistoryFlushed(), ev.Briefed(text=settings.flush_prompt)]
    if settings.rescue == "recomplete":
        return [rescued, ev.Briefed(text=settings.recomplete_prompt)]
    return partial(_custom, ctx, state, rescued)


async def _custom(ctx: StepContext, state: SessionState, rescued: ev.Rescued) -> Changes:
    hook, agent = ctx.hooks(state).rescue, ctx.agent(state)
    about = {"client": state.client, "agent": agent.name, "reason": _fault(state)}
    message = hook and await ctx.caller(state).decide("The hook rescue", hook, **about)
    if message is not None:
        text = text_of(message, "rescue")
        if await _is_valid(ctx, state, text):
            return [rescued, *await delivered(ctx, state, text)]
    return [rescued, *_given_up(ctx, state)]


def _given_up(ctx: StepContext, state: SessionState) -> Changes:
    text = ambient.random().choice(ctx.settings(state).placeholders)
    error = f"The model gave {state.turn.invalid} invalid replies. The last: {_fault(state)}"
    return [ev.Message(role="assistant", text=text, agent=ctx.agent(state).name), *failure(error)]


def _fault(state: SessionState) -> str:
    for event in reversed(state.turn.said):
        if isinstance(event, ev.ReplyRejected):
            return event.reason
        if isinstance(event, ev.ToolResult) and event.invalid:
            return event.content
    return ""
