"""Storing a conversation that took place elsewhere as a new session. It needs only the log.

The session is one commit, and holds no model call. So nothing is told or counted as a cost, and
the only code of the app that runs is its hook `transform_input`.
"""

import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from swarmlog.actors.requests import Address, EarlierMessage, EarlierResult, Transcript, Upload
from swarmlog.actors.session.redaction import Redactor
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
from swarmlog.events.tenants import tenant_of, unqualified
from swarmlog.events.types.base import new_commit_id
from swarmlog.events.values import Attachment, Ending, Outcome, TurnOptions, new_id
from swarmlog.files.convert import Shown
from swarmlog.files.errors import check_size
from swarmlog.projections.snapshot import SNAPSHOT_EVERY, to_snapshot
from swarmlog.projections.state import SessionState

logger = logging.getLogger("swarmlog")

IMPORTED = "imported"
"""The model of an imported setup, and the `step` of the parts that no model is shown."""
_WORD = re.compile(r"[^\W_]{3,}")
_UNREADABLE = "application/octet-stream"
_NO_RESULT = (
    "The imported history has no result for this call, so its outcome is unknown: it may or may "
    "not have taken effect. Say so, and do not assume either."
)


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
        unit = await SessionWriter(setups, address).write(transcript)
        try:
            await append_import(log, address.session, unit)
            return True
        except Conflict:
            found = await log.read(stream, 0, 1)
    for first in found:
        assert type(first) is ev.SessionCreated
        is_own = first.swarm == swarm.name and unqualified(address.client) in (None, first.client)
        if is_own and first.imported == transcript.fingerprint:
            return False
    raise InvalidRequest(
        f"There is a session '{address.session}' already, and it is no import of these messages "
        "for this client and swarm. Use another id."
    )


async def append_import(log: Log, session: str, unit: UnitOfWork) -> None:
    snapshot = to_snapshot(unit.state) if unit.state.seq >= SNAPSHOT_EVERY else None
    own = session_stream(session), 0, unit.events, unit.blobs, unit.state.summary(), snapshot
    await log.append(Append(*own, incarnation=new_incarnation()))


