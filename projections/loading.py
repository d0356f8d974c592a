"""Loading projections from a log. No other file in this folder touches one."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import aclosing
from operator import attrgetter
from typing import Any

from swarmlog.events import types as ev
from swarmlog.events.codec import unpack
from swarmlog.events.log import Log, read_backwards, read_pages
from swarmlog.events.values import Digest
from swarmlog.projections.branch import on_branch
from swarmlog.projections.forged import is_in_memory
from swarmlog.projections.request import (
    ModelMessage,
    ModelRequest,
    consultation,
    file_digests,
    framed,
    render,
    request_from,
    to_messages,
    within,
)
from swarmlog.projections.session import fold
from swarmlog.projections.snapshot import Unsaved, from_snapshot
from swarmlog.projections.state import Horizon, Said, SessionState, all_said

_NO_PAST = Horizon(0, 0)


async def load_state(
    log: Log,
    stream: str,
    horizon: Horizon = _NO_PAST,
    incarnation: int | None = None,
    unsaved: Unsaved | None = None,
) -> SessionState:
    state = from_snapshot(snapshot := await log.snapshot(stream), *horizon)
    if unsaved and snapshot and state.seq:
        unsaved.saved(snapshot)
    async for page in read_pages(log, stream, state.seq, incarnation):
        state = fold(state, page)
        if unsaved:
            unsaved.add(page)
    return state


async def load_branch(log: Log, stream: str) -> Callable[[ev.Event], bool]:
    """A test that no edit has dropped an event, for a reader that goes forward page by page."""
    return on_branch(event for _, event in await log.find_all(ev.DROP_KEY, stream))


_SEQ = attrgetter("seq")
_WORTH_CACHING = 8
"""Fewer events than this are rendered anew for each request."""


class RenderCache:
    """The earlier turns of a session's last request, since the next one mostly starts with them."""

    def __init__(self) -> None:
        self._said: list[Said] = []
        self._cuts: list[ev.Cut] = []
        self._messages: list[ModelMessage] = []

    async def render(
        self, log: Log, said: list[Said], asked: ev.ModelRequested, own: Sequence[Said]
    ) -> list[ModelMessage]:
        """Give the same as `request.render`. `own` is what was said in the running turn."""
        end = bisect_left(said, own[0].seq, key=_SEQ) if own else 0
        if end < _WORTH_CACHING or type(said[end]) is not ev.Message:
            return render(said, await file_blobs(log, said), asked)
        cuts = [each for each in asked.cuts if each[0] < own[0].seq]
        start, earlier = len(self._said), self._messages
        is_start = start <= end and type(said[start]) is ev.Message and said[:start] == self._said
        if not is_start or cuts != self._cuts:
            start, earlier = 0, []
        blobs = await file_blobs(log, said[start:])
        added = to_messages(said[start:end], blobs, asked)
        earlier = earlier + added
        if not (blobs and any(each.files for each in added)):  # Images would take too much memory.
            self._said, self._cuts, self._messages = said[:end], cuts, earlier
        return framed(earlier + to_messages(said[end:], blobs, asked), asked)


async def file_blobs(log: Log, said: Iterable[Said]) -> dict[Digest, Any]:
    """The blobs that `render` needs for the files of these events."""
    return {digest: unpack(await log.blob(digest)) for digest in file_digests(said)}


async def request_at(
    log: Log, events: Sequence[ev.Event], asked: ev.ModelRequested | ev.ModelConsulted
) -> ModelRequest:
    before = events[: asked.seq - 1]
    number = 1 + sum(
        isinstance(each, ev.ModelReplied)
        or (isinstance(each, ev.ModelConsulted) and bool(each.step))
        for each in before
    )
    if isinstance(asked, ev.ModelConsulted):
        return consultation(unpack(await log.blob(asked.request)))._replace(number=number)
    setup = next(event for event in reversed(before) if isinstance(event, ev.SetupChanged))
    digests = setup.system, setup.tools, setup.options, setup.settings, setup.output
    blobs = {digest: unpack(await log.blob(digest)) for digest in digests if digest}
    said = within(all_said(before), asked.context)
    return request_from(setup, blobs, render(said, await file_blobs(log, said), asked), number)


async def in_full(log: Log, event: ev.Event) -> ev.Event:
    """The event, with the whole of a long tool result in place of the part that the model saw."""
    if isinstance(event, ev.ToolResult) and event.whole:
        return event.model_copy(update={"content": unpack(await log.blob(event.whole))})
    return event


async def last_of_call(
    log: Log, stream: str, call_id: str, kinds: tuple[type[ev.Event], ...], through: int
) -> ev.Event | None:
    """The call's last event of these kinds, searching back from event `through`."""
    types = [each.model_fields["type"].default for each in kinds]
    async with aclosing(read_backwards(log, stream, through, types)) as events:
        async for event in events:
            if isinstance(event, kinds) and vars(event)["call_id"] == call_id:
                return event
    return None


async def is_gone(log: Log, tool: ev.ForgedTool) -> bool:
    """Whether the tool's source was lost when the last actor that held it died."""
    if not (tool.source and is_in_memory(tool)):
        return False
    return not any([await log.is_alive(each) for each in tool.source.holders])
