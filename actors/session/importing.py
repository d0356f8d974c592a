"""Storing a conversation that took place elsewhere as a new session. It needs only the log.

The session is one commit, and holds no model call. So nothing is run, told or counted as a cost.
"""

import logging
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from swarmlog.actors.requests import Address, Upload
from swarmlog.actors.turn.conversion import as_attachment, converted
from swarmlog.actors.turn.core import navigation
from swarmlog.actors.turn.core.changes import Changes, Stored, UnitOfWork, result
from swarmlog.actors.turn.core.commands import check_text
from swarmlog.actors.turn.core.setups import Setups
from swarmlog.definitions.model import ProposedCall
from swarmlog.definitions.settings import Settings
from swarmlog.events import ambient
from swarmlog.events import types as ev
from swarmlog.events.codec import Blob
from swarmlog.events.errors import InvalidRequest, suggestion
from swarmlog.events.log import Append, Conflict, Log, new_incarnation, session_stream
from swarmlog.events.plain import parse_json
from swarmlog.events.types.base import new_commit_id
from swarmlog.events.values import Attachment, Ending, Outcome, TurnOptions, new_id
from swarmlog.files.convert import Shown
from swarmlog.files.errors import check_size
from swarmlog.projections.snapshot import SNAPSHOT_EVERY, to_snapshot
from swarmlog.projections.state import SessionState

logger = logging.getLogger("swarmlog")

IMPORTED = "imported"
"""The model of an imported setup, and the `step` of the parts that no model is shown."""
_NO_RESULT = (
    "The imported history has no result for this call, so its outcome is unknown: it may or may "
    "not have taken effect. Say so, and do not assume either."
)


class EarlierResult(NamedTuple):
    text: str
    uploads: tuple[Upload, ...] = ()
    is_error: bool = False
    unshown: tuple[Any, ...] = ()


class EarlierMessage(NamedTuple):
    role: Literal["user", "assistant", "system"]
    text: str
    uploads: tuple[Upload, ...] = ()
    calls: tuple[tuple[ProposedCall, EarlierResult | None], ...] = ()
    is_refusal: bool = False
    unshown: tuple[Any, ...] = ()
    """Parts that the log keeps as they came, and that no model can be given, such as thinking."""


class Transcript(NamedTuple):
    """A conversation in no provider's format, with each result beside its call."""

    instructions: str
    messages: Sequence[EarlierMessage]
    fingerprint: str


async def import_transcript(
    log: Log, setups: Setups, address: Address, transcript: Transcript
) -> bool:
    """Give False, and store nothing, if the session began as an import of this transcript."""
    swarm, stream = setups.swarm, session_stream(address.session)
    if address.agent is not None and address.agent not in swarm.agents:
        raise InvalidRequest(
            f"Swarm '{swarm.name}' has no agent {address.agent!r}. "
            f"{suggestion(address.agent, swarm.agents)}"
        )
    if not (found := await log.read(stream, 0, 1)):
        unit = await _SessionWriter(setups, address).write(transcript)
        snapshot = to_snapshot(unit.state) if unit.state.seq >= SNAPSHOT_EVERY else None
        own = stream, 0, unit.events, unit.blobs, unit.state.summary(), snapshot
        try:
            await log.append(Append(*own, incarnation=new_incarnation()))
            return True
        except Conflict:
            found = await log.read(stream, 0, 1)
    for first in found:
        assert type(first) is ev.SessionCreated
        is_own = first.swarm == swarm.name and address.client in (None, first.client)
        if is_own and first.imported == transcript.fingerprint:
            return False
    raise InvalidRequest(
        f"There is a session '{address.session}' already, and it is no import of these messages "
        "for this client and swarm. Use another id."
    )


