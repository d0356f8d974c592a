"""The first events of a session, for which hooks may have to be asked."""

from collections.abc import Mapping
from typing import Any

from swarmlog.actors.requests import Address
from swarmlog.actors.turn.journal import Changes
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.checks import listed
from swarmlog.definitions.hooks import method
from swarmlog.events import types as ev
from swarmlog.events.errors import InvalidRequest, suggestion
from swarmlog.projections.state import SessionState
from swarmlog.tools.hook_calls import HookFailed

ROLES = ("user", "assistant", "system")


async def opening(scene: StepContext, address: Address) -> Changes:
    setups = scene.home.setups
    swarm, hooks = setups.swarm, setups.wide_hooks
    client = address.session if address.client is None else address.client
    created: dict[str, Any] = {"swarm": swarm.name, "client": client, "parent": address.parent}
    created["door"] = address.door
    if address.agent or not (hooks.default_agent or hooks.default_stack or hooks.history_adapter):
        return [ev.SessionCreated(**created, agent=address.agent)]
    caller, who = (
        scene.caller(SessionState(0, client=client)),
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
