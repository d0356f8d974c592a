"""Runs a session's turns while a view shows them, and saves their files in the working folder.

A conversation stays with the `base_url` that it was sent to, unless the user names another.
"""

import asyncio
import os
import re
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from swarmlog import blocking
from swarmlog.actors.session.host import SessionHost
from swarmlog.chunks import Chunk
from swarmlog.cli import exits, reading, terminal
from swarmlog.cli.exits import UsageError
from swarmlog.cli.targets import RunTarget
from swarmlog.cli.view import View, show_next_commands
from swarmlog.definitions.options import without_secrets
from swarmlog.definitions.settings import Settings
from swarmlog.events import types as ev
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.log import read_pages, session_stream
from swarmlog.events.values import TurnOptions, new_id
from swarmlog.projections.reply import File, Reply, pending_calls
from swarmlog.projections.state import SessionState
from swarmlog.runtime import Runtime
from swarmlog.saving import PathTaken, saving
from swarmlog.session import Session

_UNSAFE = re.compile(r'[<>:"|?*]')
_STEM_BYTES, _SUFFIX_BYTES = 200, 20
_MAX_SUFFIX_NUMBER = 100_000


class Conversation:
    """Runs a session's turns for one person. Its methods block, and are for the main thread."""

    def __init__(
        self,
        runtime: Runtime,
        session: str,
        state: SessionState,
        quiet: bool = False,
        stream: bool = False,
        client: str | None = None,
    ) -> None:
        self.session = Session(runtime._ref, session, client, door="terminal")
        self._view = View(quiet, stream)
        self._view.seq = state.seq
        self.replies = self._view.replies
        """The replies that have been shown."""
        self._downloads = Downloads(runtime)
        self._listed: set[str] = set()
        """The background calls whose commands have been shown."""

    @property
    def last(self) -> Reply:
        """The reply that was shown last, which may be to a message that was queued."""
        return self.replies[-1]

    def say(
        self,
        text: str,
        options: Mapping[str, Any],
        key: str | None = None,
        files: Sequence[str] = (),
        **manner: Any,
    ) -> Reply:
        key, after = new_id() if key is None else key, self._view.seq

        async def send() -> Reply:
            await self._show(
                self.session.stream(text, key=key, options=options, files=files, **manner)
            )
            return self.last

        return self._run_interruptibly(send(), lambda: self._has_begun(key, after))

    def continue_turn(self, action: Callable[[], Awaitable[Reply]]) -> Reply:
        """Run an action that continues the open turn. The turns queued behind it are shown too."""
        return self._run_interruptibly(self._continue_turn(action))

    def finish_background(self, target: RunTarget) -> None:
        """Stay for the background calls that run here, and say how to answer those that wait."""
        state = self._state()
        if state.background and state.owners:
            blocking.run(self._show(self.session.follow(self._view.seq)))
        self.catch_up(target)

    def catch_up(self, target: RunTarget) -> None:
        """Show the answers to notices so far, and how to answer the background calls that wait."""
        blocking.run(self._show(self._until_notices_are_answered()))
        state = self._state()
        for each in state.background:
            calls = pending_calls(self.session._address.session, state, each.turn)
            new = [call for call in calls if call.call_id not in self._listed]
            self._listed.update(call.call_id for call in new)
            show_next_commands(new, target)

    def _state(self) -> SessionState:
        return blocking.run(self.session._call(SessionHost.look, self.session._address))

    async def _until_notices_are_answered(self) -> AsyncIterator[Chunk]:
        events = await self.session.events(after := self._view.seq)
        if notices := [each.seq for each in events if type(each) is ev.Message and each.notice]:
            async for chunk in self.session.follow(after):
                yield chunk
                if chunk.reply and chunk.seq > notices[-1]:
                    return

    def cancel(self) -> Reply:
        # The cancel comes first, since following the session would resume the turn.
        reply = blocking.run(self.session.cancel())
        return self.continue_turn(lambda: asyncio.sleep(0, reply))

    async def _continue_turn(self, action: Callable[[], Awaitable[Reply]]) -> Reply:
        after, shown = self._view.seq, len(self.replies)
        following = asyncio.create_task(self._show(self.session.follow(after)))
        try:
            reply = await action()
            if await self.session.events(after):
                await following
        finally:
            following.cancel()
            await asyncio.gather(following, return_exceptions=True)
        if reply.turn not in [each.turn for each in self.replies[shown:]]:
            self._view.show_reply(reply)
            await self._downloads.save(reply)
        return reply

    async def _show(self, chunks: AsyncIterator[Chunk]) -> None:
        try:
            async for chunk in chunks:
                self._view.show(chunk)
                if chunk.reply:
                    await self._downloads.save(chunk.reply)
        finally:
            self._view.take_draft()

    async def _has_begun(self, key: str, after: int) -> bool:
        events = await self.session.events(after)
        own = {each.turn for each in events if each.lookup_key() == ev.send_key(key)}
        return any(isinstance(each, ev.TurnStarted) and each.turn in own for each in events)

    def _run_interruptibly(
        self,
        work: Coroutine[Any, Any, Reply],
        is_ours: Callable[[], Coroutine[Any, Any, bool]] | None = None,
    ) -> Reply:
        """Ctrl-C cancels the turn. It exits if it is repeated, or the turn is somebody else's."""
        task = blocking.run(_started(work))
        try:
            try:
                return blocking.run(_result(task))
            except KeyboardInterrupt:
                if is_ours and not blocking.run(is_ours()):
                    raise
                blocking.run(self.session.cancel())
                return blocking.run(_result(task))
        finally:
            blocking.run(_stopped(task))


