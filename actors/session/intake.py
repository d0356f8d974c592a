"""Slow work on a message before it is accepted, so that a refusal leaves nothing stored."""

from swarmlog.actors.requests import Incoming
from swarmlog.actors.session.attachments import attach
from swarmlog.actors.turn.flow import TurnStage
from swarmlog.actors.turn.step_context import Scene
from swarmlog.definitions.model import Completion, ProposedCall
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.plain import parse_json, to_text
from swarmlog.events.values import Ask, Errand
from swarmlog.projections.state import SessionState


async def made_ready(scene: Scene, state: SessionState, message: Incoming) -> Incoming:
    if message.errand:
        return message._replace(errand=await _received(scene, state, message.errand))
    if not message.uploads:
        return message
    agent = scene.agent(state)
    settings = scene.home.setups.settings(agent, Ask(key="", settings=message.settings))
    files, blobs = await attach(scene, agent, settings, message)
    wishes = (message.wishes or {}) | {"files": files}
    return message._replace(uploads=(), wishes=wishes, blobs=blobs)


async def _received(scene: Scene, state: SessionState, errand: Errand) -> Errand:
    """Abilities see a call from code as they see a model's, and may keep parts of it unstored."""
    agent = scene.agent(state)
    if errand.hidden and errand.tool not in agent.tools:
        raise InvalidRequest("emergent capabilities disabled")
    completion = Completion(calls=(ProposedCall(errand.tool, to_text(errand.arguments)),))
    for ability in agent.abilities:
        completion = await ability.receive(TurnStage(scene, state, agent), completion)
    try:
        arguments = parse_json(completion.calls[0].arguments, scene.settings(state).max_nesting)
    except ValueError as error:
        raise InvalidRequest(f"The arguments cannot be used: {error}.") from None
    return errand.model_copy(update={"arguments": arguments})
