"""What a client brings beside its messages: a front end's tools, and answers to calls.

Any client can write both, so the hook `transform_input` and the input policies see them. The tools
that come with a message are checked in its turn, by `turn/policies.py`.
"""

import logging
from typing import Any

from swarmlog.actors.requests import Address, Answer, SendRequest
from swarmlog.actors.session.redaction import Redactor
from swarmlog.actors.turn import policies
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.client_tools import tool_texts
from swarmlog.definitions.context import UnstoredValueLost
from swarmlog.definitions.schemas import BY_NAME, VALUES
from swarmlog.events.codec import Blob, unpack
from swarmlog.events.errors import InvalidRequest
from swarmlog.projections.state import SessionState
from swarmlog.tools.hook_calls import HookCaller, HookFailed

logger = logging.getLogger("swarmlog")

LEFT_OUT = "[The result was left out, since it did not pass the checks on input.]"
_FREE_TEXT = "description", "title", "$comment", *VALUES
"""The rest of a schema is its structure, which a changed word would break."""


async def with_redacted_tools(redactor: Redactor, message: SendRequest) -> SendRequest:
    extra = message.extra or {}
    given = next((e for e in message.blobs if e.digest == extra.get("client_tools")), None)
    if given is None:
        return message
    tools = await _redacted_tools(redactor, given)
    blobs = tuple(tools if each is given else each for each in message.blobs)
    return message._replace(extra=extra | {"client_tools": tools.digest}, blobs=blobs)


async def checked_answer(
    ctx: StepContext, address: Address, state: SessionState, given: Answer, deps: Any
) -> Answer:
    """The answer as it may be stored. Who passes it on does not matter, since a backend may.

    A note replaces an answer that does not pass, since a front end would repeat it after an error.
    """
    state = state.around(given.call_id)
    call = state.turn.call(given.call_id)
    if not call or (call.waiting and not call.waiting.for_client):
        return given
    caller = await _caller(ctx, state, deps)
    known = caller.context.deps, caller.context._deps_lost
    redactor = Redactor.of(ctx.setups, address, state, state.answering, *known)
    try:
        content = await redactor.apply(given.content)
        tools = given.client_tools and await _redacted_tools(redactor, given.client_tools)
        texts = [content, *(tool_texts(unpack(tools.data)) if tools else ())]
        found = await policies.objection_to_any(ctx, state, texts, caller, limits_rate=False)
        if not found:
            return given._replace(content=content, client_tools=tools)
        why = f"policy '{found.policy.name}' refused it"
    except UnstoredValueLost:
        raise InvalidRequest(
            f"The checks on an answer to call {given.call_id} need the deps of its turn, which "
            "this process lacks. Answer it with deps=…, or let the hook load_deps give them."
        ) from None
    except (HookFailed, InvalidRequest):  # The error may quote the text.
        why = "a policy or the hook transform_input failed"
    logger.warning("In session %r, a client's answer was left out: %s.", address.session, why)
    if call.call.parent or call.call.step:  # Code would take the note for its answer.
        given = given._replace(verdict="deny")
    return given._replace(content=LEFT_OUT, is_text=True, client_tools=None)


async def _caller(ctx: StepContext, state: SessionState, deps: Any) -> HookCaller:
    """It has the `deps` of the request or of the call's turn, or knows that those were lost."""
    if deps is not None or ctx.can_load_deps(state) or ctx.deps_lost(state):
        try:
            caller = await policies.caller_between_steps(ctx, state, deps)
            if caller.context.deps is not None:
                return caller
        except HookFailed as error:
            logger.warning("In session %r: %s", ctx.session, error)
    return ctx.caller(state)


async def _redacted_tools(redactor: Redactor, tools: Blob) -> Blob:
    async def redacted(value: Any, keyword: str = "") -> Any:
        if isinstance(value, dict):
            return {key: await redacted(each, _inner(keyword, key)) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [await redacted(each, keyword) for each in value]
        is_free = isinstance(value, str) and keyword in _FREE_TEXT
        return await redactor.apply(value) if is_free else value

    return Blob.of(await redacted(unpack(tools.data))) if redactor.hook else tools


def _inner(keyword: str, key: str) -> str:
    """The keyword that holds for the value of `key`, in an object that stands under `keyword`."""
    if keyword in _FREE_TEXT:
        return keyword
    return "" if keyword in BY_NAME else key
