"""What capabilities do once a turn is done, while the client already has its reply."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

from swarmlog.actors.turn.core.changes import Changes, Stale
from swarmlog.actors.turn.flow import PostTurnFlow
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.agent import Capability
from swarmlog.events.errors import describe
from swarmlog.events.types import ModelConsulted
from swarmlog.projections.state import SessionState

logger = logging.getLogger("swarmlog")
Record = Callable[[Changes], Awaitable[object]]


def start_post_turn(ctx: StepContext, ended: SessionState, record: Record) -> None:
    for capability in ctx.setups.swarm.agent(ended.turn.agent).capabilities:
        if type(capability).after is not Capability.after:
            ctx.in_post_turn.append(ended.turn.ask.key)
            task = ctx.chore(_work(ctx, ended, capability, record))
            task.add_done_callback(partial(_release, ctx, ended.turn.ask.key))


def _release(ctx: StepContext, key: str, _: object) -> None:
    ctx.in_post_turn.remove(key)
    in_background = [each.turn.ask.key for each in ctx.journal.state.background]
    if key not in (*ctx.in_post_turn, *in_background):
        ctx.privates.pop(key, None)


async def _work(
    ctx: StepContext, ended: SessionState, capability: Capability, record: Record
) -> None:
    earlier: dict[str, ModelConsulted] = {}

    async def workflow() -> Changes:
        await capability.after(flow)
        return []

    # The work of each turn must see that of the turn before it.
    async with ctx.post_turn, ctx.host.suspects.other_work():
        while True:
            state = ctx.journal.state._replace(turn=ended.turn)
            flow = PostTurnFlow(ctx, state, ctx.setups.swarm.agent(ended.turn.agent))
            flow.earlier, flow.record = earlier, record
            try:
                await record(await flow.perform(workflow))
                return
            except Stale:
                continue
            except Exception as error:
                about = {"session": ctx.session, "turn": ended.turn.number}
                logger.warning(
                    "'%s' failed after a turn: %s", capability.name, describe(error), extra=about
                )
                return
