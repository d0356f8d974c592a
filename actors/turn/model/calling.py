"""Making the model request that has been prepared."""

from swarmlog.actors.agent.host import AgentHost
from swarmlog.actors.remote import ActorLost
from swarmlog.actors.turn.flow import TurnFlow
from swarmlog.actors.turn.journal import Changes
from swarmlog.actors.turn.model.review import review
from swarmlog.actors.turn.model.tags import TagFilter, Tags
from swarmlog.actors.turn.step_context import MAX_ACTOR_LOSSES, StepContext, failure
from swarmlog.definitions.model import Completion, ProviderError
from swarmlog.events import types as ev
from swarmlog.events.errors import Outage, RuntimeClosed, SwarmlogError
from swarmlog.projections.request import request_from, within
from swarmlog.projections.state import SessionState
from swarmlog.projections.window import basis, known, too_long
from swarmlog.providers.retries import Answered, ModelJob, OnText

UNREAD_PACE = 0.25
_CARRIES_NATIVE = (ev.Message, ev.ToolCall, ev.ReplyRejected)


async def call_model(ctx: StepContext, state: SessionState) -> Changes:
    setup, requested = ctx.setup, state.turn.request
    assert setup and requested  # A resumed turn prepares its request again.
    agent, settings = ctx.agent(state), ctx.settings(state)
    seeing = await ctx.seeing(state, ctx.setups.reach(agent, settings))
    said = within(known(seeing), requested.context)
    messages = await ctx.rendered.render(ctx.host.log, said, requested, state.turn.said)
    request = request_from(setup.event, setup.values, messages, state.replies + 1)
    _, options, fallback = setup.choice
    job = ModelJob.of(request, options, settings, fallback)
    if requested.seq not in ctx.unreviewed:
        try:
            ctx.unreviewed = {requested.seq: await _ask(ctx, state, job, requested.seq)}
        except ProviderError as error:
            if error.too_long and (refusal := too_long(request.model, state, said, requested)):
                return [refusal]
            return failure(str(error))
    model, completion = ctx.unreviewed[requested.seq]
    for capability in agent.capabilities:
        completion = await capability.receive(TurnFlow(ctx, state, agent), completion)
    try:
        changes = await review(ctx, state, setup, completion, request.output)
    except (RuntimeClosed, Outage):
        raise
    except SwarmlogError as error:
        changes = failure(str(error))
    ctx.unreviewed = {}
    native = completion.native if isinstance(changes[0], _CARRIES_NATIVE) else None
    replied = ev.ModelReplied(
        agent=agent.name,
        model=model,
        stop=completion.stop,
        usage=completion.usage,
        native=native,
        basis=basis(setup.event, requested, said) if native and native.bound else None,
        written=_unkept(completion, changes),
        left_out=completion.left_out,
    )
    return [replied, *changes]


def interrupted_reply(ctx: StepContext, state: SessionState) -> Changes:
    """What a client was shown of the reply that was in flight when its turn was stopped."""
    live, request = ctx.live, state.turn.request
    if not (request and request.seq == live.request and (text := live.text[: live.shown].strip())):
        return []
    return [ev.ReplyInterrupted(agent=ctx.agent(state).name, text=text)]


def _unkept(completion: Completion, changes: Changes) -> str | None:
    is_kept = not completion.text or getattr(changes[0], "text", None) == completion.text
    return None if is_kept else completion.text


async def _ask(ctx: StepContext, state: SessionState, job: ModelJob, request: int) -> Answered:
    ctx.live.begin(request)
    show = _showing(ctx, state)
    for _ in range(MAX_ACTOR_LOSSES):
        pace = 0 if ctx.live.followed else UNREAD_PACE
        try:
            runner = await ctx.host.runners.find(job.request.agent, ctx.session)
            return await runner.call(AgentHost.complete, job, pace, progress=show)
        except ActorLost:
            show(None)
    raise ProviderError(f"The actor of agent '{job.request.agent}' died {MAX_ACTOR_LOSSES} times.")


def _showing(ctx: StepContext, state: SessionState) -> OnText:
    """Text that a check may refuse or a hook may rewrite is not shown before they have seen it."""
    hooks, settings, is_json = ctx.hooks(state), ctx.settings(state), state.turn.ask.output
    is_checked = hooks.validate_output or (settings.disallowed_symbols and not is_json)
    if ctx.setups.checks_output or is_checked or hooks.map_output or hooks.transform_output:
        return lambda _: None
    tags = Tags(settings.disallowed_tags, ctx.setup.tools if ctx.setup else ())
    return TagFilter(tags, ctx.live.add) if tags.names and not is_json else ctx.live.add
