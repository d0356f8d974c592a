"""Asking the functions that an agent may have for its instructions, its model and its options.

What they give is held only for the call in hand. So it needs no store, and outlasts any restart.
"""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from swarmlog.actors.state.access import Access
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.agent import AgentDefinition
from swarmlog.definitions.choice import inheriting
from swarmlog.definitions.context import TurnContext
from swarmlog.definitions.model import is_model
from swarmlog.definitions.providers import ENDPOINT_OPTIONS, has_key_or_address
from swarmlog.events.errors import ConfigurationError
from swarmlog.events.failures import code_of, with_code
from swarmlog.events.log import session_stream
from swarmlog.events.masking import known_secrets, masked, only_words
from swarmlog.projections.loading import load_state
from swarmlog.projections.state import SessionState
from swarmlog.tools.hook_calls import HookCaller, HookFailed

TITLES = "The model function of agent", "The options function of agent"
"""How each error of these functions begins."""


async def instructions_of(ctx: StepContext, state: SessionState, agent: AgentDefinition) -> str:
    if isinstance(agent.instructions, str):
        return agent.instructions
    title = f"The instructions of agent '{agent.name}'"
    caller = _caller(ctx, state, agent, ctx.context(state, agent))
    if not isinstance(text := await caller.with_context(title, agent.instructions), str):
        raise HookFailed(f"{title} returned no text.")
    return text


async def resolved(
    ctx: StepContext, state: SessionState, agent: AgentDefinition
) -> AgentDefinition:
    """The agent with the model and the options that hold for its next model call."""
    if not (agent.chooses_model or state.turn.ask.inherits_from):
        return agent
    work = partial(_resolved, ctx, state, agent, ctx.context(state, agent), state)
    return await ctx.executor.resolved(state, agent, work)


async def _resolved(
    ctx: StepContext,
    asking: SessionState,
    agent: AgentDefinition,
    context: TurnContext,
    own: SessionState,
) -> AgentDefinition:
    """`own` is the session of `agent`. It is the one that is `asking`, or one above that."""
    if agent.chooses_model:
        agent = await _asked(_caller(ctx, own, agent, context), agent)
    name, parent = own.turn.ask.inherits_from, own.parent
    if not (name and parent) or has_key_or_address(agent.options):
        return agent
    # A parent's function may go by its session's id or state, so it gets the parent's context.
    above = await load_state(ctx.log, session_stream(parent))
    giver = ctx.setups.swarm.agent(name)
    locate, types = ctx.host.runners.locate, ctx.setups.swarm.types.states
    access = Access(locate, types, parent, above.client, asyncio.get_running_loop())
    context = replace(ctx, session=parent).context(asking, giver)
    context = replace(context, turn=above.turn.number, _access=access)
    giver = await _resolved(ctx, asking, giver, context, above)
    return inheriting(agent, giver, ctx.setups.settings(giver, above.turn.ask))


def _caller(
    ctx: StepContext, state: SessionState, agent: AgentDefinition, context: TurnContext
) -> HookCaller:
    return HookCaller(context, ctx.setups.settings(agent, state.turn.ask).tool_timeout)


async def _asked(caller: HookCaller, agent: AgentDefinition) -> AgentDefinition:
    """No error quotes what a function gave, since any part of that may be a key."""
    of_model, of_options = (f"{each} '{agent.name}'" for each in TITLES)
    model: Any = agent.own_model
    options: Any = agent.options
    if agent.model_function:
        model = await _result(caller, of_model, agent.model_function)
    if agent.options_function:
        options = await _result(caller, of_options, agent.options_function)
    if agent.model_function and not (isinstance(model, str) or is_model(model)):
        raise HookFailed(f"{of_model} must return 'provider/model' or a Model, not {_kind(model)}.")
    if not isinstance(options, Mapping):
        raise HookFailed(f"{of_options} must return a dictionary, not {_kind(options)}.")
    for name in sorted(ENDPOINT_OPTIONS & options.keys()) if agent.options_function else ():
        if options[name] is None or (isinstance(options[name], str) and not options[name].strip()):
            raise HookFailed(
                f"{of_options} gave an empty {name}, and no other is used in its place. "
                "Give one, or leave the option out to use the environment's."
            )
    try:
        return agent.with_choice(model, options)
    except ConfigurationError as error:
        title = of_options if agent.options_function else of_model
        cause = str(error)
        for name in (*str(model).strip().split("/", 1), *map(str, options)):
            cause = cause.replace(f"'{name}'", f"'{only_words(name)}'")
        raise HookFailed(f"{title} gave a model or options that cannot be used. {cause}") from None


async def _result(caller: HookCaller, title: str, function: Callable[..., Any]) -> Any:
    """An exception may quote the key that the function was about to give."""
    try:
        return await caller.with_context(title, function)
    except HookFailed as error:
        ctx, cause = caller.context, masked(str(error).removeprefix(title), known_secrets())
        cause = only_words(cause, (ctx.tenant, ctx.client, ctx.session))
        raise with_code(code_of(error), HookFailed(title + cause)) from None


def _kind(value: object) -> str:
    return "None" if value is None else type(value).__name__
