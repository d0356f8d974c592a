"""Slow work on a message before it is accepted, so that a refusal leaves nothing stored."""

from swarmlog.actors.requests import SendRequest
from swarmlog.actors.session.attachments import attach
from swarmlog.actors.turn.flow import TurnFlow
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.model import Completion, ProposedCall
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.plain import parse_json, to_text
from swarmlog.events.values import DirectToolCall, TurnOptions
from swarmlog.projections.state import SessionState


async def made_ready(scene: StepContext, state: SessionState, message: SendRequest) -> SendRequest:
    if message.errand:
        return message._replace(errand=await _received(scene, state, message.errand))
    if not message.uploads:
        return message
    agent = scene.agent(state)
    settings = scene.home.setups.settings(agent, TurnOptions(key="", settings=message.settings))
    files, blobs = await attach(scene, agent, settings, message)
    wishes = (message.wishes or {}) | {"files": files}
    return message._replace(uploads=(), wishes=wishes, blobs=blobs)


async def _received(
    scene: StepContext, state: SessionState, errand: DirectToolCall
) -> DirectToolCall:
    """Abilities see a call from code as they see a model's, and may keep parts of it unstored."""
    agent = scene.agent(state)
    if errand.hidden and errand.tool not in agent.tools:
        raise InvalidRequest("emergent capabilities disabled")
    completion = Completion(calls=(ProposedCall(errand.tool, to_text(errand.arguments)),))
    for capability in agent.capabilities:
        completion = await capability.receive(TurnFlow(scene, state, agent), completion)
    try:
        arguments = parse_json(completion.calls[0].arguments, scene.settings(state).max_nesting)
    except ValueError as error:
        raise InvalidRequest(f"The arguments cannot be used: {error}.") from None
    return errand.model_copy(update={"arguments": arguments})
