"""What a decision may depend on beside the session's state."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from swarmlog.actors.requests import Private
from swarmlog.actors.turn.core.setups import Setup, Setups
from swarmlog.actors.turn.core.steps import Step
from swarmlog.definitions.agent import AgentDefinition
from swarmlog.definitions.context import UnstoredValueLost
from swarmlog.definitions.hooks import Hooks
from swarmlog.definitions.settings import Settings
from swarmlog.projections.bans import Bans
from swarmlog.projections.state import SessionState
from swarmlog.providers.retries import Answered

NOTHING_PRIVATE = Private()


class Prepared(NamedTuple):
    """What the model request in hand was made from. The log holds it only without its secrets."""

    setup: Setup
    unreviewed: tuple[int, Answered] | None = None
    """A request's `seq` and its reply, so that an outage in the review costs no second call."""
    held: tuple[int, list[Any]] | None = None
    """A request's `seq` and its reply's changes, while a message that came later is checked."""


@dataclass(slots=True, kw_only=True)  # It is never changed, but a frozen one is slow to make.
class TurnConfig:
    """The configuration and the private values that a turn runs under."""

    session: str
    setups: Setups
    """A turn keeps the configuration that it started under."""
    privates: Mapping[str, Private]
    """The `deps` and keys that this process holds, by the key of their message."""

    def agent(self, state: SessionState) -> AgentDefinition:
        return self.setups.swarm.agent(state.answering)

    def settings(self, state: SessionState) -> Settings:
        return self.setups.settings(self.agent(state), state.turn.ask)

    def hooks(self, state: SessionState) -> Hooks:
        return self.setups.hooks[self.agent(state).name]

    def private(self, state: SessionState) -> Private:
        return self.privates.get(state.turn.ask.key, NOTHING_PRIVATE)

    def can_load_deps(self, state: SessionState) -> bool:
        """A child gets its `deps` from its parent, and so never asks the hook."""
        if state.turn.ask.has_deps is False or state.parent or not self.hooks(state).load_deps:
            return False
        held = self.private(state)
        return held.deps is None and held.unloaded is None and not held.in_replay

    def deps_lost(self, state: SessionState) -> str | None:
        """The error for a step that needs the turn's `deps`, if this process lacks them."""
        held = self.private(state)
        if not state.turn.ask.has_deps or held.deps is not None or held.in_replay:
            return None
        cause = held.unloaded or "Set the hook load_deps to rebuild them."
        return (
            f"The turn's deps are not stored, and this process lacks them. {cause} "
            "Go on with retry(deps=…)."
        )

    def secrets_lost(self, state: SessionState) -> list[str]:
        held = self.private(state)
        lost = [name for name in state.turn.ask.secrets if name not in (held.secrets or ())]
        return [] if held.in_replay else lost

    def check_secrets(self, state: SessionState) -> None:
        """Without the turn's own key, a request would be paid for with the agent's."""
        if state.turn.ask.secrets and (lost := self.secrets_lost(state)):
            raise UnstoredValueLost(
                f"The turn's {' and '.join(lost)} is not stored, and this process lacks it. "
                "Go on with retry(options=…)."
            )


@dataclass(slots=True, kw_only=True)
class Env(TurnConfig):
    """The time, the ids, and what this process knows at one moment."""

    now: float
    commit: int
    """The id of the commit. It is random, so it also serves where a choice must be."""
    owner: str
    """The name of this process."""
    incarnation: int | None
    """Which of the sessions that have had this id it is. None until it is stored."""
    latest: Setups
    """The configuration that the next turn starts under."""
    runners: Mapping[str, str]
    """The id of the runner of each of the turn's agents, where it is known without asking."""
    bans: Bans
    """The client's bans as last seen. A commit that rests on them says so with `AppendBans`."""
    closing: bool = False
    dead_owner: str | None = None
    """A process that has owned this session, and whose lock was found free."""
    in_flight: Collection[Step] = ()
    """The steps whose effects are running."""
    blocked: tuple[tuple[Step, str], ...] = ()
    """The steps that lack the turn's `deps` or key, each with its error."""
    prepared: Prepared | None = None
    shown: tuple[int, str] = (0, "")
    """The `seq` of a model request, and the text that a client has been given of its reply."""
