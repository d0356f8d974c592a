"""From a model's reply to events: map it, transform its text, validate, then ask the policies."""

from collections.abc import Mapping
from typing import Any

from swarmlog.actors.turn.calls.ids import CallIds
from swarmlog.actors.turn.journal import Changes
from swarmlog.actors.turn.model.proposals import Proposal, Reader, admitted
from swarmlog.actors.turn.model.tags import Tags, without_tags
from swarmlog.actors.turn.model.validation import fault_in, may_be_shown
from swarmlog.actors.turn.policies import refused_output
from swarmlog.actors.turn.setups import Setup
from swarmlog.actors.turn.step_context import StepContext, failure
from swarmlog.definitions.model import NO_ROOM, Completion
from swarmlog.events import types as ev
from swarmlog.events.plain import to_text
from swarmlog.projections.request import ModelMessage
from swarmlog.projections.state import SessionState
from swarmlog.tools.hook_calls import HookFailed

ONLY_TAGS = "Your reply held only tags. To use a tool, call it. To answer, write plain text."


async def review(
    scene: StepContext, state: SessionState, setup: Setup, completion: Completion, schema: Any
) -> Changes:
    agent, settings = setup.event.agent, scene.settings(state)
    if completion.stop == "invalid":
        refused = f"The provider refused your reply. Correct it. {completion.text}"
        return [ev.ReplyRejected(agent=agent, text="", reason=refused)]
    if completion.stop == "length" and not (completion.calls or completion.text.strip()):
        return failure(NO_ROOM)
    reader = Reader(agent, setup.tools, settings.max_nesting, CallIds(scene, state))
    proposals = [reader.read(each) for each in completion.calls]
    written, proposals = await _mapped(scene, state, reader, completion.text, proposals)
    tags = Tags(() if schema else settings.disallowed_tags, setup.tools)
    text = await _transformed(scene, state, written, tags)
    is_refusal = completion.stop == "refusal"
    if not proposals and not is_refusal:
        if written.strip() and not text.strip():
            return [ev.ReplyRejected(agent=agent, text=written, reason=ONLY_TAGS)]
        if fault := await fault_in(scene, state, text, setup.tools, schema):
            return [ev.ReplyRejected(agent=agent, text=text, reason=fault)]
    elif text.strip() and not await may_be_shown(scene, state, text):
        text = ""
    said = [ev.Message(role="assistant", text=text, agent=agent)] if text.strip() else []
    if said and (refusal := await refused_output(scene, state, text)):
        return refusal
    for call, _ in proposals:
        if (tool := setup.tools.get(call.tool)) and tool.external == "client":
            shown = to_text(call.arguments)
            if refusal := await refused_output(scene, state, shown, in_child_too=True):
                return refusal
    if is_refusal:
        return [*said, ev.StopRequested(status="refused", error="The model refused to answer.")]
    return [*said, *admitted(proposals, settings.max_tool_calls, completion.stop == "length")]


async def _mapped(
    scene: StepContext, state: SessionState, reader: Reader, text: str, proposals: list[Proposal]
) -> tuple[str, list[Proposal]]:
    hooks = scene.hooks(state)
    if hooks.map_output:
        caller = scene.caller(state)
        calls = tuple(each.for_hooks() for each in proposals)
        message = ModelMessage("assistant", text, calls, agent=reader.agent)
        mapped = await caller.decide(
            "The hook map_output", hooks.map_output, message=message, ctx=caller.context
        )
        text = text if mapped is None else text_of(mapped, "map_output")
        if isinstance(mapped, ModelMessage):
            proposals = reader.read_back(mapped.calls, proposals, "map_output")
    if hooks.map_tool_calls and proposals:
        given = await scene.caller(state).decide(
            "The hook map_tool_calls",
            hooks.map_tool_calls,
            calls=[each.for_hooks() for each in proposals],
            client=state.client,
            agent=reader.agent,
        )
        if not isinstance(given, list | tuple):
            raise HookFailed("The hook map_tool_calls must return a list of calls.")
        proposals = reader.read_back(given, proposals, "map_tool_calls")
    return text, proposals


async def _transformed(scene: StepContext, state: SessionState, text: str, tags: Tags) -> str:
    text = without_tags(text, tags)
    if not (hook := scene.hooks(state).transform_output) or not text:
        return text
    caller = scene.caller(state)
    who = {"client": state.client, "agent": caller.context.agent}
    changed = await caller.decide("The hook transform_output", hook, text=text, **who)
    return text_of(changed, "transform_output")


def text_of(message: Any, hook: str) -> str:
    if isinstance(message, Mapping):
        message = message.get("text", message.get("content"))
    if not isinstance(text := getattr(message, "text", message), str):
        raise HookFailed(
            f"The hook {hook} must return text or a message, not {type(text).__name__}."
        )
    return text
