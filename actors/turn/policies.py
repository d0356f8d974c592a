"""Holding a turn's input and output to the swarm's bans and policies."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from swarmlog.actors.state.unstored import UnstoredAccess
from swarmlog.actors.turn.bans import bans_in_force
from swarmlog.actors.turn.core.changes import Autoban, Changes, Merge, failure
from swarmlog.actors.turn.core.inbox import merged
from swarmlog.actors.turn.core.planning import end_as_refused
from swarmlog.actors.turn.model.validation import output_schema, schema_fault
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.client_tools import tool_texts
from swarmlog.definitions.context import NewFile
from swarmlog.definitions.policy import Policy
from swarmlog.events import types as ev
from swarmlog.events.codec import unpack
from swarmlog.events.errors import InvalidRequest
from swarmlog.projections.loading import file_blobs
from swarmlog.projections.request import with_files
from swarmlog.projections.state import SessionState
from swarmlog.tools.hook_calls import HookCaller, objection

_LONGEST_REASON = 2000


class _Objection(NamedTuple):
    policy: Policy
    reason: str


async def check_input(ctx: StepContext, state: SessionState) -> Changes:
    """Check one message: first each whose own check was interrupted, and then the turn's."""
    turn = state.turn
    own = [each for each in turn.said if isinstance(each, ev.Message)][:1]
    for name in await _bans(ctx, state):
        return await _refusal(ctx, state, name, "ban", await _text(ctx, own))
    if earlier := turn.interrupted[:1]:
        found = await objection_to(ctx, state, "input", await _text(ctx, earlier))
        policy = found.policy if found else None
        verdict = ev.InterruptedChecked(
            message=earlier[0].seq, policy=policy.name if policy else None
        )
        return [*_autoban(ctx, state, policy), verdict] if policy else [verdict]
    text = await _text(ctx, own)
    is_clients = not (turn.ask.errand or turn.ask.notice)
    # The tools come first, since a quota may be used up once it has counted the message.
    to_tools = await _objection_to_tools(ctx, state)
    found = (await objection_to(ctx, state, "input", text) if is_clients else None) or to_tools
    if not found and (refused := turn.ask.refused_history):
        policy = ctx.setups.swarm.policies.get(refused[0])
        found = _Objection(policy, refused[1]) if policy else None
    if found:
        refusal = await _refusal(ctx, state, found.policy.name, "input", text, found.reason)
        return [*_autoban(ctx, state, found.policy), *refusal]
    return [ev.InputPassed()]


async def _objection_to_tools(ctx: StepContext, state: SessionState) -> _Objection | None:
    """A front end brings the same tools with each message, so those that passed last are kept."""
    digest = state.turn.ask.client_tools
    if digest is None or digest in ctx.passed_tools:
        return None
    texts = tool_texts(unpack(await ctx.log.blob(digest)))
    if found := await objection_to_any(ctx, state, texts, ctx.caller(state), limits_rate=True):
        reason = f"{found.reason} (in the check of the front end's tools)"
        return found._replace(reason=reason.strip())
    ctx.passed_tools[:] = [digest]
    return None


async def objection_to_any(
    ctx: StepContext,
    state: SessionState,
    texts: Sequence[str],
    caller: HookCaller,
    *,
    limits_rate: bool,
) -> _Objection | None:
    """Check a client's texts that are no messages, and so count toward no limit."""
    access = ctx.executor.access(ctx, state)
    context = replace(caller.context, _access=access and UnstoredAccess(access))
    caller = ctx.executor.caller(context, ctx.settings(state).tool_timeout)
    among = [each for each in ctx.setups.swarm.policies.values() if limits_rate or not each.states]
    for text in filter(None, texts):
        if found := await _first_objection(among, "input", text, caller):
            return found
    return None


async def check_merged(ctx: StepContext, state: SessionState) -> Changes:
    """Add the first of the inbox to the turn, or refuse it and leave the turn as it is."""
    message = merged(state)
    text = await _text(ctx, [message])

    async def refused(name: str | None, cause: Literal["ban", "input"], why: str = "") -> ev.Event:
        told = await refusal_text(ctx, state, name, text)
        return ev.Refused(
            policy=name, cause=cause, reason=why or None, message=told, received=message.received
        )

    for name in await _bans(ctx, state):
        return [await refused(name, "ban")]
    if found := await objection_to(ctx, state, "input", text):
        refusal = await refused(found.policy.name, "input", found.reason)
        return [*_autoban(ctx, state, found.policy), refusal]
    return [Merge()]


async def _text(ctx: StepContext, messages: Sequence[ev.Message]) -> str:
    blobs = await file_blobs(ctx.log, messages)
    return "".join(with_files(each, blobs).text for each in messages)


