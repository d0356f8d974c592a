"""The effects that stand between a turn and its next model request.

They build a request that needs users' code or the log, let code, a person or a capability lead the
turn, and give the answers that come from elsewhere than the model.
"""

from functools import partial

from swarmlog.actors.turn.agent_functions import instructions_of, resolved
from swarmlog.actors.turn.budgets import over_budget
from swarmlog.actors.turn.core import background, navigation, planning
from swarmlog.actors.turn.core.changes import Changes, failure
from swarmlog.actors.turn.flow import TurnFlow
from swarmlog.actors.turn.model.calling import text_of
from swarmlog.actors.turn.model.compaction import compact, summary_section
from swarmlog.actors.turn.model.validation import hooks_fault, output_schema, rejection_of
from swarmlog.actors.turn.policies import delivered
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.agent import Offer
from swarmlog.events import types as ev
from swarmlog.events.errors import suggestion
from swarmlog.events.types.models import LAST_TEXT
from swarmlog.events.values import DirectToolCall
from swarmlog.projections.request import as_message
from swarmlog.projections.state import PastTurn, Said, SessionState
from swarmlog.projections.window import (
    less_hidden,
    lost_through,
    remembered,
    seen_by,
    window_for,
)
from swarmlog.tools.hook_calls import passes_filter


async def build_request(ctx: StepContext, state: SessionState) -> Changes:
    agent, settings = ctx.agent(state), ctx.settings(state)
    state = await ctx.seeing(state, ctx.setups.reach(agent, settings))
    flow = TurnFlow(ctx, state, agent)

    async def workflow() -> Changes:
        if plan := await _lead(ctx, flow) or planning.instead_of_request(state, ctx.env(state)):
            return await ctx.perform(plan)
        if error := await over_budget(ctx, state):
            return failure(error)
        chosen = await resolved(ctx, state, agent)
        turns, model = await _filtered(ctx, state), ctx.choice(state, chosen).model
        shown = window_for(model, state, turns, settings.window)
        is_compact = settings.compact and not state.turn.flushed_at
        hide = partial(_filtered_out, ctx, state)
        if is_compact and (summary := await compact(flow, lost_through(turns, shown), hide)):
            return summary
        offers = await flow.offers()
        if is_compact:
            offers.append(Offer(prompt=summary_section(state), varies=True))
        if pending := background.prompt_section(state, agent):
            offers.append(Offer(prompt=pending, varies=True))
        secrets, output = ctx.secrets(state, agent), await output_schema(ctx, state)
        instructions = await instructions_of(ctx, state, agent)
        setup = ctx.setups.special(chosen, state, instructions, offers, secrets, output)
        return planning.request(state, setup, shown)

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


async def _lead(ctx: StepContext, flow: TurnFlow) -> Changes:
    """The next step of whoever else leads the turn, or nothing if the model is to be asked."""
    if direct := flow.state.turn.ask.errand:
        return await _call_directly(flow.part("errand"), direct)
    if flow.agent.operator:
        return await _ask_operator(ctx, flow.part("operator"))
    for capability in flow.agent.capabilities:
        if answer := await capability.lead(flow.part(f"{capability.name}/lead")):
            return await delivered(ctx, flow.state, answer)
    return []


async def _call_directly(flow: TurnFlow, direct: DirectToolCall) -> Changes:
    has_begun = any(isinstance(each, ev.ToolResult) for each in flow.state.turn.step_results)
    name = known.name if (known := flow.agent.tool(direct.tool)) else direct.tool
    if not (direct.hidden or has_begun) and name not in (tools := await flow.tools()):
        unknown = f"There is no tool '{direct.tool}'. {suggestion(direct.tool, tools)}"
        return failure(await flow.withheld(direct.tool) or unknown)
    result = await flow.result_of(direct.tool, direct.arguments)
    return [ev.StopRequested(status="done")] if result.outcome == "ok" else failure(result.content)


async def _ask_operator(ctx: StepContext, flow: TurnFlow) -> Changes:
    state, operator, swarm = flow.state, flow.agent, ctx.setups.swarm
    said = [each for each in state.turn.said if type(each) is ev.Message]
    asked: dict[str, object] = {"text": "\n\n".join(e.text for e in said if e.role == "user")}
    if notices := [each.text for each in said if each.notice]:  # They are not the client's words.
        asked["notices"] = notices
    question = operator.name, asked, "An operator is to answer.", operator.timeout
    while (result := await flow.ask("operator", *question)).outcome == "cancelled":
        pass  # Another operator took that question over, and the session has come back since.
    if result.outcome == "ok" and not result.content.strip():
        return [ev.StopRequested(status="done")]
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


async def deliver_rollup(ctx: StepContext, state: SessionState, text: str) -> Changes:
    """The model answers in place of a rollup that `validate_output` does not pass."""
    if fault := await hooks_fault(ctx, state, text):
        return [ev.ReplyRejected(agent=ctx.agent(state).name, text=text, reason=fault)]
    return await delivered(ctx, state, text)


async def answer_with_last_text(ctx: StepContext, state: SessionState, text: str) -> Changes:
    """The client has been given this text, and the policies have passed it."""
    if await _is_valid(ctx, state, text):
        return [ev.Rescued(strategy=LAST_TEXT)]
    return await ctx.perform(planning.rescue_strategy(state, ctx.settings(state)))


async def _is_valid(ctx: StepContext, state: SessionState, text: str) -> bool:
    schema = await output_schema(ctx, state)
    return not await rejection_of(ctx, state, text, ctx.agent(state).tools, schema)


async def ask_rescue_hook(ctx: StepContext, state: SessionState) -> Changes:
    rescued = ev.Rescued(strategy=ctx.settings(state).rescue)
    hook, agent = ctx.hooks(state).rescue, ctx.agent(state)
    about = {"client": state.client, "agent": agent.name, "reason": planning.last_fault(state)}
    message = hook and await ctx.caller(state).decide("The hook rescue", hook, **about)
    if message is not None:
        text = text_of(message, "rescue")
        if await _is_valid(ctx, state, text):
            return [rescued, *await delivered(ctx, state, text)]
    return [rescued, *planning.give_up(state, ctx.env(state))]
