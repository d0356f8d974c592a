"""Turns that somebody else leads than the agent's model: code, a person, or an ability."""

from swarmlog.actors.turn import navigation
from swarmlog.actors.turn.flow import TurnStage
from swarmlog.actors.turn.journal import Facts
from swarmlog.actors.turn.policies import delivered
from swarmlog.actors.turn.step_context import Scene, failure
from swarmlog.events import types as ev
from swarmlog.events.errors import suggestion
from swarmlog.events.values import Errand


async def lead(scene: Scene, stage: TurnStage) -> Facts:
    """Nothing if the model is to be asked."""
    if errand := stage.state.turn.ask.errand:
        return await _run_errand(stage.part("errand"), errand)
    if stage.agent.operator:
        return await _ask_operator(scene, stage.part("operator"))
    for ability in stage.agent.abilities:
        if answer := await ability.lead(stage.part(f"{ability.name}/lead")):
            return await delivered(scene, stage.state, answer)
    return []


async def _run_errand(stage: TurnStage, errand: Errand) -> Facts:
    has_begun = any(isinstance(each, ev.ToolResult) for each in stage.state.turn.trail)
    if not (errand.hidden or has_begun) and errand.tool not in (tools := await stage.tools()):
        unknown = f"There is no tool '{errand.tool}'. {suggestion(errand.tool, tools)}"
        return failure(await stage.withheld(errand.tool) or unknown)
    result = await stage.call(errand.tool, errand.arguments)
    return [ev.StopRequested(status="done")] if result.outcome == "ok" else failure(result.content)


async def _ask_operator(scene: Scene, stage: TurnStage) -> Facts:
    state, operator, swarm = stage.state, stage.agent, scene.setups.swarm
    asked = next((each.text for each in state.turn.said if isinstance(each, ev.Message)), "")
    reason = "An operator is to answer."
    result = await stage.wait("operator", operator.name, {"text": asked}, reason, operator.timeout)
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
