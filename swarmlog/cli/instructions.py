"""What actors have been told since the last build."""

from typing import NamedTuple

from swarmlog.cli.actors import is_actor
from swarmlog.cli.endpoints import url_of
from swarmlog.events import types as ev
from swarmlog.events.codec import Blob
from swarmlog.events.log import Log, SessionInfo, read_pages, session_stream
from swarmlog.features.graphs.ledger import Ledger
from swarmlog.projections.request import file_blobs, with_files
from swarmlog.projections.snapshot import load_state


class Instruction(NamedTuple):
    text: str
    actor: str
    session: str
    time: float
    base_url: str | None


class Told(NamedTuple):
    instructions: list[Instruction]
    """Oldest first."""
    marks: dict[str, int]
    """What the ledger is to record once they are used up."""

    def as_request(self) -> str:
        texts = [each.text for each in self.instructions]
        if len(texts) == 1:
            return texts[0]
        numbered = [f"{number}. {text}" for number, text in enumerate(texts, 1)]
        return "\n\n".join([*numbered, "Where two of these conflict, the later holds."])


async def told_since(log: Log, ledger: Ledger) -> Told:
    told = Told([], {})
    for session in reversed(await log.sessions()):
        if not is_actor(session.swarm):
            continue
        mark = await _mark(log, session)
        if session.seq <= (after := ledger.built.get(mark, 0)):
            continue
        # What a client writes to a served actor is no instruction about the project's files.
        if (await load_state(log, session_stream(session.id))).door != "client":
            told.instructions.extend(await _instructions(log, session, after))
        told.marks[mark] = session.seq
    told.instructions.sort(key=lambda each: each.time)
    return told


async def _mark(log: Log, session: SessionInfo) -> str:
    """The ledger outlasts an erased session, so its key is no id, and an id may come again."""
    first = await log.read(session_stream(session.id), limit=1)
    # Ledgers know a session of format 1 by its time.
    start = first[0].commit if first and first[0].commit > 0 else session.created
    return Blob.of([session.id, start]).digest[:24]


async def _instructions(log: Log, session: SessionInfo, after: int) -> list[Instruction]:
    found: list[Instruction] = []
    latest, urls = 0.0, dict[int, str | None]()
    # From the start, since a message that was queued before the last build may have run since.
    async for page in read_pages(log, session_stream(session.id)):
        for event in page[: max(0, session.seq + 1 - page[0].seq)]:
            if isinstance(event, ev.TurnStarted | ev.MessageQueued) and event.ask:
                urls[event.turn] = url_of(event.ask)
            elif event.seq <= after:
                continue
            elif isinstance(event, ev.Forked):  # What came before was told to its source.
                found.clear()
            elif isinstance(event, ev.Message) and event.role == "user":
                latest = max(latest, event.time)  # It keeps its order if the clock steps back.
                text = with_files(event, await file_blobs(log, [event])).text
                found.append(
                    Instruction(text, session.swarm, session.id, latest, urls.get(event.turn))
                )
    return found
