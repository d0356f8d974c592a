"""The handle through which callers talk to a session."""

import asyncio
import os
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
)
from datetime import datetime, timedelta
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, Unpack, cast

from pydantic import ValidationError

from swarmlog import blocking
from swarmlog.actors.agent.emitted import custom_event
from swarmlog.actors.remote import Remote, call_with_retry
from swarmlog.actors.requests import LAST_MESSAGE, Address, Answer, NewSignal, Private, SendRequest
from swarmlog.actors.session.host import SessionHost
from swarmlog.actors.session.limits import widest_settings
from swarmlog.actors.session.streaming import Accepted
from swarmlog.actors.state.access import Access
from swarmlog.chunks import Chunk, Chunker, check_modes
from swarmlog.definitions.checks import problems
from swarmlog.definitions.schemas import instance_of
from swarmlog.definitions.settings import Settings, SizeSetting
from swarmlog.definitions.state_handles import HasState, StateAccess, storable
from swarmlog.definitions.stored_arguments import storable_arguments
from swarmlog.definitions.timer import Timer, checked_key, timer_set
from swarmlog.events.codec import Blob
from swarmlog.events.errors import (
    InvalidRequest,
    Overloaded,
    SwarmlogError,
    TurnFailed,
    quoted,
)
from swarmlog.events.log import new_incarnation
from swarmlog.events.plain import parse_json, to_text
from swarmlog.events.sizes import SMALL_BYTES, is_small, measure
from swarmlog.events.tenants import beside, qualified, tenant_of
from swarmlog.events.types import Message, TimerCancelled, TurnsDropped
from swarmlog.events.types.turns import Door
from swarmlog.events.union import Event
from swarmlog.events.values import DirectToolCall, new_id
from swarmlog.projection_handle import ProjectionHandle
from swarmlog.projections.history import history, unread_messages
from swarmlog.projections.model_json import json_in
from swarmlog.projections.reply import Reply
from swarmlog.recording import Recording, recording_of, write_recording
from swarmlog.runtime_ref import RuntimeRef
from swarmlog.saving import PathTaken, saving
from swarmlog.sending import (
    Output,
    SendOptions,
    are_small,
    as_edit,
    check_message,
    check_path,
    checked_id,
    checked_turn,
    direct_call,
    notice_request,
    optional_id,
    private_of,
    rating_of,
    send_request,
    sources_of,
    uploads_of,
    with_trace,
)
from swarmlog.transcripts import read_transcript

P = ParamSpec("P")
T = TypeVar("T")

_MAX_OUTPUTS = 100_000
_QUICK_BYTES = 2**17
"""Data up to this size is written as JSON in a few milliseconds, and so on the caller's loop."""
_SENDING: tuple[object, ...] = (SessionHost.send, SessionHost.accept)

_WORKFLOW_WAITS = {
    "signal": "That goes on when it gets its signal.",
    "sleep": "That goes on when its sleep ends.",
    "code": "That has halted: deploy its earlier code, or deny it.",
}


