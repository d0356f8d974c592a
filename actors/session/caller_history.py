"""Importing the earlier messages that a caller sends with a session's first message.

Unlike the app's own imports, these are a client's text whatever role they claim. So the hook
`transform_input` and the input policies see each of them before any is stored.
"""

import asyncio
import copy
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from swarmlog.actors.requests import Address, SendRequest
from swarmlog.actors.session.importing import SessionWriter, append_import
from swarmlog.actors.session.intake import opening
from swarmlog.actors.state.access import Access
from swarmlog.actors.state.unstored import UnstoredAccess
from swarmlog.actors.turn import policies
from swarmlog.actors.turn.bans import bans_in_force
from swarmlog.actors.turn.core.changes import UnitOfWork
from swarmlog.actors.turn.core.commands import checked_message
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.events import types as ev
from swarmlog.events.codec import unpack
from swarmlog.events.log import Conflict
from swarmlog.projections.request import file_digests, with_files
from swarmlog.projections.state import SessionState
from swarmlog.tools.hook_calls import HookCaller

LEFT_OUT = "[A message was left out here, since a policy refused it.]"


async def import_earlier(ctx: StepContext, address: Address, message: SendRequest) -> SendRequest:
    """Store the message's history as a new session, or mark the message as one to refuse."""
    assert message.earlier
    deps = message.private and message.private.deps
    writer = SessionWriter(ctx.host.setups, address, is_from_caller=True, deps=deps)
    start = [each for each in await opening(ctx, address) if isinstance(each, ev.Event)]
    unit = await writer.write(message.earlier, [e for e in start if type(e) is not ev.Message])
    message, state = message._replace(earlier=None), unit.state
    # A message that is going to be turned away must leave no session behind.
    checked_message(state, address, message, ctx.env(state))
    caller = _caller(ctx, state, deps, message)
    if await bans_in_force(ctx.setups.swarm, caller, await ctx.bans(state).refresh()):
        return message
    left_out: set[int] = set()
    said = [each for each in unit.events if type(each) is ev.Message and ctx.setups.checks_input]
    blobs = {each.digest: each.data for each in unit.blobs}
    for each, answer in zip_longest(said, said[1:]):
        text = with_files(each, {name: unpack(blobs[name]) for name in file_digests([each])}).text
        if not (found := await policies.objection_to(ctx, state, "input", text, caller)):
            continue
        # A chat UI goes on sending a message that was refused, and that must not end its chat.
        told = await policies.refusal_text(ctx, state, found.policy.name, text, caller)
        if each.role == "user" and not (answer and answer.text.strip() == told.strip()):
            refused = {"refused_history": (found.policy.name, found.reason)}
            return message._replace(extra=(message.extra or {}) | refused)
        left_out.add(each.seq)
    with suppress(Conflict):  # A repeat of the request has stored it, in another process.
        await append_import(ctx.log, address.session, _without(unit, left_out))
    return message


def _caller(ctx: StepContext, state: SessionState, deps: Any, message: SendRequest) -> HookCaller:
    context = replace(
        ctx.context(state, ctx.agent(state)),
        deps=deps,
        metadata=copy.deepcopy((message.extra or {}).get("metadata") or {}),
        _access=UnstoredAccess(_AccessBeforeSession(ctx, state.client)),
    )
    return HookCaller(context, ctx.settings(state).tool_timeout)


def _without(unit: UnitOfWork, seqs: set[int]) -> UnitOfWork:
    if not seqs:
        return unit
    rest = UnitOfWork(unit.base, unit.time, unit.commit, blobs=unit.blobs)
    mark = {"text": LEFT_OUT, "files": ()}
    for event in unit.events:
        rest.add(event.model_copy(update=mark) if event.seq in seqs else event)
    return rest


class _AccessBeforeSession(Access):
    """It asks for nothing of the session's own, since an adapter's answer would create that."""

    def __init__(self, ctx: StepContext, client: str) -> None:
        swarm, loop = ctx.setups.swarm, asyncio.get_running_loop()
        super().__init__(ctx.host.runners.locate, swarm.types.states, ctx.session, client, loop)
        self._states = swarm.states

    async def _value(self, name: str) -> Any:
        if (await self._resolve("state", name)).scope == "session":
            return copy.deepcopy(self._states[name].default)
        return await super()._value(name)

    async def items(self, name: str, id: str | int | None) -> list[dict[str, Any]]:
        return [] if await self._is_sessions(name) else await super().items(name, id)

    async def search(
        self, name: str, query: str, limit: int | None, similarity: float | None, where: Any
    ) -> list[tuple[dict[str, Any], float]]:
        return (
            []
            if await self._is_sessions(name)
            else await super().search(name, query, limit, similarity, where)
        )

    async def _is_sessions(self, storage: str) -> bool:
        return (await self._resolve("storage", storage)).scope == "session"
