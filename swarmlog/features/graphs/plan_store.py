"""The store's one stream of plans: which is the latest, and how far applying it has got.

A plan itself is a blob of the session that made it, and is erased with that session.
"""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from swarmlog.actors.aggregate import Aggregate
from swarmlog.events.codec import unpack
from swarmlog.events.errors import InvalidRequest, Outage, StoreError
from swarmlog.events.log import Log
from swarmlog.events.types import Event, StateChanged
from swarmlog.features.graphs.plans import Plan

STREAM = "plans"

Phase = Literal["drafting", "swapping", "undoing", "applied", "undone"]


class StoredPlan(NamedTuple):
    number: int
    """The `seq` of its event, which tells two equal plans apart."""
    digest: str
    folder: str


class Attempt(NamedTuple):
    """One attempt to apply a plan."""

    plan: StoredPlan
    phase: Phase
    changes: tuple[int, ...]
    """The indexes of the changes that were still to be made."""
    folders: tuple[str, ...]
    """The folders that the attempt creates, outermost first."""


class PlanStore(NamedTuple):
    latest: StoredPlan | None = None
    is_applied: bool = False
    unfinished: Mapping[str, Attempt] = {}
    """The unfinished attempt for each folder."""
    built: Mapping[str, int] = {}
    """For each session, the `seq` up to which its instructions are used up."""


def plan_store_of(log: Log) -> Aggregate[PlanStore]:
    return Aggregate(log, STREAM, PlanStore(), _fold)


def planned(digest: str, folder: str) -> Event:
    return StateChanged(name="plan", value=[digest, folder])


def built(marks: Mapping[str, int]) -> Event:
    return StateChanged(name="built", value=dict(marks))


def reached(attempt: Attempt) -> Event:
    plan, phase, changes, folders = attempt
    return StateChanged(name="apply", value=[list(plan), phase, list(changes), list(folders)])


async def load_plan(log: Log, entry: StoredPlan) -> Plan:
    try:
        return Plan.of(unpack(await log.blob(entry.digest)))
    except Outage:
        raise
    except StoreError as error:
        raise InvalidRequest(f"The plan cannot be read. Was its session erased? {error}") from None


def _fold(state: PlanStore, events: Iterable[Event]) -> PlanStore:
    marks = dict(state.built)
    for event in events:
        match event:
            case StateChanged(name="plan", value=[digest, folder]):
                latest = StoredPlan(event.seq, digest, folder)
                state = state._replace(latest=latest, is_applied=False)
            case StateChanged(name="built"):
                marks |= {name: max(seq, marks.get(name, 0)) for name, seq in event.value.items()}
            case StateChanged(name="apply", value=[plan, phase, changes, folders]):
                attempt = Attempt(StoredPlan(*plan), phase, tuple(changes), tuple(folders))
                state = _advanced(state, attempt)
    return state._replace(built=marks)


def _advanced(state: PlanStore, attempt: Attempt) -> PlanStore:
    unfinished = {**state.unfinished, attempt.plan.folder: attempt}
    if attempt.phase in ("applied", "undone"):
        del unfinished[attempt.plan.folder]
    is_done = attempt.phase == "applied" and attempt.plan == state.latest
    return state._replace(unfinished=unfinished, is_applied=state.is_applied or is_done)
