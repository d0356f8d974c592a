"""Finding the sessions that a run takes, in a store or in recordings, and reading their turns."""

import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from swarmlog.actors.turn.core.setups import Setups
from swarmlog.definitions.swarm import Swarm
from swarmlog.evaluation.past_log import SourceStreams
from swarmlog.evaluation.recorded import RecordedTurn, recorded_turns
from swarmlog.evaluation.trial import Trial
from swarmlog.events import types as ev
from swarmlog.events.errors import ConfigurationError, InvalidRequest
from swarmlog.events.log import CHILD, Log, read_all, session_stream
from swarmlog.events.tenants import beside, qualified
from swarmlog.events.values import TurnOptions
from swarmlog.history.feedback import rated_below
from swarmlog.projections.session import fold
from swarmlog.projections.state import Horizon, SessionState
from swarmlog.recording import children_of, read_recording


class Chosen(NamedTuple):
    name: str
    """A session's id, or a recording's path."""
    is_file: bool = False


class SessionRead(NamedTuple):
    id: str
    origin: int
    turns: list[RecordedTurn]
    """The turns that have an answer to compare with."""
    passed_over: int
    source: SourceStreams
    parent: str | None

    def trials(self, apps: Sequence[Setups]) -> Iterator[Trial]:
        state = SessionState(*_horizon(apps, [each.ask for each in self.turns]))
        for turn in self.turns:
            state = fold(state, turn.session[state.seq : turn.start.seq - 1])
            yield Trial(self.id, self.origin, turn, state, self.source, self.parent)


def _horizon(apps: Sequence[Setups], asks: Sequence[TurnOptions]) -> Horizon:
    """Enough of the past for every agent, also under the settings that came with a message."""
    reaches = [each.horizon for each in apps]
    for ask in (each for each in asks if each.settings):
        with suppress(ConfigurationError):  # That turn fails, and says why.
            reaches += [
                setups.reach(agent, setups.settings(agent, ask))
                for setups in apps
                for agent in setups.swarm.everyone.values()
            ]
    return Horizon(*map(max, zip(*reaches, strict=True)))


def looks_like_a_file(name: str) -> bool:
    return name.endswith(".jsonl") or os.path.isfile(os.path.expanduser(name))


async def choose(
    log: Log | None,
    swarm: str,
    names: Sequence[str] | None,
    since: float | None,
    limit: int | None,
    feedback_below: float | None,
    tenant: str | None,
) -> list[Chosen]:
    """The named ones in their order, or else the latest `limit` in the order of their starts."""
    listed, rated = [], None
    if log and (names is None or since is not None):
        listed = await log.sessions(
            swarm=swarm, tenant=tenant, since=since, fork=None if names else False
        )
    if log and feedback_below is not None:
        rated = await rated_below(log, feedback_below)
    if names is None:
        own = [each for each in listed if not await _is_child(log, each.id)]
        latest = [each for each in own if rated is None or each.id in rated][:limit]
        return [Chosen(each.id) for each in sorted(latest, key=lambda e: (e.created, e.id))]
    chosen, recent = [], {each.id for each in listed}
    for name in dict.fromkeys(qualified(each, tenant) for each in names):
        if log and await log.heads([session_stream(name)]):
            if (since is None or name in recent) and (rated is None or name in rated):
                chosen.append(Chosen(name))
        elif not looks_like_a_file(name):
            raise InvalidRequest(f"There is no session or recording '{name}'.")
        elif since is not None or feedback_below is not None:
            raise InvalidRequest("since and feedback_below select in a store, not among files.")
        else:
            chosen.append(Chosen(name, is_file=True))
    return chosen[:limit]


async def _is_child(log: Log | None, session: str) -> bool:
    entry = await log.entry(session_stream(session)) if log and session.startswith(CHILD) else None
    return bool(entry and entry.summary and entry.summary.parent)


async def read_sessions(
    store: SourceStreams | None, swarm: Swarm, chosen: Sequence[Chosen]
) -> AsyncIterator[SessionRead]:
    """One at a time, each followed by its children, whose turns are evaluated on their own."""
    named = {each.name for each in chosen if not each.is_file}
    for name, is_file in chosen:
        source = store
        if is_file:
            recording = read_recording(name)
            source, name = SourceStreams(recording.as_log(), has_positions=False), recording.session
        assert source
        for session in (due := [name]):  # The list grows by each session's children.
            stream = session_stream(session)
            origin = (await source.log.incarnations([stream])).get(stream)
            if origin is None or not (events := await read_all(source.log, stream)):
                continue  # It has been erased meanwhile.
            if type(first := events[0]) is ev.SessionCreated and first.swarm != swarm.name:
                raise InvalidRequest(
                    f"Session '{session}' belongs to swarm '{first.swarm}', not '{swarm.name}'."
                )
            turns = list(recorded_turns(events))
            answered = [each for each in turns if each.has_answer(swarm)]
            if parent := None if session == name else name:
                # The default agent stands in for one that has gone, but never gets a child's work.
                kept = swarm.everyone
                answered = [e for e in answered if swarm.current_name(e.start.agent) in kept]
            yield SessionRead(session, origin, answered, len(turns) - len(answered), source, parent)
            own = events[turns[0].start.seq :] if turns else []
            ids = {beside(session, each) for each in children_of(own)}
            children = {session_stream(each): each for each in ids - named}
            due += sorted(children[each] for each in await source.log.heads(children))
