"""What abilities do once a turn is done, while the client already has its reply."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

from swarmlog.actors.turn.flow import PostTurnFlow
from swarmlog.actors.turn.journal import Changes, Stale
from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.capabilities import Capability
from swarmlog.events.errors import describe
from swarmlog.events.types import ModelConsulted
from swarmlog.projections.state import SessionState

logger = logging.getLogger("swarmlog")
Record = Callable[[Changes], Awaitable[None]]


def start_post_turn(scene: StepContext, ended: SessionState, record: Record) -> None:
    for capability in scene.setups.swarm.agent(ended.turn.agent).capabilities:
        if type(capability).after is not Capability.after:
            scene.in_post_turn.append(ended.turn.ask.key)
            task = scene.chore(_work(scene, ended, capability, record))
            task.add_done_callback(partial(_release, scene, ended.turn.ask.key))


def _release(scene: StepContext, key: str, _: object) -> None:
    scene.in_post_turn.remove(key)
    if key not in scene.in_post_turn:
        scene.privates.pop(key, None)


async def _work(
    scene: StepContext, ended: SessionState, capability: Capability, record: Record
) -> None:
    earlier: dict[str, ModelConsulted] = {}

    async def workflow() -> Changes:
        await capability.after(flow)
        return []

    async with scene.post_turn:  # One turn's at a time, so that each sees what the last has done.
        while True:
            state = scene.journal.state._replace(turn=ended.turn)
            flow = PostTurnFlow(scene, state, scene.setups.swarm.agent(ended.turn.agent))
            flow.earlier, flow.record = earlier, record
            try:
                return await record(await flow.perform(workflow))
            except Stale:
                continue
            except Exception as error:
                about = {"session": scene.session, "turn": ended.turn.number}
                logger.warning(
                    "'%s' failed after a turn: %s", capability.name, describe(error), extra=about
                )
                return None
