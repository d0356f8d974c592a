"""The one way from `--app`, `--actor` or a session's log to a swarm and its runtime."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import swarmlog
from swarmlog.cli import terminal
from swarmlog.cli.actors import actor_named, file_of, load_actor
from swarmlog.cli.apps import load_app
from swarmlog.cli.exits import UsageError
from swarmlog.definitions.agent import AgentDefinition
from swarmlog.definitions.choice import check_reachable
from swarmlog.definitions.settings import Settings
from swarmlog.definitions.swarm import BUILD, Swarm
from swarmlog.events.errors import InvalidRequest
from swarmlog.projections.state import SessionState

if TYPE_CHECKING:
    from swarmlog.runtime import Kind, Runtime


def _actor_name(state: SessionState) -> str:
    """A build's agent has the name of the actor that it plans with."""
    return state.turn.agent if state.swarm == BUILD else state.swarm


class Target(NamedTuple):
    """What a command line says about which swarm runs, on what store, and where."""

    app: str | None = None
    actor: str | None = None
    store: str | None = None
    runtime: "Kind | None" = None

    def settled(self, state: SessionState | None = None) -> "Target":
        """With one swarm at most: that of a flag, else of the session's log, else of a variable."""
        if self.app and self.actor:
            raise UsageError("Pass --app or --actor, not both.")
        if self.app or self.actor:
            return self
        if state and (actor := actor_named(_actor_name(state))):
            return self._replace(actor=actor)
        app, actor = os.environ.get("AGENTS_APP"), os.environ.get("AGENTS_ACTOR")
        if app and actor:
            raise UsageError("AGENTS_APP and AGENTS_ACTOR are both set. Pass --app or --actor.")
        return self._replace(app=app, actor=actor)

    def swarm(self) -> Swarm:
        target = self.settled()
        if target.app:
            return load_app(target.app)
        if target.actor:
            return load_actor(target.actor)
        raise UsageError(
            "Say who is to answer: --actor provider/model (mock/echo needs no key), "
            "--actor with a registered name or a file, or --app module:name."
        )

    def named_swarm(self) -> Swarm | None:
        """For a command that can do without one."""
        target = self.settled()
        return target.swarm() if target.app or target.actor else None

    def swarm_of(self, session: str, state: SessionState) -> Swarm:
        """The swarm of a session that exists."""
        target, name = self.settled(state), _actor_name(state)
        belongs = f"Session '{session}' belongs to swarm '{state.swarm}'"
        if not (target.app or target.actor):
            raise UsageError(f"{belongs}. Pass {_way_to(name)}.")
        swarm = target.swarm()
        if state.swarm == BUILD and target.actor:
            from swarmlog.cli.building import planner

            return planner(swarm)
        if swarm.name == state.swarm:
            return swarm
        if _has_moved(file_of(name), file_of(swarm.name)):
            return Swarm(state.swarm, agents=[swarm.default])
        raise InvalidRequest(f"{belongs}, not '{swarm.name}'. Pass {_way_to(name)}.")

    @contextmanager
    def running(self, swarm: Swarm) -> Iterator["Runtime"]:
        """A runtime on the loop of `blocking.run`. It resumes only sessions that are used."""
        kind = self.runtime or ("ray" if os.environ.get("RAY_ADDRESS") else "inline")
        with (
            terminal.only_answers(),
            swarmlog.Runtime(swarm, self.store, kind, resume=False, session_actors=1) as runtime,
        ):
            yield runtime

    def command(self, name: str, *arguments: str, flags: Sequence[str] = ()) -> str:
        """What to type in order to run another command on the same swarm and store."""
        flags = [*flags]
        for flag, value in self._asdict().items():
            if value:  # A URL may hold a password.
                flags += [f"--{flag}", "URL" if "://" in value else value]
        dashed = any(each.startswith("-") for each in arguments)
        words = [*flags, "--", *arguments] if dashed else [*arguments, *flags]
        return " ".join(["agents", name, *map(terminal.shell_word, words)])


def _way_to(name: str) -> str:
    if file_of(name):
        return "the --actor FILE that defines it"
    return f"--actor {name}" if actor_named(name) else "the --app module:name that defines it"


def _has_moved(old: Path | None, new: Path | None) -> bool:
    return bool(old and new and old.stem == new.stem and not old.exists())


def answering(swarm: Swarm, state: SessionState) -> tuple[AgentDefinition, Settings]:
    """The agent that the session's next step falls to, and the settings that hold for it."""
    agent = swarm.agent(state.answering)
    return agent, swarm.settings.under(agent.settings)


def check_model(swarm: Swarm, state: SessionState, options: Mapping[str, Any] | None) -> None:
    """Refuse a wrong option or a missing key before anything starts, and could fail of it."""
    check_reachable(*answering(swarm, state), None, options or {})


def apply_options(swarm: Swarm, state: SessionState, given: Mapping[str, Any]) -> dict[str, Any]:
    """Set the graph's `--option`s on the swarm's agent, and return the model's, checked."""
    (agent, _), options = answering(swarm, state), dict(given)
    if given and agent.capabilities:
        from swarmlog.features.graphs.walk import tune

        options = tune(agent, given)
    check_model(swarm, state, options)
    return options
