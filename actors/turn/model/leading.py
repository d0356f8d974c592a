"""Turns that somebody else leads than the agent's model: code, a person, or an ability."""

from swarmlog.actors.turn import navigation
from swarmlog.actors.turn.flow import TurnFlow
from swarmlog.actors.turn.journal import Changes
from swarmlog.actors.turn.policies import delivered
from swarmlog.actors.turn.step_context import StepContext, failure
from swarmlog.events import types as ev
from swarmlog.events.errors import suggestion
from swarmlog.events.values import DirectToolCall


async def lead(scene: StepContext, flow: TurnFlow) -> Changes:
    """Nothing if the model is to be asked."""
    if errand := flow.state.turn.ask.errand:
        return await _run_errand(flow.part("errand"), errand)
    if flow.agent.operator:
        return await _ask_operator(scene, flow.part("operator"))
    for capability in flow.agent.capabilities:
        if answer := await capability.lead(flow.part(f"{capability.name}/lead")):
            return await delivered(scene, flow.state, answer)
    return []


async def _run_errand(flow: TurnFlow, errand: DirectToolCall) -> Changes:
    has_begun = any(isinstance(each, ev.ToolResult) for each in flow.state.turn.step_results)
    if not (errand.hidden or has_begun) and errand.tool not in (tools := await flow.tools()):
        unknown = f"There is no tool '{errand.tool}'. {suggestion(errand.tool, tools)}"
        return failure(await flow.withheld(errand.tool) or unknown)
    result = await flow.call(errand.tool, errand.arguments)
    return [ev.StopRequested(status="done")] if result.outcome == "ok" else failure(result.content)


async def _ask_operator(scene: StepContext, flow: TurnFlow) -> Changes:
    state, operator, swarm = flow.state, flow.agent, scene.setups.swarm
    asked = next((each.text for each in state.turn.said if isinstance(each, ev.Message)), "")
    reason = "An operator is to answer."
    result = await flow.wait("operator", operator.name, {"text": asked}, reason, operator.timeout)
    if result.outcome == "ok":
        return await delivered(scene, state, result.content)
    cause = "declined to answer" if result.outcome == "denied" else "did not answer in time"
    if (to := navigation.active(swarm, state)) == operator.name:
        to, move = navigation.behind(swarm, state), navigation.back(swarm, state, "back")
    else:
        move = navigation.follow(swarm, state, "back")
    if swarm.agent(to).operator:
        return failure(f"Operator '{operator.name}' {cause}.")
    briefing = ev.Briefed(text=f"'{operator.name}' {cause}. Tell the user, and help as you can.")
    return [*move, briefing]
