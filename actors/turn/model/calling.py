"""Making the model request that has been prepared."""

from swarmlog.actors.agent.host import AgentHost
from swarmlog.actors.remote import ActorLost
from swarmlog.actors.turn.core.changes import Changes, failure
from swarmlog.actors.turn.core.env import Prepared
from swarmlog.actors.turn.core.setups import Setup
from swarmlog.actors.turn.flow import TurnFlow
from swarmlog.actors.turn.model.review import review
from swarmlog.actors.turn.model.tags import TagFilter, Tags
from swarmlog.actors.turn.step_context import MAX_ACTOR_LOSSES, StepContext, Unfinished
from swarmlog.definitions.model import ProviderError
from swarmlog.events import types as ev
from swarmlog.events.errors import Outage, RuntimeClosed, SwarmlogError
from swarmlog.events.failures import with_code
from swarmlog.projections.request import request_from, within
from swarmlog.projections.state import SessionState
from swarmlog.projections.window import basis, known, too_long
from swarmlog.providers.retries import Answered, ModelJob, OnText

UNREAD_PACE = 0.25
_CARRIES_NATIVE = (ev.Message, ev.ToolCall, ev.ReplyRejected)


async def call_model(ctx: StepContext, state: SessionState, prepared: Prepared) -> Changes:
    setup, requested = prepared.setup, state.turn.request
    assert requested
    agent, settings = ctx.agent(state), ctx.settings(state)
    seeing = await ctx.seeing(state, ctx.setups.reach(agent, settings))
    said = within(known(seeing), requested.context)
    messages = await ctx.rendered.render(ctx.host.log, said, requested, state.turn.said)
    request = request_from(setup.event, setup.values, messages, state.replies + 1)
    _, options, fallback = setup.choice
    job = ModelJob.of(request, options, settings, fallback)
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
    for _ in range(MAX_ACTOR_LOSSES):
        pace = 0 if ctx.live.followed else UNREAD_PACE
        try:
            runner = await ctx.host.runners.find(job.request.agent, ctx.session)
            return await runner.call(AgentHost.complete, job, pace, progress=show)
        except ActorLost:
            show(None)
    lost = ProviderError(f"The actor of agent '{job.request.agent}' died {MAX_ACTOR_LOSSES} times.")
    raise with_code("actor_lost", lost)


def _showing(ctx: StepContext, state: SessionState, setup: Setup) -> OnText:
    """Text that a check may refuse or a hook may rewrite is not shown before they have seen it."""
    hooks, settings, is_json = ctx.hooks(state), ctx.settings(state), state.turn.ask.output
    is_checked = hooks.validate_output or (settings.disallowed_symbols and not is_json)
    if ctx.setups.checks_output or is_checked or hooks.map_output or hooks.transform_output:
        return lambda _: None
    tags = Tags(settings.disallowed_tags, setup.tools)
    return TagFilter(tags, ctx.live.add) if tags.names and not is_json else ctx.live.add
