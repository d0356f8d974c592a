"""Preparing a model request, unless the turn is to go another way."""

import inspect
from collections.abc import Sequence
from functools import partial

from swarmlog.actors.turn.budgets import has_budget, over_budget
from swarmlog.actors.turn.flow import TurnFlow
from swarmlog.actors.turn.journal import Changes
from swarmlog.actors.turn.model.compaction import compact, summary_section
from swarmlog.actors.turn.model.leading import lead
from swarmlog.actors.turn.model.rescue import rescue
from swarmlog.actors.turn.model.validation import hooks_fault
from swarmlog.actors.turn.policies import delivered, ending_for_file
from swarmlog.actors.turn.setups import Setup
from swarmlog.actors.turn.step_context import Plan, StepContext, failure, performed
from swarmlog.definitions.agent import AgentDefinition
from swarmlog.definitions.capabilities import Offer
from swarmlog.events import types as ev
from swarmlog.events.codec import unpack
from swarmlog.events.errors import Outage, RuntimeClosed, describe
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


def prepare_request(scene: StepContext, state: SessionState) -> Plan:
    agent, settings, ask = scene.agent(state), scene.settings(state), state.turn.ask
    if ending := ending_for_file(scene, state):
        return ending
    keep = settings.window
    is_special = (
        ask.options or ask.settings or ask.output or ask.model or ask.errand
        or agent.capabilities or agent.operator or callable(agent.instructions)
        or settings.compact or has_budget(settings) or not state.serves(keep)
        or scene.hooks(state).history_filter or scene.private(state).secrets or state.parent
    )  # fmt: skip
    if is_special:
        return partial(_prepare_special, scene, state)
    if plan := _instead(scene, state):
        return plan
    setup, turns = scene.setups.usual(agent, state), seen_by(agent.name, remembered(state))
    return _request(scene, state, setup, window_for(setup.event.model, state, turns, keep))


def _instead(scene: StepContext, state: SessionState) -> Plan | None:
    turn = state.turn
    if plan := rescue(scene, state):
        return plan
    if rolled_up := _rollups(turn.said):
        return partial(_deliver_rollup, scene, state, "\n\n".join(rolled_up))
    if turn.model_calls >= scene.settings(state).max_model_calls:
        return failure(
            f"The turn made {turn.model_calls} model calls without an answer (max_model_calls)."
        )
    return None


async def _deliver_rollup(scene: StepContext, state: SessionState, text: str) -> Changes:
    """The model answers in place of a rollup that `validate_output` does not pass."""
    if fault := await hooks_fault(scene, state, text):
        return [ev.ReplyRejected(agent=scene.agent(state).name, text=text, reason=fault)]
    return await delivered(scene, state, text)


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


async def _prepare_special(scene: StepContext, state: SessionState) -> Changes:
    agent, settings = scene.agent(state), scene.settings(state)
    state = await scene.seeing(state, scene.setups.reach(agent, settings))
    flow = TurnFlow(scene, state, agent)

    async def workflow() -> Changes:
        if plan := await lead(scene, flow) or _instead(scene, state):
            return await performed(plan)
        if error := await over_budget(scene, state):
            return failure(error)
        turns, model = await _filtered(scene, state), scene.choice(state, agent).model
        shown = window_for(model, state, turns, settings.window)
        is_compact = settings.compact and not state.turn.flushed_at
        hide = partial(_filtered_out, scene, state)
        if is_compact and (summary := await compact(flow, lost_through(turns, shown), hide)):
            return summary
        offers = await flow.offers()
        if is_compact:
            offers.append(Offer(prompt=summary_section(state)))
        digest, secrets = state.turn.ask.output, scene.secrets(state, agent)
        output = unpack(await scene.home.log.blob(digest)) if digest else None
        instructions = await _instructions(agent, flow)
        setup = scene.setups.special(agent, state, instructions, offers, secrets, output)
        return _request(scene, state, setup, shown)

    return await flow.perform(workflow)


async def _filtered(scene: StepContext, state: SessionState) -> list[PastTurn]:
    turns = remembered(state)
    if not scene.hooks(state).history_filter:
        return seen_by(scene.agent(state).name, turns)
    said = [each for turn in turns for each in turn.said]
    return less_hidden(turns, await _filtered_out(scene, state, said))


async def _filtered_out(scene: StepContext, state: SessionState, said: list[Said]) -> set[int]:
    if not (hook := scene.hooks(state).history_filter):
        return set()
    whose = agent = scene.agent(state).name
    asked = {}
    for event in said:
        whose = getattr(event, "agent", whose)
        if message := as_message(event, whose):
            asked[event.seq] = {"message": message, "agent": agent}
    title = "The hook history_filter"
    verdicts = await scene.caller(state).decide_each(title, hook, list(asked.values()))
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


def _request(scene: StepContext, state: SessionState, setup: Setup, shown: Window) -> Changes:
    scene.setup = setup
    asked = requested(state, setup.event, shown)
    return [asked] if setup.is_in_force(state.setup) else [*setup.blobs, setup.event, asked]