async def objection_to(
    ctx: StepContext,
    state: SessionState,
    side: Literal["input", "output"],
    text: str,
    caller: HookCaller | None = None,
) -> _Objection | None:
    among = ctx.setups.swarm.policies.values()
    return await _first_objection(among, side, text, caller or ctx.caller(state))


async def _first_objection(
    among: Iterable[Policy], side: Literal["input", "output"], text: str, caller: HookCaller
) -> _Objection | None:
    for policy in among:
        if check := policy.check_input if side == "input" else policy.check_output:
            title = f"The {side} check of policy '{policy.name}'"
            answer = await caller.decide(title, check, text=text, ctx=caller.context)
            if (reason := objection(title, answer)) is not None:
                return _Objection(policy, reason[:_LONGEST_REASON])
    return None


async def refused_output(
    ctx: StepContext, state: SessionState, text: str, in_child_too: bool = False
) -> Changes:
    """The refusal of this text, if any. A child's answer is exempt: only its parent gets it."""
    if not ctx.setups.checks_output or (state.parent and not in_child_too):
        return []
    if found := await objection_to(ctx, state, "output", text):
        return await _refusal(ctx, state, found.policy.name, "output", text, found.reason)
    return []


async def check_said(ctx: StepContext, state: SessionState, text: str, deps: Any) -> None:
    """Raise if a policy refuses what an operator is about to say. No turn need be open."""
    caller = await caller_between_steps(ctx, state, deps)
    if found := await objection_to(ctx, state, "output", text, caller):
        raise InvalidRequest(
            f"Policy '{found.policy.name}' refuses the message. {found.reason}".rstrip()
        )


async def caller_between_steps(ctx: StepContext, state: SessionState, deps: Any) -> HookCaller:
    """For a check of what a request brings. Without `deps` of its own, it has the turn's."""
    context = replace(ctx.context(state, ctx.agent(state)), _deps_lost=None)
    seconds = ctx.settings(state).tool_timeout
    deps = ctx.private(state).deps if deps is None else deps
    if deps is None and (hook := ctx.hooks(state).load_deps):
        deps = await HookCaller(context, seconds).decide("The hook load_deps", hook, ctx=context)
    return HookCaller(replace(context, deps=deps), seconds)


async def refused_file(ctx: StepContext, state: SessionState, file: NewFile) -> ev.Refused | None:
    """A child's files are checked too, since they reach the client as they are."""
    text = await asyncio.to_thread(file.as_text)
    if not (found := await objection_to(ctx, state, "output", text)):
        return None
    name, reason = found.policy.name, found.reason or None
    message = await refusal_text(ctx, state, name, text)
    return ev.Refused(policy=name, cause="output", reason=reason, file=file.name, message=message)


async def delivered(ctx: StepContext, state: SessionState, text: str) -> Changes:
    """Check and give an answer that comes from elsewhere than the agent's model."""
    message = ev.Message(role="assistant", text=text, agent=ctx.agent(state).name)
    if refusal := await refused_output(ctx, state, text):
        return refusal
    schema = await output_schema(ctx, state)
    if schema and (fault := schema_fault(ctx, state, text, schema)):
        error = f"The answer does not fit the output schema. {fault}"
        return [message, *failure(error, "output_schema")]
    return [message]


async def _bans(ctx: StepContext, state: SessionState) -> list[str | None]:
    await ctx.wait_for_adapter("ban_adapter", state.client)
    recorded = await ctx.bans(state).refresh()
    return await bans_in_force(ctx.setups.swarm, ctx.caller(state), recorded)


def _autoban(ctx: StepContext, state: SessionState, policy: Policy) -> Changes:
    wanted = ctx.settings(state).autoban if policy.autoban is None else policy.autoban
    return [Autoban(policy.name)] if wanted and not state.in_fork else []


async def _refusal(
    ctx: StepContext,
    state: SessionState,
    name: str | None,
    cause: Literal["ban", "input", "output"],
    text: str,
    reason: str = "",
) -> Changes:
    output = text if cause == "output" else None
    refused = ev.Refused(policy=name, cause=cause, text=output, reason=reason or None)
    message = await refusal_text(ctx, state, name, text)
    return [refused, *end_as_refused(state, refused, message, ctx.agent(state).name)]


async def refusal_text(
    ctx: StepContext,
    state: SessionState,
    name: str | None,
    text: str,
    caller: HookCaller | None = None,
) -> str:
    policy, caller = ctx.setups.swarm.policies.get(name or ""), caller or ctx.caller(state)
    message = policy.message if policy else None
    if callable(message):
        title = f"The message of policy '{name}'"
        message = await caller.decide(title, message, text=text, ctx=caller.context)
    if isinstance(message, str) and message.strip():
        return message
    return ctx.settings(state).ban_message