async def _started(work: Coroutine[Any, Any, Reply]) -> asyncio.Task[Reply]:
    return asyncio.create_task(work)


async def _result(task: asyncio.Task[Reply]) -> Reply:
    return await asyncio.shield(task)


async def _stopped(task: asyncio.Task[Reply]) -> None:
    task.cancel()
    await asyncio.wait([task])


def conclude(reply: Reply, shown: Sequence[Reply], target: RunTarget, as_json: bool) -> int:
    """End a command that ran a turn: print its JSON, or how to go on, and give the status."""
    if as_json:
        with suppress(BrokenPipeError):
            terminal.out_json(reply.model_dump(mode="json"))
    show_next_commands(shown[-1].pending, target)
    return exits.status_of([reply, shown[-1], *filter(exits.is_cut, shown)])


class Downloads:
    """Saves each file of a turn once, though a turn that waits lists it in several replies."""

    def __init__(self, runtime: Runtime) -> None:
        settings, store = runtime.swarm.in_force.settings, runtime._deployment.store
        self._save_new = partial(save_new, settings=settings, source=store)
        self._saved: set[File] = set()

    async def save(self, reply: Reply) -> None:
        for file in reply.files:
            if file not in self._saved:
                path = await asyncio.to_thread(self._save_new, file.name, await file.read())
                terminal.note(f"Saved {terminal.line(str(path))}")
                self._saved.add(file)


def save_new(
    name: str, data: bytes, settings: Settings | None = None, source: str | None = None
) -> Path:
    """Save the data under the first name that is free, or that already holds the same bytes."""
    stem, suffix = _base_name(name)
    for number in range(1, _MAX_SUFFIX_NUMBER):
        path = Path.cwd() / (f"{stem}{suffix}" if number == 1 else f"{stem} ({number}){suffix}")
        if _holds(path, data):
            return path
        if not os.path.lexists(path):  # A link is not followed, and a pipe is not written to.
            with suppress(PathTaken):
                with saving(path, settings, source=source) as file:
                    file.write(data)
                return path
    raise InvalidRequest(f"No name is free for {stem}{suffix} in {Path.cwd()}. Use another folder.")


def _base_name(name: str) -> tuple[str, str]:
    """A safe stem and suffix for a name that a model chose: no folder, hidden file or option."""
    last = re.split(r"[/\\]", name)[-1]
    plain = _UNSAFE.sub("_", "".join(each if each.isprintable() else "_" for each in last))
    stem, suffix = os.path.splitext(plain.strip(" .").lstrip("-. ") or "file")
    return _cut(stem, _STEM_BYTES), _cut(suffix, _SUFFIX_BYTES)


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")


def _holds(path: Path, data: bytes) -> bool:
    is_readable = path.is_file() and not path.is_symlink() and os.access(path, os.R_OK)
    return is_readable and path.stat().st_size == len(data) and path.read_bytes() == data


def url_of(ask: TurnOptions | None) -> str | None:
    return ask.options.get("base_url") if ask and ask.options else None


def options_for_session(
    store: str | None, session: str, state: SessionState, given: Mapping[str, Any], is_named: bool
) -> dict[str, Any]:
    """The options, with the `base_url` of the session's last message if they name none.

    A store can come with somebody else's project, so it chooses the address only for a session
    that the user has named, and never for a key.
    """
    if "base_url" in given or not (url := url_of(blocking.run(_last_ask(store, session, state)))):
        return _less_empty_url(given)
    if not is_named or without_secrets(given) != given:
        raise _unnamed(f"Session '{session}' was", url, " Or start another session with --new.")
    terminal.note(f"The session goes on with base_url={terminal.line(url)}.")
    return {**given, "base_url": url}


def check_usual_address(store: str | None, session: str, state: SessionState) -> None:
    """A notice has no options, and so would take the conversation to the agent's own provider."""
    if url := url_of(blocking.run(_last_ask(store, session, state))):
        raise UsageError(
            f"Session '{session}' was sent to the base_url {terminal.line(url)}, and a notice "
            "would go to the agent's usual provider. Put that base_url in its own options."
        )


def options_for_build(urls: Iterable[str | None], given: Mapping[str, Any]) -> dict[str, Any]:
    """The options for a build. `urls` holds the `base_url` that each instruction was sent to."""
    if "base_url" not in given and (url := next(filter(None, urls), None)):
        raise _unnamed("An instruction was", url)
    return _less_empty_url(given)


def _less_empty_url(given: Mapping[str, Any]) -> dict[str, Any]:
    """An empty `base_url` stands for the agent's own."""
    return {name: value for name, value in given.items() if name != "base_url" or value.strip()}


def _unnamed(subject: str, url: str, more: str = "") -> UsageError:
    return UsageError(
        f"{subject} sent to a base_url of its own. To go on there, pass --option "
        f"{terminal.shell_word(f'base_url={url}')}. To send it all to the agent's usual provider, "
        f"pass --option base_url= with no value.{more}"
    )


async def _last_ask(store: str | None, session: str, state: SessionState) -> TurnOptions | None:
    """The options of the last message. Direct tool calls and notices have none, and are skipped."""
    found = state.queue[-1].ask if state.queue else state.turn.ask
    if not (found.errand or found.notice):
        return found
    last = None
    async with reading.opened(store) as log:
        async for page in read_pages(log, session_stream(session)):
            for event in page:
                if isinstance(event, ev.TurnStarted | ev.MessageQueued) and event.ask:
                    last = last if event.ask.errand or event.ask.notice else event.ask
    return last