class Session(HasState):
    """A handle on one conversation, which `Runtime.session` returns.

    On Ray you can pickle it, and use it in any task or actor.
    """

    tenant: str | None
    """The tenant whose session it is, if it has one."""

    def __init__(
        self,
        ref: RuntimeRef,
        id: str,
        client: str | None,
        agent: str | None = None,
        door: Door = "code",
    ) -> None:
        self.id = checked_id(id, "A session id")
        self.tenant = tenant_of(id)
        self._address = Address(id, beside(id, optional_id(client, "A client")), agent, door=door)
        self._ref = ref

    def __repr__(self) -> str:
        tenant = "" if self.tenant is None else f", tenant={self.tenant!r}"
        return f"Session({self.id!r}{tenant})"

    async def send(self, text: str, **keywords: Unpack[SendOptions[Output]]) -> Reply[Output]:
        """Send a message, and return the reply once its turn has ended or begun to wait.

        The turn goes on even if this call is cancelled. See `docs/guides/sending-messages.md`.
        """
        message = await self._send_request(text, **keywords)
        reply = await self._call(SessionHost.send, self._address, with_trace(message))
        self._expect(reply.turn, keywords)
        return self._typed(reply)

    def send_sync(self, text: str, **keywords: Unpack[SendOptions[Output]]) -> Reply[Output]:
        """Do the same as `send`, without `await`. It starts the runtime if that is needed."""
        self._ref.prepare_to_block()
        return blocking.run(self.send(text, **keywords))

    async def start(self, text: str, **keywords: Unpack[SendOptions]) -> int:
        """Send a message, and return its turn's number as soon as the message is stored."""
        return (await self._accept(text, False, keywords)).turn

    async def stream(
        self,
        text: str,
        modes: str | Iterable[str] | None = None,
        **keywords: Unpack[SendOptions[Output]],
    ) -> AsyncIterator[Chunk[Output]]:
        """Send a message, and yield its turn's chunks. The last one carries the `Reply`."""
        chosen, accepted = check_modes(modes), await self._accept(text, True, keywords)
        chunker = Chunker(accepted.after, chosen)
        while True:
            update = await self._call(SessionHost.poll, self._address, chunker.cursor, accepted)
            for chunk in chunker.chunks(update):
                yield self._with_typed_reply(chunk)
            if update.at_rest:
                return

    async def follow(
        self, after: int = 0, modes: str | Iterable[str] | None = None
    ) -> AsyncIterator[Chunk]:
        """Yield the session's chunks after the event numbered `after`, and then live ones.

        It ends at a reply after which nothing runs. See
        `docs/guides/streaming-replies.md#following`.
        """
        if type(after) is not int or after < 0:
            raise InvalidRequest(f"after must be the seq of an event, or 0, not {quoted(after)}.")
        chunker = Chunker(after, check_modes(modes))
        while True:
            update = await self._call(SessionHost.poll, self._address, chunker.cursor, None)
            for chunk in chunker.chunks(update):
                yield self._with_typed_reply(chunk)
            if update.at_rest and update.events:
                return

    async def notify(self, text: str, key: str | None = None, *, deps: Any = None) -> Reply:
        """Give the agent a notice: a message from your app, which the client does not see.

        The notice joins the running turn, or starts a new one. The agent need not answer it.
        """
        await self._check_size(text, "The notice")
        notice = notice_request(text, key, deps)
        return self._typed(await self._call(SessionHost.send, self._address, with_trace(notice)))

    async def schedule(
        self,
        text: str,
        after: float | timedelta | None = None,
        at: datetime | None = None,
        key: str | None = None,
        cancel_on_message: bool = False,
    ) -> Timer:
        """Set a timer, which later gives the agent `text` as a notice.

        The timer fires once, in whichever runtime is running by then. If the session does not exist
        yet, this creates it.

        Args:
            after: When the timer fires, as seconds from now or as a `timedelta`.
            at: When the timer fires, as a `datetime` with a time zone. Pass either this or `after`.
            key: A name for the timer. It replaces a pending timer that has the same key.
            cancel_on_message: Whether the client's next message cancels the timer.
        """
        await self._check_size(text, "A timer's text")
        event = timer_set(self.id, text, after, at, key, cancel_on_message)
        await self._call(SessionHost.change_timer, self._address, event, new_id())
        return Timer.of(event)

    async def timers(self) -> list[Timer]:
        """List the pending timers, earliest first."""
        state = await self._call(SessionHost.stored, self._address)
        return [Timer.of(each) for each in state.timers]

    async def unschedule(self, key: str) -> bool:
        """Cancel the timer with this key. Return False if no such timer was pending."""
        event = TimerCancelled(key=checked_key(key))
        return await self._call(SessionHost.change_timer, self._address, event, new_id())

    async def wait(self, *, deps: Any = None) -> Reply:
        """Wait for the reply to the last message that the session accepted, and return it."""
        return self._typed(await self._call(SessionHost.wait, self._address, private_of(deps)))

    async def cancel(self, call_id: str | None = None) -> Reply:
        """Stop the current turn. Messages that are queued behind it are still answered.

        Args:
            call_id: Stops this background call instead of the turn. For a workflow, the id of any
                of its steps works too.
        """
        if call_id is not None:
            checked_id(call_id, "A call id")
            return self._typed(await self._call(SessionHost.cancel_call, self._address, call_id))
        turn = await self._call(SessionHost.current_turn, self._address)
        return self._typed(await self._call(SessionHost.cancel, self._address, turn))

    async def retry(self, *, deps: Any = None, options: Mapping[str, Any] | None = None) -> Reply:
        """If the last turn failed, continue it from where it stopped.

        Args:
            deps: The `deps` that the turn was sent with, if a restart has lost them.
            options: The `options` that the turn was sent with, if a restart has lost their
                `api_key` or `extra_headers`.
        """
        if not isinstance(options, Mapping | None):
            raise InvalidRequest("options must be a dictionary.")
        await self._check_size(options, "The options")
        private = Private(deps, dict(options or {}))
        return self._typed(await self._call(SessionHost.retry, self._address, private))

    async def regenerate(self, **keywords: Unpack[SendOptions[Output]]) -> Reply[Output]:
        """Answer the client's last message again. The new turn replaces the old one."""
        if keywords.get("files") is not None:
            raise InvalidRequest("regenerate keeps the message's files. Use `edit` to change them.")
        return await self.send("", **as_edit(LAST_MESSAGE, keywords))

    async def edit(
        self, turn: int, text: str, **keywords: Unpack[SendOptions[Output]]
    ) -> Reply[Output]:
        """Replace the message of an earlier turn, and answer the new message.

        The later turns are dropped from the conversation, and a running turn is stopped. The
        message keeps its files, metadata and options, unless you pass others.
        """
        return await self.send(text, **as_edit(checked_turn(turn), keywords))

    async def feedback(
        self, turn: int, score: float, comment: str | None = None, by: str | None = None
    ) -> None:
        """Rate a turn with a score from 0 to 1.

        `by` names who rates, and is by default the client. It replaces that person's earlier rating
        of the turn.
        """
        await self._check_size(comment, "The comment")
        await self._call(SessionHost.rate, self._address, rating_of(turn, score, comment, by))

    async def approve(
        self,
        call_id: str,
        by: str | None = None,
        *,
        arguments: Mapping[str, Any] | None = None,
        deps: Any = None,
    ) -> Reply:
        """Let a call that waits for approval run, and continue its turn.

        Args:
            by: Who approved, for the log.
            arguments: Arguments to run the call with. They replace all of the model's.
        """
        await self._check_size(arguments, "The arguments")
        plain = None if arguments is None else storable_arguments(arguments, "The arguments")
        return await self._answer(Answer(call_id, "approve", "", by, plain), deps)

    async def deny(
        self, call_id: str, reason: str | None = None, by: str | None = None, *, deps: Any = None
    ) -> Reply:
        """Refuse a call that waits, and continue its turn. The model is told the `reason`."""
        await self._check_size(reason, "The reason")
        content = f"Reason: {reason}" if reason else ""
        return await self._answer(Answer(call_id, "deny", content, by), deps)

    async def answer(
        self,
        call_id: str,
        result: Any,
        by: str | None = None,
        *,
        then: Literal["back"] | None = None,
        deps: Any = None,
    ) -> Reply:
        """Give an external tool's result or an operator's answer, and continue the turn.

        With `then="back"`, the operator also hands the session back to the previous agent.
        """
        if then not in (None, "back"):
            raise InvalidRequest(f"then must be 'back' or None, not {quoted(then)}.")
        await self._check_size(result, "The result", "max_result_bytes")
        is_quick = isinstance(result, str) or measure(result, _QUICK_BYTES).bytes <= _QUICK_BYTES
        try:
            content = to_text(result) if is_quick else await asyncio.to_thread(to_text, result)
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidRequest(f"The result cannot be stored: {error}.") from None
        given = Answer(call_id, "answer", content, by, then=then, is_text=type(result) is str)
        return await self._answer(given, deps)

    async def signal(
        self, name: str, value: Any = None, key: str | None = None, *, deps: Any = None
    ) -> Reply:
        """Pass a value to the workflow that waits for `name`.

        If no workflow waits for it yet, the session keeps the signal until one does.
        """
        checked_id(name, "A signal's name")
        await self._check_size(value, f"The value of signal '{name}'", "max_result_bytes")
        plain = storable(value, f"The value of signal '{name}'")
        key = optional_id(key, "A key") or new_id()
        signal = NewSignal(name, to_text(plain), type(plain) is str, key)
        reply = await self._call(SessionHost.signal, self._address, signal, private_of(deps))
        return self._typed(reply)

    async def say(
        self, text: str, by: str | None = None, *, key: str | None = None, deps: Any = None
    ) -> None:
        """Send the client a message from a person, even during a turn. No model is called."""
        await self._check_size(text, "The message")
        check_message(text)
        who, key = optional_id(by, "by") or "operator", optional_id(key, "A key") or new_id()
        await self._call(SessionHost.say, self._address, text, who, f"say {key}", deps)

    async def go_to(self, agent: str) -> str:
        """Make that agent the active one, and return its name."""
        return await self._go("to", checked_id(getattr(agent, "name", agent), "An agent's name"))

    async def go_back(self) -> str:
        """Go back to the previous agent, and return its name."""
        return await self._go("back")

    async def go_default(self) -> str:
        """Make the session's default agent the active one, and return its name."""
        return await self._go("default")

    async def active_agent(self) -> str:
        """Return the name of the agent that will answer the next message."""
        return (await self._call(SessionHost.position, self._address)).agent

    async def stack(self) -> list[str]:
        """List the agents that the session has moved to and not gone back from, oldest first."""
        return (await self._call(SessionHost.position, self._address)).stack

    async def add_message(self, text: str, role: Literal["system", "assistant"] = "system") -> None:
        """Add a system or assistant message to the conversation, without a model call.

        It raises `SessionBusy` if a turn is unfinished.
        """
        await self._check_size(text, "The message")
        check_message(text)
        if role not in ("system", "assistant"):
            raise InvalidRequest(f"role must be 'system' or 'assistant', not {quoted(role)}.")
        await self._call(SessionHost.add_message, self._address, role, text, new_id())

    def projection(self, name: str) -> ProjectionHandle:
        """Return a handle on a `Projection`.

        The projection's scope decides whether the value is this session's, its client's or the
        swarm's.
        """
        checked_id(name, "A projection's name")
        read = partial(self._call, SessionHost.projection, self._address, name)
        return ProjectionHandle(name, read)

    async def emit(self, name: str, data: Any = None) -> None:
        """Add a custom event, for the feed's readers. No model sees it."""
        await self._check_size(data, f"Event {quoted(name)}", "max_result_bytes")
        await self._call(SessionHost.emit, self._address, custom_event(name, data), new_id())

    async def flush(self) -> None:
        """Hide the earlier turns and their summary from the model, so that it starts afresh.

        The log and `history` keep them.
        """
        await self._call(SessionHost.flush, self._address, new_id())

    async def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        key: str | None = None,
        *,
        deps: Any = None,
    ) -> Any:
        """Call one of the active agent's tools yourself, and return its result.

        The call is a turn of its own, which no model sees. A result that is JSON is returned
        parsed. It raises `TurnFailed` if the call fails, and `SwarmlogError` if the call has to
        wait.
        """
        await self._check_size(arguments, "The arguments")
        return await self._run(direct_call(name, arguments), key, deps)

    async def start_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        key: str | None = None,
        *,
        deps: Any = None,
    ) -> Reply:
        """Call a tool as `call_tool` does, but return the turn's `Reply`.

        Use this for a tool or a workflow that may have to wait.
        """
        await self._check_size(arguments, "The arguments")
        return await self._start(direct_call(name, arguments), key, deps)

    async def forge(self, request: Mapping[str, Any]) -> Any:
        """Add a tool to this session, as if the active agent had forged it.

        The tool must pass the same checks. See `docs/guides/forging-tools.md`.
        """
        if not isinstance(request, Mapping):
            raise InvalidRequest(f"A request must be a dictionary, not {type(request).__name__}.")
        await self._check_size(request, "The request")
        return await self._forging("forge_tool", storable(dict(request), "The request"))

    async def promote(self, name: str) -> Any:
        """Have a forged tool reviewed. If it passes, the agent has it in all its sessions."""
        return await self._forging("promote_tool", {"name": checked_id(name, "A tool's name")})

    async def evict(self, name: str) -> Any:
        """Remove a forged tool. A promoted tool is removed from all of the agent's sessions."""
        return await self._forging("evict_tool", {"name": checked_id(name, "A tool's name")})

    async def history(self, queued: bool = False) -> list[Message]:
        """List the conversation's messages, each with `role`, `text`, `agent` and `seq`.

        Args:
            queued: Whether to include the messages that still wait for their turn.
        """
        if queued:  # The state comes first, so that no message is in both parts or in neither.
            state = await self._call(SessionHost.stored, self._address)
            said = [each for each in await self.history() if each.seq <= state.seq]
            return sorted([*said, *unread_messages(state)], key=lambda each: each.seq)
        kinds = Message | TurnsDropped
        pages = self._pages(0, False, ("message", "turns-dropped"))
        return history([each async for page in pages for each in page if isinstance(each, kinds)])

    async def events(self, after: int = 0) -> list[Event]:
        """List the session's events whose `seq` is above `after`."""
        if not isinstance(after, Integral):
            raise InvalidRequest(f"after must be the seq of an event, or 0, not {quoted(after)}.")
        return [event async for page in self._pages(after, True) for event in page]

    async def fork(self, new_id: str, at: int | None = None) -> "Session":
        """Copy the session, up to the event numbered `at`, into a new session.

        In the copy, every tool that has an effect needs approval. See
        `docs/guides/managing-data.md#forking`.
        """
        if at is not None and type(at) is not int:
            raise InvalidRequest(f"There is no event {quoted(at)}: at must be the seq of one.")
        id = qualified(checked_id(new_id, "A session id"), self.tenant)
        fork = Session(self._ref, id, self._address.client)
        await self._call(SessionHost.fork, self._address, new_id, at, new_incarnation())
        return fork

    async def import_messages(self, messages: Iterable[Any], agent: str | None = None) -> None:
        """Start a new session with a conversation that took place elsewhere. Nothing is run.

        Args:
            messages: The conversation, as OpenAI's chat messages or Responses items, Anthropic's
                messages or LangChain's messages.
            agent: The agent that is recorded as having answered, and that continues the
                conversation. By default, the swarm's first agent.
        """
        name = optional_id(getattr(agent, "name", agent), "An agent's name")
        address = self._address._replace(agent=name or self._address.agent)
        if isinstance(messages, Iterator) or not is_small(messages):
            widest = await self._call(widest_settings, self._address, None)
            messages = widest.bounds("max_batch_bytes").taken(messages, "The messages")
        await self._call(SessionHost.import_transcript, address, read_transcript(messages))

    async def export(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the session and its children to a file, as a recording for replay tests.

        With `force=True`, it replaces a file that exists.
        """
        check_path(os.fsdecode(path))
        recording, store = await self._call(_recording, self._address)
        await asyncio.to_thread(_save, recording, Path(path).expanduser(), force, store)

    async def _accept(self, text: str, followed: bool, keywords: Any) -> Accepted:
        message = await self._send_request(text, **keywords)
        accepted = await self._call(
            SessionHost.accept, self._address, with_trace(message), followed
        )
        self._expect(accepted.turn, keywords)
        return accepted

    async def _send_request(self, text: str, files: Any = None, **keywords: Any) -> SendRequest:
        if not is_small(settings := keywords.get("settings")):
            (await self._call(widest_settings, self._address, None)).check_layer(settings)
        await self._check_size(text, "The message", settings=settings)
        if keywords:
            await self._check_size(keywords.get("metadata"), "The metadata", settings=settings)
            await self._check_size(keywords.get("options"), "The options", settings=settings)
        if not (sources := sources_of(files)):
            return send_request(text, **keywords)
        if isinstance(text, str) and not text.strip():
            text = "(See the attached file.)" if len(sources) == 1 else "(See the attached files.)"
        message = send_request(text, **keywords)
        if are_small(sources):  # Nothing is awaited, so no later message can overtake it.
            return message._replace(uploads=uploads_of(sources, SMALL_BYTES, SMALL_BYTES))
        widest = await self._call(widest_settings, self._address, message.settings)
        limits = widest.max_file_bytes, widest.bounds("max_total_file_bytes").size
        return message._replace(uploads=await asyncio.to_thread(uploads_of, sources, *limits))

    async def _check_size(
        self,
        value: object,
        subject: str,
        setting: SizeSetting = "max_message_bytes",
        settings: Settings | Mapping[str, Any] | None = None,
    ) -> None:
        """Refuse a large value before it is copied or sent. The session checks a small one."""
        if not is_small(value):
            given = Settings.of(settings).model_dump(mode="json", exclude_unset=True)
            widest = await self._call(widest_settings, self._address, given)
            widest.bounds(setting).check(value, subject)

    async def _go(self, way: Literal["to", "back", "default"], name: str = "") -> str:
        return (await self._call(SessionHost.go, self._address, way, name, new_id())).agent

    async def _forging(self, tool: str, arguments: dict[str, Any]) -> Any:
        return await self._run(DirectToolCall(tool=tool, arguments=arguments, hidden=True))

    async def _start(self, call: DirectToolCall, key: str | None, deps: Any) -> Reply:
        key = optional_id(key, "A key") or new_id()
        message = SendRequest("", key, private=private_of(deps), errand=call)
        return self._typed(await self._call(SessionHost.send, self._address, with_trace(message)))

    async def _run(self, call: DirectToolCall, key: str | None = None, deps: Any = None) -> Any:
        reply = await self._start(call, key, deps)
        if reply.status == "waiting":
            first = reply.pending[0]
            way_on = _WORKFLOW_WAITS.get(first.kind, "Approve, answer or deny that.")
            raise SwarmlogError(
                f"The call of '{call.tool}' is stored, and waits behind call {first.call_id}. "
                f"{way_on} To get a reply instead of this error, use start_tool."
            )
        if reply.status != "done":
            raise TurnFailed(reply.error or f"The call of '{call.tool}' was {reply.status}.")
        try:
            return parse_json(reply.text, len(reply.text))
        except ValueError:
            return reply.text

    async def _file(self, digest: str) -> bytes:
        return await self._call(SessionHost.file, digest)

    async def _pages(
        self, after: int, whole: bool, types: tuple[str, ...] | None = None
    ) -> AsyncIterator[list[Event]]:
        while True:
            page = await self._call(SessionHost.read, self._address, after, whole, types)
            yield cast(list[Event], page)
            if page.next is None:
                return
            after = page.next

    async def _answer(self, given: Answer, deps: Any) -> Reply:
        checked_id(given.call_id, "A call id")
        optional_id(given.by, "by")
        reply = await self._call(SessionHost.answer, self._address, given, private_of(deps))
        return self._typed(reply)

    async def _call(
        self,
        method: Callable[Concatenate[SessionHost, P], Awaitable[T]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        if method not in _SENDING:
            return await call_with_retry(
                self._locate, self._address.session, method, *args, **kwargs
            )
        # An actor that is short of CPU is slow even to refuse, and a flood would pile up here.
        if not self._ref.send_slots.acquire(blocking=False):
            raise Overloaded("This process has too many messages under way (max_busy). Try later.")
        try:
            session = self._address.session
            if self.tenant is None:
                return await call_with_retry(self._locate, session, method, *args, **kwargs)
            running = partial(self._call, _running, self.tenant)
            is_awaited = method is _SENDING[0]
            async with self._ref.shares.turn(self.tenant, session, running, is_awaited):
                return await call_with_retry(self._locate, session, method, *args, **kwargs)
        finally:
            self._ref.send_slots.release()

    async def _locate(self, session: str) -> Remote[SessionHost]:
        return await self._ref.hosting().locate(session)

    def _state_access(self) -> StateAccess:
        return Access(
            self._locate, self._ref.types.states, self._address.session, self._address.client
        )

    def _expect(self, turn: int, keywords: SendOptions) -> None:
        if output := keywords.get("output"):
            outputs = self._ref.outputs
            if keywords.get("on_busy") == "merge" or keywords.get("debounce") is not None:
                output = outputs.get(
                    (self._address.session, turn), output
                )  # The first message's counts.
            outputs[self._address.session, turn] = output
            if len(outputs) > _MAX_OUTPUTS:
                outputs.pop(next(iter(outputs)), None)

    def _typed(self, reply: Reply) -> Reply:
        for file in reply.files:
            file._fetch = self._file
        if reply._output_of:
            output = self._ref.types.outputs.get(reply._output_of)
        else:
            output = self._ref.outputs.get((self._address.session, reply.turn))
        if reply.output is None or not output:
            return reply
        try:
            parsed = instance_of(output, json_in(reply.text))
        except ValidationError as error:
            if reply._output_of:  # The class has changed since the turn, whose answer stands.
                return reply
            raise InvalidRequest(
                f"The stored answer to turn {reply.turn} is no {output.__name__}. "
                f"{problems(error, 'field', output.model_fields)}"
            ) from None
        return reply.model_copy(update={"output": parsed})

    def _with_typed_reply(self, chunk: Chunk) -> Chunk:
        if not chunk.reply:
            return chunk
        return chunk.model_copy(update={"reply": self._typed(chunk.reply)})


async def _running(host: SessionHost, tenant: str) -> set[str]:
    return await host.log.running(host.setups.swarm.name, tenant)


async def _recording(host: SessionHost, address: Address) -> tuple[Recording, str]:
    if not await host.read(address, 0, False):
        raise InvalidRequest(f"There is no session '{address.session}'.")
    return await recording_of(host.log, address.session), host.log.title


def _save(recording: Recording, path: Path, force: bool, store: str) -> None:
    try:
        with saving(path, force=force, source=store) as file:
            write_recording(recording, file)
    except PathTaken as error:
        raise PathTaken(str(error).replace("--force", "force=True")) from None


class AgentHandle:
    """Made by `Runtime.agent`. On Ray it can be pickled, like a session's handle."""

    def __init__(self, ref: RuntimeRef, swarm: str, name: str, tenant: str | None) -> None:
        self.name, self._ref, self._swarm, self._tenant = name, ref, swarm, tenant

    def __repr__(self) -> str:
        return f"AgentHandle({self.name!r})"

    async def run(
        self, text: str, client: str | None = None, **keywords: Unpack[SendOptions[Output]]
    ) -> Reply[Output]:
        """Answer once, in a new session that `Reply.session` names."""
        key, client = optional_id(keywords.get("key"), "A key"), optional_id(client, "A client")
        id = new_id() if key is None else Blob.of([self._swarm, self.name, client, key]).digest[:24]
        session = Session(self._ref, qualified(f"run-{id}", self._tenant), client, self.name)
        return await session.send(text, **keywords)
