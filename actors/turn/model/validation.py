"""Why an answer cannot be given to the client, in words that its model can act on."""

import logging
import re
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from pydantic import ValidationError

from swarmlog.actors.turn.model.tags import outside_code
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.checks import problems
from swarmlog.definitions.schemas import instance_of, misfit
from swarmlog.events import types as ev
from swarmlog.events.codec import unpack
from swarmlog.events.errors import describe
from swarmlog.events.plain import parse_json
from swarmlog.projections.model_json import json_in, unfenced
from swarmlog.projections.state import SessionState
from swarmlog.tools import user_code
from swarmlog.tools.hook_calls import HookFailed, output_fault

logger = logging.getLogger("swarmlog")

EMPTY = "Your reply was empty. Answer the last message."
_WRITTEN_CALL = re.compile(
    r'\{\s*(?:"type"\s*:\s*"\w+"\s*,\s*)?"(?:name|tool|function)"\s*:\s*"([\w-]+)"\s*'
    r'(?:\}|,\s*"(?:arguments|parameters|args|input)"\s*:)'
    r'|<function=([\w-]+)>|<invoke name="([\w-]+)">'
    r"|\A\[?(?:functions\.)?([\w-]+)\(.*\)[;\]]?\Z",
    re.DOTALL,
)


async def rejection_of(
    ctx: StepContext, state: SessionState, text: str, tools: Collection[str], schema: Any
) -> ev.ReplyRejected | None:
    settings, hook = ctx.settings(state), ctx.hooks(state).validate_output
    rejected = partial(ev.ReplyRejected, agent=ctx.agent(state).name, text=text)
    if not text.strip():
        return rejected(reason=EMPTY, code="empty")
    if schema:
        if fault := schema_fault(ctx, state, text, schema):
            reason = f"Your answer does not fit the schema. {fault} Reply with the JSON alone."
            return rejected(reason=reason, code="output_schema")
    elif fault := _symbol(text, settings.disallowed_symbols) or (
        None if hook else _call(text, tools)
    ):
        return rejected(reason=fault)
    if (fault := await hooks_fault(ctx, state, text)) is None:
        return None
    return rejected(reason=f"Your answer cannot be used. {fault or 'Write another.'}")


async def may_be_shown(ctx: StepContext, state: SessionState, text: str) -> bool:
    """Check text that is no answer, as beside a call. Calls go on even if it is left out."""
    is_json = state.turn.ask.output or ctx.agent(state).output
    if not is_json and _symbol(text, ctx.settings(state).disallowed_symbols):
        return False
    try:
        return await hooks_fault(ctx, state, text) is None
    except HookFailed as error:  # A hook that expects an answer may choke on a remark.
        logger.warning("%s The text beside a call was left out.", error)
        return False


async def hooks_fault(ctx: StepContext, state: SessionState, text: str) -> str | None:
    if not (hook := ctx.hooks(state).validate_output):
        return None
    title, caller = "The hook validate_output", ctx.caller(state)
    return output_fault(title, await caller.decide(title, hook, text=text, ctx=caller.context))


def _symbol(text: str, symbols: Collection[str]) -> str | None:
    found = next((each for each in symbols if each in text), None)
    return found and f"Your answer holds {found!r}, which is not allowed. Write it without."


def _call(text: str, tools: Collection[str]) -> str | None:
    if not any(name in text for name in tools):
        return None
    bare = unfenced(text)
    for found in _WRITTEN_CALL.finditer(outside_code(bare).strip()):
        if (name := found[found.lastindex or 0]) in tools:
            return f"Your reply spells out a call of '{name}' as text. Call the tool itself."
    return None


async def output_schema(ctx: StepContext, state: SessionState) -> Any:
    """What the turn's answer must fit, if anything: the caller's schema, or else the agent's."""
    digest = state.turn.ask.output
    return unpack(await ctx.log.blob(digest)) if digest else ctx.agent(state).output_schema


def schema_fault(
    ctx: StepContext, state: SessionState, text: str, schema: Mapping[str, Any]
) -> str | None:
    output: Any = ctx.private(state).output if state.turn.ask.output else ctx.agent(state).output
    nesting = ctx.settings(state).max_nesting
    try:
        value = parse_json(text := json_in(text), nesting)
        if output is not None:
            with user_code.guarded():
                instance_of(output, text)
            return None
        fault = misfit(value, schema)  # A restart has lost the class.
    except ValidationError as error:
        fault = problems(error, "field", output.model_fields)
    except ValueError as error:
        fault = f"It is not JSON: {error}."
    except Exception as error:
        fault = describe(error)
    return fault
