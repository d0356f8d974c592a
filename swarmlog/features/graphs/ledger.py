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


class Entry(NamedTuple):
    number: int
    """The `seq` of its event, which tells two equal plans apart."""
    digest: str
    folder: str


class Attempt(NamedTuple):
    """One go at applying a plan."""

    plan: Entry
    phase: Phase
    changes: tuple[int, ...]
    """The places in the plan of those that were still to be made."""
    folders: tuple[str, ...]
    """Those that it makes, outermost first."""


class Ledger(NamedTuple):
    latest: Entry | None = None
    is_applied: bool = False
    unfinished: Mapping[str, Attempt] = {}
    """By folder."""
    built: Mapping[str, int] = {}
    """For each session, the `seq` up to which its instructions are used up."""


def ledger_of(log: Log) -> Aggregate[Ledger]:
    return Aggregate(log, STREAM, Ledger(), _fold)


def planned(digest: str, folder: str) -> Event:
    return StateChanged(name="plan", value=[digest, folder])


def built(marks: Mapping[str, int]) -> Event:
    return StateChanged(name="built", value=dict(marks))


def reached(attempt: Attempt) -> Event:
    plan, phase, changes, folders = attempt
    return StateChanged(name="apply", value=[list(plan), phase, list(changes), list(folders)])


async def load_plan(log: Log, entry: Entry) -> Plan:
    try:
        return Plan.of(unpack(await log.blob(entry.digest)))
    except Outage:
        raise
    except StoreError as error:
        raise InvalidRequest(f"The plan cannot be read. Was its session erased? {error}") from None


def _fold(ledger: Ledger, events: Iterable[Event]) -> Ledger:
    marks = dict(ledger.built)
    for event in events:
        match event:
            case StateChanged(name="plan", value=[digest, folder]):
                ledger = ledger._replace(latest=Entry(event.seq, digest, folder), is_applied=False)
            case StateChanged(name="built"):
                marks |= {name: max(seq, marks.get(name, 0)) for name, seq in event.value.items()}
            case StateChanged(name="apply", value=[plan, phase, changes, folders]):
                attempt = Attempt(Entry(*plan), phase, tuple(changes), tuple(folders))
                ledger = _advanced(ledger, attempt)
    return ledger._replace(built=marks)


def _advanced(ledger: Ledger, attempt: Attempt) -> Ledger:
    unfinished = {**ledger.unfinished, attempt.plan.folder: attempt}
    if attempt.phase in ("applied", "undone"):
        del unfinished[attempt.plan.folder]
    is_done = attempt.phase == "applied" and attempt.plan == ledger.latest
    return ledger._replace(unfinished=unfinished, is_applied=ledger.is_applied or is_done)