class SessionWriter:
    def __init__(
        self, setups: Setups, address: Address, is_from_caller: bool = False, deps: Any = None
    ) -> None:
        self._setups, self._address = setups, address
        self._is_from_caller, self._deps = is_from_caller, deps
        self._unit = UnitOfWork(SessionState(*setups.horizon), ambient.now(), new_commit_id())
        self._ending: Ending | None = None
        """How the open turn would end now. It is None until the model has done something in it."""
        self._removed: set[str] = set()
        """The words that `transform_input` has taken out of the client's texts so far."""

    @property
    def _agent(self) -> str:
        return navigation.active(self._setups.swarm, self._unit.state)

    @property
    def _settings(self) -> Settings:
        return self._setups.settings(self._setups.swarm.agent(self._agent), TurnOptions(key=""))

    @property
    def _redactor(self) -> Redactor:
        return Redactor.of(self._setups, self._address, self._unit.state, self._agent, self._deps)

    async def write(self, transcript: Transcript, start: Sequence[ev.Event] = ()) -> UnitOfWork:
        """`start` is how the app's hooks would open the session."""
        session, client, agent, _, door = self._address
        created = ev.SessionCreated(
            swarm=self._setups.swarm.name,
            tenant=tenant_of(session),
            client=str(client or session),
            agent=agent,
            door=door,
        )
        first, *rest = start or [created]
        self._add([first.model_copy(update={"imported": transcript.fingerprint}), *rest])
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
        is_clients = message.role == "user" or self._is_from_caller
        if is_redacted := is_clients and bool(self._redactor.hook):
            text = self._noting(message.text, await self._redactor.message(message.text))
            check_text(text, self._settings)
        else:
            text = await self._without_repeats(message.text)
        files = await self._attachments(message.uploads, is_redacted)
        await self._keep(message.unshown, self._redacted if is_redacted else self._without_repeats)
        if text.strip():
            said = ev.Message(
                role=message.role, text=text, agent=self._agent, files=files, loaded=True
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
            if not isinstance(arguments, dict):
                arguments = proposed.arguments
            if self._removed:
                arguments = await _mapped(arguments, self._without_repeats)
            call = ev.ToolCall(
                call_id=new_id(),
                tool=proposed.tool,
                arguments=arguments if isinstance(arguments, dict) else {},
                agent=agent,
                provider_id=proposed.provider_id,
                unreadable=None if isinstance(arguments, dict) else arguments,
                handoff=proposed.tool in handoffs,
            )
            self._unit.add(call)
        moves = []
        for opened, (proposed, given) in zip(self._unit.state.turn.calls, calls, strict=True):
            outcome: Outcome = "unknown" if given is None else "error" if given.is_error else "ok"
            given = given or EarlierResult(_NO_RESULT)
            settings.bounds("max_result_bytes").check(given.text, "A result")
            files = await self._attachments(given.uploads)
            await self._keep(given.unshown, self._without_repeats)
            text = await self._without_repeats(given.text)
            self._add(result(opened, outcome, text, settings, files=files))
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

    async def _redacted(self, text: str) -> str:
        return self._noting(text, await self._redactor.apply(text))

    def _noting(self, given: str, left: str) -> str:
        self._removed |= {*_WORD.findall(given.casefold())} - {*_WORD.findall(left.casefold())}
        return left

    async def _without_repeats(self, text: str) -> str:
        """The model of that time saw the client's own words, so it may have passed them on."""
        folded = text.casefold()
        is_repeat = any(word in folded for word in self._removed)
        return await self._redactor.apply(text) if is_repeat else text

    async def _keep(self, parts: Sequence[Any], redact: Callable[[str], Awaitable[str]]) -> None:
        if parts:
            blob = Blob.of(await _mapped(list(parts), redact))
            self._add([blob, ev.Noted(step=IMPORTED, value=blob.digest)])

    async def _attachments(
        self, uploads: Sequence[Upload], is_redacted: bool = False
    ) -> tuple[Attachment, ...]:
        files = []
        for upload in uploads:
            check_size(upload.name, len(upload.data), self._settings.max_file_bytes)
            read = self._read_redacted if is_redacted else self._read
            file, blobs = await as_attachment(*await read(upload))
            self._add([*blobs])
            files.append(file)
        return tuple(files)

    async def _read_redacted(self, upload: Upload) -> tuple[Upload, Shown]:
        """The hook cannot see into a recording or an unreadable file, so those are left out."""
        settings = self._settings
        upload = upload._replace(name=(await self._redacted(upload.name)).strip() or "file")
        whole = settings.model_copy(update={"shown_file_chars": settings.max_unpacked_bytes})
        upload, seen = await self._read(upload, whole)
        if seen.kind != "text":
            return upload, seen
        if seen.media_type == _UNREADABLE or seen.media_type.startswith(("audio/", "video/")):
            upload = upload._replace(data=b"")
        upload, left = await self._redactor.file(upload, seen, settings.shown_file_chars)
        if (left.media_type, left.text) != (seen.media_type, seen.text):
            self._noting(seen.text, upload.data.decode(errors="replace"))
        return upload, left

    async def _read(self, upload: Upload, settings: Settings | None = None) -> tuple[Upload, Shown]:
        """A file that no model can be given is kept, and a note stands in its place."""
        try:
            seen = await converted(upload, settings or self._settings)
            if seen.kind != "audio":
                return upload, seen
            media_type, note = seen.media_type, "This recording was imported with no transcript."
        except InvalidRequest as error:
            media_type, note = _UNREADABLE, str(error)
        logger.warning("In session %r: %s", self._address.session, note)
        return upload, Shown(media_type, "text", f"[{note}]")


async def _mapped(value: Any, redact: Callable[[str], Awaitable[str]]) -> Any:
    """Plain data with its texts redacted. A whole number may be a card's, and then becomes text."""
    if isinstance(value, dict):
        return {name: await _mapped(each, redact) for name, each in value.items()}
    if isinstance(value, list):
        return [await _mapped(each, redact) for each in value]
    if type(value) in (str, int) and (left := await redact(str(value))) != str(value):
        return left
    return value
