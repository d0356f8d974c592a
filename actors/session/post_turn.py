"""What abilities do once a turn is done, while the client already has its reply."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

from swarmlog.actors.turn.flow import AfterStage
from swarmlog.actors.turn.journal import Facts, Stale
from swarmlog.actors.turn.step_context import Scene
from swarmlog.definitions.capabilities import Ability
from swarmlog.events.errors import describe
from swarmlog.events.types import ModelConsulted
from swarmlog.projections.state import SessionState

logger = logging.getLogger("swarmlog")
Record = Callable[[Facts], Awaitable[None]]


def start_afterwork(scene: Scene, ended: SessionState, record: Record) -> None:
    for ability in scene.setups.swarm.agent(ended.turn.agent).abilities:
        if type(ability).after is not Ability.after:
            scene.in_afterwork.append(ended.turn.ask.key)
            task = scene.chore(_work(scene, ended, ability, record))
            task.add_done_callback(partial(_release, scene, ended.turn.ask.key))


def _release(scene: Scene, key: str, _: object) -> None:
    scene.in_afterwork.remove(key)
    if key not in scene.in_afterwork:
        scene.privates.pop(key, None)


async def _work(scene: Scene, ended: SessionState, ability: Ability, record: Record) -> None:
    earlier: dict[str, ModelConsulted] = {}

    async def routine() -> Facts:
        await ability.after(stage)
        return []

    async with scene.afterwork:  # One turn's at a time, so that each sees what the last has done.
        while True:
            state = scene.journal.state._replace(turn=ended.turn)
            stage = AfterStage(scene, state, scene.setups.swarm.agent(ended.turn.agent))
            stage.earlier, stage.record = earlier, record
            try:
                return await record(await stage.perform(routine))
            except Stale:
                continue
            except Exception as error:
                about = {"session": scene.session, "turn": ended.turn.number}
                logger.warning(
                    "'%s' failed after a turn: %s", ability.name, describe(error), extra=about
                )
                return None
