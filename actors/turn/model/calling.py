"""Making the prepared model request, and turning its reply into mapped and checked events."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from swarmlog.actors.agent.host import AgentHost
from swarmlog.actors.agent.pacing import Pace
from swarmlog.actors.remote import ActorLost
from swarmlog.actors.turn.calls.ids import CallIds
from swarmlog.actors.turn.core.changes import Changes, failure
from swarmlog.actors.turn.core.env import Prepared
from swarmlog.actors.turn.core.setups import Setup
from swarmlog.actors.turn.flow import TurnFlow
from swarmlog.actors.turn.model.tags import TagFilter, Tags, without_tags
from swarmlog.actors.turn.model.validation import may_be_shown, rejection_of
from swarmlog.actors.turn.policies import refused_output
from swarmlog.actors.turn.step_context import MAX_ACTOR_LOSSES, StepContext, Unfinished
from swarmlog.definitions.argument_corrections import corrected
from swarmlog.definitions.model import NO_ROOM, Completion, ProposedCall, ProviderError
from swarmlog.definitions.tool import AnyTool, Handoff
from swarmlog.events import types as ev
from swarmlog.events.errors import Outage, RuntimeClosed, SwarmlogError
from swarmlog.events.failures import failing_as, with_code
from swarmlog.events.plain import parse_json, to_plain, to_text
from swarmlog.projections.request import ModelCall, ModelMessage, request_from, within
from swarmlog.projections.state import SessionState
from swarmlog.projections.window import basis, known, too_long
from swarmlog.providers.retries import Answered, ModelJob, OnText
from swarmlog.tools.hook_calls import HookFailed
from swarmlog.tracing import traces

READ_PACE, UNREAD_PACE = 0.03, 0.25
"""For how many seconds text is gathered, with and without a follower."""
_CARRIES_NATIVE = (ev.Message, ev.ToolCall, ev.ReplyRejected)

ONLY_TAGS = "Your reply held only tags. To use a tool, call it. To answer, write plain text."

CUT = "Your reply reached the output limit, so this call was cut and did not run. Send less."
SECOND_HANDOFF = "A reply can hand off only once, and this hand-off did not happen."


async def call_model(ctx: StepContext, state: SessionState, prepared: Prepared) -> Changes:
    setup, requested = prepared.setup, state.turn.request
    assert requested
    agent, settings = ctx.agent(state), ctx.settings(state)
    seeing = await ctx.seeing(state, ctx.setups.reach(agent, settings))
    said = within(known(seeing), requested.context)
    messages = await ctx.rendered.render(ctx.log, said, requested, state.turn.said)
    request = request_from(setup.event, setup.values, messages, state.replies + 1)
    trace = traces.of_request(ctx.session, state.turn, requested.seq)
    job = ModelJob.of(request, setup.choice, settings, trace, state.tenant)
    if prepared.unreviewed and prepared.unreviewed[0] == requested.seq:
        reply = prepared.unreviewed[1]
    else:
        try:
            reply = await _ask(ctx, job, requested.seq, _showing(ctx, state, setup))
        except ProviderError as error:
            if error.too_long and (refusal := too_long(request.model, state, said, requested)):
                return [refusal]
            return failure(error)
    model, completion = reply
    try:
        for capability in agent.capabilities:
            completion = await capability.receive(TurnFlow(ctx, state, agent), completion)
        try:
            changes = await review(ctx, state, setup, completion, request.output)
        except (RuntimeClosed, Outage):
            raise
        except SwarmlogError as error:  # The turn fails, but the reply was paid for and is stored.
            changes = failure(error)
    except (RuntimeClosed, Outage) as error:
        raise Unfinished(error, [Prepared(setup, (requested.seq, reply))]) from error
    native = completion.native if isinstance(changes[0], _CARRIES_NATIVE) else None
    is_stored = not completion.text or getattr(changes[0], "text", None) == completion.text
    replied = ev.ModelReplied(
        app_version=ctx.setups.swarm.version,
        agent=agent.name,
        model=model,
        stop=completion.stop,
        usage=completion.usage,
        native=native,
        basis=basis(setup.event, requested, said) if native and native.bound else None,
        written=None if is_stored else completion.text,
        left_out=completion.left_out,
    )
    return [replied, *changes]


async def _ask(ctx: StepContext, job: ModelJob, request: int, show: OnText) -> Answered:
    ctx.live.begin(request)
    for losses in range(MAX_ACTOR_LOSSES):
        pace = Pace(READ_PACE, True) if ctx.live.followed else Pace(UNREAD_PACE, False)
        try:
            agent = job.request.agent
            return await ctx.call_agent(losses, agent, AgentHost.complete, job, pace, progress=show)
        except ActorLost:
            show(None)
    lost = ProviderError(f"The actor of agent '{job.request.agent}' died {MAX_ACTOR_LOSSES} times.")
    raise with_code("actor_lost", lost)


def _showing(ctx: StepContext, state: SessionState, setup: Setup) -> OnText:
    """Text that a check may refuse or a hook may rewrite is not shown before they have seen it."""
    hooks, settings, is_json = ctx.hooks(state), ctx.settings(state), setup.event.output
    is_checked = hooks.validate_output or (settings.disallowed_symbols and not is_json)
    if ctx.setups.checks_output or is_checked or hooks.map_output or hooks.transform_output:
        return lambda _: None
    tags = Tags(settings.disallowed_tags, setup.tools)
    return TagFilter(tags, ctx.live.add) if tags.names and not is_json else ctx.live.add


class Proposal(NamedTuple):
    call: ev.ToolCall
    fault: str | None

    def for_hooks(self) -> ModelCall:
        call = self.call
        return ModelCall(call.call_id, call.tool, to_plain(call.arguments), call.provider_id)


class Reader(NamedTuple):
    agent: str
    tools: Mapping[str, AnyTool]
    nesting: int
    ids: CallIds

    def read(self, proposed: ProposedCall) -> Proposal:
        fault = None
        try:
            arguments = parse_json(proposed.arguments.strip() or "{}", self.nesting)
            if isinstance(arguments, str):  # Some servers encode the object twice.
                arguments = parse_json(arguments or "{}", self.nesting)
            if not isinstance(arguments, dict | None):
                raise ValueError(f"it is a {type(arguments).__name__}")
        except ValueError as error:
            arguments, fault = None, f"The arguments are not a JSON object: {error}. Try again."
        tool = self.tools.get(proposed.tool)
        if tool and arguments:  # Hooks and approvers must see what the tool will get.
            arguments = corrected(arguments, tool.schema, self.nesting)
        call = ev.ToolCall(
            call_id=self.ids.next(proposed.tool, arguments or {}),
            tool=proposed.tool,
            arguments=arguments or {},
            agent=self.agent,
            provider_id=proposed.provider_id,
            unreadable=proposed.arguments if fault else None,
            handoff=type(tool) is Handoff,
        )
        return Proposal(call, fault)

    def read_back(self, given: Iterable[Any], before: list[Proposal], hook: str) -> list[Proposal]:
        """What a hook has made of the calls. One that it left alone keeps its id and its fault."""
        unused, after = {each.call.call_id: each for each in before}, []
        for each in given:
            same = unused.pop(getattr(each, "call_id", ""), None)
            if same and same.for_hooks() == each:
                after.append(same)
                continue
            fields = each if isinstance(each, Mapping) else getattr(each, "_asdict", dict)()
            if not isinstance(tool := fields.get("tool"), str):
                raise HookFailed(
                    f"The hook {hook} must give calls that have a `tool` and `arguments`."
                )
            arguments = to_text(fields.get("arguments") or {})
            after.append(self.read(ProposedCall(tool, arguments, same and same.call.provider_id)))
        return after


async def review(
    ctx: StepContext, state: SessionState, setup: Setup, completion: Completion, schema: Any
) -> Changes:
    agent, settings = setup.event.agent, ctx.settings(state)
    if completion.stop == "invalid":
        refused = f"The provider refused your reply. Correct it. {completion.text}"
        return [ev.ReplyRejected(agent=agent, text="", reason=refused)]
    if completion.stop == "length" and not (completion.calls or completion.text.strip()):
        return failure(NO_ROOM)
    hooks, written = ctx.hooks(state), completion.text
    proposals: list[Proposal] = []
    if completion.calls or hooks.map_output:
        reader = Reader(agent, setup.tools, settings.max_nesting, CallIds(ctx, state))
        proposals = [reader.read(each) for each in completion.calls]
        with failing_as("mapper"):
            written, proposals = await _mapped(ctx, state, reader, written, proposals)
    text = without_tags(written, Tags(() if schema else settings.disallowed_tags, setup.tools))
    if text and (hook := hooks.transform_output):
        caller = ctx.caller(state)
        who = {"client": state.client, "agent": caller.context.agent}
        changed = await caller.decide("The hook transform_output", hook, text=text, **who)
        text = text_of(changed, "transform_output")
    is_refusal = completion.stop == "refusal"
    if not proposals and not is_refusal:
        if not text.strip() and state.turn.may_be_silent:
            return [ev.StopRequested(status="done")]
        if written.strip() and not text.strip():
            return [ev.ReplyRejected(agent=agent, text=written, reason=ONLY_TAGS)]
        if rejection := await rejection_of(ctx, state, text, setup.tools, schema):
            return [rejection]
    elif text.strip() and not await may_be_shown(ctx, state, text):
        text = ""
    said = [ev.Message(role="assistant", text=text, agent=agent)] if text.strip() else []
    if said and (refusal := await refused_output(ctx, state, text)):
        return refusal
    for call, _ in proposals:
        if (tool := setup.tools.get(call.tool)) and tool.external == "client":
            shown = to_text(call.arguments)
            if refusal := await refused_output(ctx, state, shown, in_child_too=True):
                return refusal
    if is_refusal:
        return [*said, ev.StopRequested(status="refused", error="The model refused to answer.")]
    return [*said, *admitted(proposals, settings.max_tool_calls, completion.stop == "length")]


async def _mapped(
    ctx: StepContext, state: SessionState, reader: Reader, text: str, proposals: list[Proposal]
) -> tuple[str, list[Proposal]]:
    hooks = ctx.hooks(state)
    if hooks.map_output:
        caller = ctx.caller(state)
        calls = tuple(each.for_hooks() for each in proposals)
        message = ModelMessage("assistant", text, calls, agent=reader.agent)
        mapped = await caller.decide(
            "The hook map_output", hooks.map_output, message=message, ctx=caller.context
        )
        text = text if mapped is None else text_of(mapped, "map_output")
        if isinstance(mapped, ModelMessage):
            proposals = reader.read_back(mapped.calls, proposals, "map_output")
    if hooks.map_tool_calls and proposals:
        given = await ctx.caller(state).decide(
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


def text_of(message: Any, hook: str) -> str:
    if isinstance(message, Mapping):
        message = message.get("text", message.get("content"))
    if not isinstance(text := getattr(message, "text", message), str):
        raise HookFailed(
            f"The hook {hook} must return text or a message, not {type(text).__name__}."
        )
    return text


def admitted(proposals: list[Proposal], cap: int, was_cut: bool) -> list[ev.Event]:
    """The calls, and the results of those that will not run. A hand-off counts toward no cap."""
    results: list[ev.Event] = []
    room = {False: cap, True: 1}
    for call, fault in proposals:
        fault = CUT if was_cut else fault
        room[call.handoff] -= 1
        excess = f"Only {cap} of a reply's tool calls can run, and this did not. Ask for it again."
        if fault or room[call.handoff] < 0:
            content = fault or (SECOND_HANDOFF if call.handoff else excess)
            flags: dict[str, Any] = {"invalid": bool(fault), "handoff": call.handoff}
            results.append(
                ev.ToolResult(call_id=call.call_id, outcome="error", content=content, **flags)
            )
    return [*(each.call for each in proposals), *results]
