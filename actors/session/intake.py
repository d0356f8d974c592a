"""Slow work before a message is accepted: its files, its direct call, and a new session's hooks.

It comes before the first commit, so that a refusal leaves nothing stored.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from swarmlog.actors.requests import Address, SendRequest
from swarmlog.actors.session.attachments import attach
from swarmlog.actors.turn.core.changes import Changes
from swarmlog.actors.turn.flow import TurnFlow
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.checks import listed
from swarmlog.definitions.hooks import method
from swarmlog.definitions.model import Completion, ProposedCall
from swarmlog.events import types as ev
from swarmlog.events.errors import InvalidRequest, suggestion
from swarmlog.events.plain import parse_json, to_text
from swarmlog.events.values import DirectToolCall, TurnOptions
from swarmlog.projections.state import SessionState
from swarmlog.tools.hook_calls import HookFailed

ROLES = ("user", "assistant", "system")


async def made_ready(ctx: StepContext, state: SessionState, message: SendRequest) -> SendRequest:
    if message.errand:
        return message._replace(errand=await _received(ctx, state, message.errand))
    if not message.uploads:
        return message
    agent = ctx.agent(state)
    settings = ctx.host.setups.settings(agent, TurnOptions(key="", settings=message.settings))
    files, blobs = await attach(ctx, agent, settings, message)
    extra = (message.extra or {}) | {"files": files}
    return message._replace(uploads=(), extra=extra, blobs=blobs)


async def _received(
    ctx: StepContext, state: SessionState, direct: DirectToolCall
) -> DirectToolCall:
    """Capabilities see a direct call as they see a model's, and may keep parts unstored."""
    agent = ctx.agent(state)
    if direct.hidden and direct.tool not in agent.tools:
        raise InvalidRequest("emergent capabilities disabled")
    completion = Completion(calls=(ProposedCall(direct.tool, to_text(direct.arguments)),))
    for capability in agent.capabilities:
        completion = await capability.receive(TurnFlow(ctx, state, agent), completion)
    try:
        arguments = parse_json(completion.calls[0].arguments, ctx.settings(state).max_nesting)
    except ValueError as error:
        raise InvalidRequest(f"The arguments cannot be used: {error}.") from None
    return direct.model_copy(update={"arguments": arguments})


async def opening(ctx: StepContext, address: Address) -> Changes:
    setups = ctx.host.setups
    swarm, hooks = setups.swarm, setups.wide_hooks
    client = address.session if address.client is None else address.client
    created: dict[str, Any] = {"swarm": swarm.name, "client": client, "parent": address.parent}
    created["door"] = address.door
    if address.agent or not (hooks.default_agent or hooks.default_stack or hooks.history_adapter):
        return [ev.SessionCreated(**created, agent=address.agent)]
    caller, who = (
        replace(ctx, setups=setups).caller(SessionState(0, client=client)),
        {"client": client, "swarm": swarm.name},
    )
    agent, stack = None, []
    if hooks.default_agent:
        default = swarm.default.name
        agent = await caller.decide(
            "The hook default_agent", hooks.default_agent, **who, default=default
        )
    if hooks.default_stack:
        given = await caller.decide("The hook default_stack", hooks.default_stack, **who)
        stack = listed(given or (), str, "What the hook default_stack gives", "agents' names")
    for name in [agent, *stack] if agent else stack:
        if not isinstance(name, str) or name not in swarm.agents:
            raise InvalidRequest(
                f"A hook starts the session at {name!r}, which is no agent of '{swarm.name}'. "
                f"{suggestion(str(name), swarm.agents)}"
            )
    changes: Changes = [ev.SessionCreated(**created, agent=agent)]
    if stack and not agent:
        changes.append(ev.AgentChanged(agent=stack[-1], previous=swarm.default.name))
    if stack:
        changes.append(ev.StackChanged(stack=stack))
    if get := method(hooks.history_adapter, "get"):
        name = agent or (stack[-1] if stack else swarm.default.name)
        earlier = await caller.decide("The history adapter's get", get, client=client, agent=name)
        changes += [_message(each, name) for each in earlier or ()]
    return changes


def _message(given: Any, agent: str) -> ev.Message:
    if isinstance(given, Mapping):
        role, text = given.get("role"), given.get("text", given.get("content"))
    else:
        role, text = getattr(given, "role", None), getattr(given, "text", None)
    if role not in ROLES or not isinstance(text, str) or not text.strip():
        raise HookFailed(
            "The history adapter's get must give messages that have some `text`, and a `role` "
            f"of {', '.join(ROLES)}."
        )
    return ev.Message(role=role, text=text, agent=agent, loaded=True)
