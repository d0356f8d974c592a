"""Holding a turn's input and output to the swarm's bans and policies."""

import asyncio
from collections.abc import Sequence
from typing import Literal

from swarmlog.actors.definitions.hooks import method
from swarmlog.actors.definitions.policy import Policy
from swarmlog.actors.turn.bans import asked_policies, listed_clients
from swarmlog.actors.turn.journal import Facts
from swarmlog.actors.turn.model.validation import schema_fault
from swarmlog.actors.turn.scene import Scene, failure
from swarmlog.events import types as ev
from swarmlog.events.codec import unpack
from swarmlog.projections.bans import banning
from swarmlog.projections.request import file_blobs, with_files
from swarmlog.projections.state import SessionState


async def check_input(scene: Scene, state: SessionState) -> Facts:
    """One message at a time: first those whose own check was interrupted, and then the turn's."""
    turn = state.turn
    own = [each for each in turn.said if isinstance(each, ev.Message)][:1]
    for name in await _bans(scene, state):
        return await _refusal(scene, state, name, "ban", await _text(scene, own))
    if earlier := turn.interrupted[:1]:
        policy = await _refusing(scene, state, await _text(scene, earlier))
        verdict = ev.InterruptedChecked(message=earlier[0].seq, policy=policy and policy.name)
        return [*_autoban(scene, state, policy), verdict] if policy else [verdict]
    text = await _text(scene, own)
    if not turn.ask.errand and (policy := await _refusing(scene, state, text)):
        refusal = await _refusal(scene, state, policy.name, "input", text)
        return [*_autoban(scene, state, policy), *refusal]
    return [ev.InputPassed()]


async def _text(scene: Scene, messages: Sequence[ev.Message]) -> str:
    blobs = await file_blobs(scene.home.log, messages)
    return "".join(with_files(each, blobs).text for each in messages)


async def _refusing(scene: Scene, state: SessionState, text: str) -> Policy | None:
    caller = scene.caller(state)
    for policy in scene.setups.swarm.policies.values():
        title = f"The input check of policy '{policy.name}'"
        if policy.check_input and not await caller.decide(
            title, policy.check_input, text=text, ctx=caller.context
        ):
            return policy
    return None


async def refused_output(scene: Scene, state: SessionState, text: str) -> Facts:
    """Nothing if the client may be given this text."""
    if not scene.setups.checks_output or state.parent:
        return []
    caller = scene.caller(state)
    for policy in scene.setups.swarm.policies.values():
        title = f"The output check of policy '{policy.name}'"
        if policy.check_output and not await caller.decide(
            title, policy.check_output, text=text, ctx=caller.context
        ):
            return await _refusal(scene, state, policy.name, "output", text)
    return []


async def delivered(scene: Scene, state: SessionState, text: str) -> Facts:
    """An answer that comes from elsewhere than the agent's model."""
    message = ev.Message(role="assistant", text=text, agent=scene.agent(state).name)
    if refusal := await refused_output(scene, state, text):
        return refusal
    if digest := state.turn.ask.output:
        schema = unpack(await scene.home.log.blob(digest))
        if fault := schema_fault(scene, state, text, schema):
            return [message, *failure(f"The answer does not fit the output schema. {fault}")]
    return [message]


async def _bans(scene: Scene, state: SessionState) -> list[str | None]:
    """The policies under which the client is banned. Where an adapter has a say, it decides."""
    swarm, hooks = scene.setups.swarm, scene.setups.wide_hooks
    banned = {each.policy: True for each in await scene.bans(state).refresh()}
    follows_refusal = state.turn.follows_refusal
    if banned and follows_refusal and scene.chores and method(hooks.ban_adapter, "set"):
        # A queued message must not get in while the adapter is yet to hear of an autoban.
        await asyncio.wait(scene.chores, timeout=scene.settings(state).tool_timeout)
    for policy in asked_policies(swarm):
        if (clients := await listed_clients(swarm, scene.caller(state), policy)) is not None:
            banned[policy] = state.client in clients
    return [policy for policy, holds in banned.items() if holds]


def _autoban(scene: Scene, state: SessionState, policy: Policy) -> Facts:
    def ban(_: SessionState) -> Facts:
        bans = scene.bans(state)
        events = banning(bans.state, state.client, policy.name, reason)
        # An adapter may have lifted the ban that the log holds, and must hear of this one.
        own = events or [ev.Ban(client=state.client, policy=policy.name, reason=reason)]
        return [*own, bans.appending(events)]

    reason = "A message was refused."
    wanted = scene.settings(state).autoban if policy.autoban is None else policy.autoban
    return [ban] if wanted else []


async def _refusal(
    scene: Scene,
    state: SessionState,
    name: str | None,
    cause: Literal["ban", "input", "output"],
    text: str,
) -> Facts:
    policy, caller = scene.setups.swarm.policies.get(name or ""), scene.caller(state)
    message = policy.message if policy else None
    if callable(message):
        title = f"The message of policy '{name}'"
        message = await caller.decide(title, message, text=text, ctx=caller.context)
    if not isinstance(message, str) or not message.strip():
        message = scene.settings(state).ban_message
    under = f" under policy '{name}'" if name else ""
    error = (
        f"The client is banned{under}." if cause == "ban" else f"The {cause} was refused{under}."
    )
    return [
        ev.Refused(policy=name, cause=cause, text=text if cause == "output" else None),
        ev.Message(role="assistant", text=message, agent=scene.agent(state).name),
        ev.StopRequested(status="refused", error=error),
    ]
