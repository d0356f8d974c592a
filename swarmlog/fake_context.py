"""A `ToolContext` with no runtime behind it, for users' tests of their tools."""

import asyncio
import copy
from collections.abc import Coroutine, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from typing_extensions import TypeVar

from swarmlog import blocking
from swarmlog.actors.agent.emitted import custom_event
from swarmlog.actors.feed.hook_consumers import HookConsumers
from swarmlog.actors.hosts.inline import InlineRemote
from swarmlog.actors.state.access import Access, Completed
from swarmlog.actors.state.backends import StateRef, StateWrite
from swarmlog.actors.state.service import Identity, StateService
from swarmlog.definitions.agent import AgentDefinition
from swarmlog.definitions.checks import check_type, listed
from swarmlog.definitions.context import Deps, NewFile, ToolContext
from swarmlog.definitions.settings import Settings
from swarmlog.definitions.state import State, Storage, is_built_in
from swarmlog.definitions.swarm import Swarm
from swarmlog.definitions.timer import Timer
from swarmlog.events import types as ev
from swarmlog.events.log import Log
from swarmlog.events.scratch_log import ScratchLog
from swarmlog.events.values import new_id
from swarmlog.projections.scope_state import ScopeState
from swarmlog.tools.user_code import current_loop

T = TypeVar("T")
D = TypeVar("D", default=Any)
Declared = TypeVar("Declared", State, Storage)


@dataclass(frozen=True, slots=True)
class FakeToolContext(ToolContext[Deps]):
    """The context that `tool_context` returns. It records what the tool did with it."""

    events: list[ev.Custom] = field(default_factory=list, compare=False)
    """What the tool has emitted, each with `name` and `data`."""
    files: list[NewFile] = field(default_factory=list, compare=False, repr=False)
    """What the tool has attached, each with `name`, `media_type` and `data`."""
    timers: list[Timer] = field(default_factory=list, compare=False)
    """The timers that the tool has set and not cancelled, earliest first."""


def tool_context(
    swarm: Swarm | None = None,
    *,
    deps: D | None = None,
    states: Iterable[State] = (),
    storages: Iterable[Storage] = (),
    resources: Any = None,
    metadata: Mapping[str, Any] | None = None,
    session: str = "test",
    client: str | None = None,
    tenant: str | None = None,
    agent: str | None = None,
    call_id: str | None = None,
    turn: int = 1,
) -> FakeToolContext[D]:
    """Make a `ToolContext` with which a test can call a tool directly, with no runtime.

    The context has fresh state, storage and memory of its own, in which changes take effect at
    once. You need not close it. See `docs/guides/testing-tools.md`.

    Args:
        swarm: The swarm whose name, settings, states and storages the context uses. The swarm's
            adapters are not called.
        states: Further states. One with the same name as one of the swarm's replaces it, so you can
            start from another default.
        storages: Further storages, which replace the swarm's in the same way.
        resources: What the agent's `lifespan` would have yielded.
        client: By default, the session's id.
        agent: By default, the swarm's first.
        call_id: By default, a new one.
    """
    check_type(swarm, Swarm | None, "The swarm of a tool_context", "a Swarm")
    given = swarm or Swarm("test", [AgentDefinition("agent")])
    own_states = [each for each in given.states.values() if not is_built_in(each.name)]
    unstored = Swarm(
        given.name,
        [AgentDefinition("agent")],
        states=_unstored([*own_states, *listed(states, State, "states", "States")]),
        storages=_unstored(
            [*given.storages.values(), *listed(storages, Storage, "storages", "Storages")]
        ),
        settings=given.in_force.settings.under(Settings(persist=False, persist_memory=False)),
    )
    client = session if client is None else client
    events: list[ev.Custom] = []
    files: list[NewFile] = []
    timers: list[Timer] = []

    def keep(event: ev.Event, _: str) -> None:
        assert isinstance(event, ev.TimerSet | ev.TimerCancelled)
        new = [Timer.of(event)] if isinstance(event, ev.TimerSet) else []
        others = [each for each in timers if each.key != event.key]
        timers[:] = sorted([*others, *new], key=lambda each: each.due)

    return FakeToolContext(
        *(
            session,
            client,
            agent or given.default.name,
            cast(D, deps),
            call_id or new_id(),
            resources,
        ),
        *(events, files, timers),
        swarm=given.name,
        tenant=tenant,
        turn=turn,
        metadata=dict(metadata or {}),
        _access=blocking.run(_access(unstored, session, client)),
        _attach=files.append,
        _emit=lambda name, data: events.append(custom_event(name, data)),
        _keep=keep,
    )


def _unstored(declared: list[Declared]) -> list[Declared]:
    copies = {each.name: copy.copy(each) for each in declared}
    for each in copies.values():
        each.persist = False
    return list(copies.values())


class _EmptyLog(ScratchLog):
    def __init__(self) -> None:
        super().__init__({}, {})
        self.lost: asyncio.Future[None] = asyncio.Future()

    async def find(self, stream: str, key: str) -> None:
        return None


class _OnlyState:
    """In a session host's place: the real state service, over a session that stores nothing."""

    def __init__(self, swarm: Swarm, log: Log) -> None:
        consumers = HookConsumers(log, swarm.name, "", cast(Any, None))  # No hook is ever told.
        self.state_service = StateService(swarm, log, self, consumers)

    async def identify(
        self, session: str, client: str | None, incarnation: int | None, writing: bool = False
    ) -> Identity:
        return Identity(client or session, None, None, False)

    async def notice_erasures(self) -> None:
        pass

    async def read_state(self, ref: StateRef) -> ScopeState:
        return ScopeState()

    async def write_state(self, write: StateWrite) -> bool:
        raise AssertionError("Every value is declared as not persisted.")


class _EagerAccess(Access):
    def begun(self, write: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        """An async test calls a sync tool on its own loop, and that tool awaits no write."""
        return write if current_loop() is self._loop else Completed(blocking.run(write))


async def _access(swarm: Swarm, session: str, client: str) -> Access:
    log = cast(Log, _EmptyLog())
    host = InlineRemote(_OnlyState(swarm, log), new_id(), log)

    async def locate(_: str) -> InlineRemote[_OnlyState]:
        return host

    return _EagerAccess(locate, swarm.types.states, session, client, asyncio.get_running_loop())