class _SessionWriter:
    def __init__(self, setups: Setups, address: Address) -> None:
        self._setups, self._address = setups, address
        self._unit = UnitOfWork(SessionState(*setups.horizon), ambient.now(), new_commit_id())
        self._ending: Ending | None = None
        """How the open turn would end now. It is None until the model has done something in it."""

    @property
    def _agent(self) -> str:
        return navigation.active(self._setups.swarm, self._unit.state)

    @property
    def _settings(self) -> Settings:
        return self._setups.settings(self._setups.swarm.agent(self._agent), TurnOptions(key=""))

    async def write(self, transcript: Transcript) -> UnitOfWork:
        session, client, agent, _, door = self._address
        created = ev.SessionCreated(
            swarm=self._setups.swarm.name,
            client=client or session,
            agent=agent,
            door=door,
            imported=transcript.fingerprint,
        )
        self._unit.add(created)
        self._set_up(transcript.instructions)
        for message in transcript.messages:
            await self._say(message)
        self._end_turn()
        return self._unit

    def _add(self, changes: Changes) -> None:
        for change in changes:
            assert isinstance(change, Stored)
            self._unit.add(change)

    def _set_up(self, instructions: str) -> None:
        if not instructions:
            return
        settings = self._settings.model_dump(mode="json", exclude={"process_id"})
        parts = {"system": instructions, "tools": [], "options": {}, "settings": settings}
        blobs = {name: Blob.of(value) for name, value in parts.items()}
        digests: dict[str, Any] = {name: blob.digest for name, blob in blobs.items()}
        self._add([*blobs.values(), ev.SetupChanged(agent=self._agent, model=IMPORTED, **digests)])

    async def _say(self, message: EarlierMessage) -> None:
        check_text(message.text, self._settings)
        has_replied = self._ending in ("done", "refused")
        if has_replied if message.role == "system" else message.role == "user" and self._ending:
            self._end_turn()
        turn = self._unit.state.turn
        if not turn.is_open and (message.role == "user" or message.calls):
            ask = TurnOptions(key=f"{IMPORTED}-{new_id()}")
            self._unit.add(ev.TurnStarted(owner="", agent=self._agent, ask=ask))
        files = await self._attachments(message.uploads)
        self._keep(message.unshown)
        if message.text.strip():
            said = ev.Message(
                role=message.role, text=message.text, agent=self._agent, files=files, loaded=True
            )
            self._unit.add(said)
        await self._call(message.calls)
        if message.role == "assistant" and self._unit.state.turn.is_open:
            is_answer = message.text.strip() and not message.calls
            self._ending = "refused" if message.is_refusal else "done" if is_answer else "cancelled"

    async def _call(self, calls: Sequence[tuple[ProposedCall, EarlierResult | None]]) -> None:
        swarm, agent, settings = self._setups.swarm, self._agent, self._settings
        handoffs = self._setups.handoffs(swarm.agent(agent), self._unit.state)
        for proposed, _ in calls:
            try:
                arguments = parse_json(proposed.arguments.strip() or "{}", settings.max_nesting)
            except ValueError:
                arguments = None
            call = ev.ToolCall(
                call_id=new_id(),
                tool=proposed.tool,
                arguments=arguments if isinstance(arguments, dict) else {},
                agent=agent,
                provider_id=proposed.provider_id,
                unreadable=None if isinstance(arguments, dict) else proposed.arguments,
                handoff=proposed.tool in handoffs,
            )
            self._unit.add(call)
        moves = []
        for opened, (proposed, given) in zip(self._unit.state.turn.calls, calls, strict=True):
            outcome: Outcome = "unknown" if given is None else "error" if given.is_error else "ok"
            given = given or EarlierResult(_NO_RESULT)
            settings.bounds("max_result_bytes").check(given.text, "A result")
            files = await self._attachments(given.uploads)
            self._keep(given.unshown)
            self._add(result(opened, outcome, given.text, settings, files=files))
            moves += [handoffs[proposed.tool]] if opened.call.handoff and outcome == "ok" else []
        if moves and (target := moves[0].target):
            self._add(navigation.forward(swarm, self._unit.state, target, "forward"))
        elif moves:
            self._add(navigation.back(swarm, self._unit.state, "back"))

    def _end_turn(self) -> None:
        if self._unit.state.turn.is_open:
            error = "The model refused to answer." if self._ending == "refused" else None
            self._unit.add(ev.TurnEnded(status=self._ending or "cancelled", error=error))
        self._ending = None

    def _keep(self, parts: Sequence[Any]) -> None:
        if parts:
            self._add([blob := Blob.of(list(parts)), ev.Noted(step=IMPORTED, value=blob.digest)])

    async def _attachments(self, uploads: Sequence[Upload]) -> tuple[Attachment, ...]:
        files = []
        for upload in uploads:
            check_size(upload.name, len(upload.data), self._settings.max_file_bytes)
            file, blobs = await as_attachment(upload, await self._read(upload))
            self._add([*blobs])
            files.append(file)
        return tuple(files)

    async def _read(self, upload: Upload) -> Shown:
        """A file that no model can be given is kept, and a note stands in its place."""
        try:
            seen = await converted(upload, self._settings)
            if seen.kind != "audio":
                return seen
            media_type, note = seen.media_type, "This recording was imported with no transcript."
        except InvalidRequest as error:
            media_type, note = "application/octet-stream", str(error)
        logger.warning("In session %r: %s", self._address.session, note)
        return Shown(media_type, "text", f"[{note}]")
