"""Shows turns: answers on standard output, and tool calls and notes on standard error."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress

from swarmlog.chunks import BLANK_LINE, Chunk
from swarmlog.cli import exits, terminal
from swarmlog.cli.targets import RunTarget
from swarmlog.cli.terminal import line
from swarmlog.events.masking import known_secrets, masked
from swarmlog.projections.reply import Pending, Reply

_PREVIEW_CHARS = 200
_LOOP_NODES = ("model", "tools", "handoff")
"""These nodes' work is shown in other ways. Any other node belongs to a graph."""
HOLD = 1.0
"""Seconds that text is held back, in case it is a remark before a tool call."""
_UNFINISHED = re.compile("[\r\ud800-\udbff]\\Z")  # half of a line's end, or of a character


class View:
    """Shows chunks. Only a terminal, or a pipe with `stream`, gets text before it is stored."""

    def __init__(self, quiet: bool = False, stream: bool = False) -> None:
        self.seq = 0
        """The last event that the view has received."""
        self.replies: list[Reply] = []
        self._quiet = quiet
        self._draft: list[str] = []
        self._screen = self._pipe = None
        if terminal.answers().isatty() and not quiet:
            from swarmlog.cli.markdown import Screen

            self._screen = Screen(lambda: "".join(self._draft))
        elif stream and not quiet and not terminal.answers().seekable():
            self._pipe = PipeStream()

    def show(self, chunk: Chunk) -> None:
        self.seq = chunk.seq
        if chunk.reply:
            self.show_reply(chunk.reply)
        elif chunk.text == BLANK_LINE and not self._draft:
            if self._pipe:  # On a screen, the earlier message has been set apart already.
                self._pipe.part()
        elif chunk.node == "handoff":
            self._note(self.take_draft())
        elif chunk.type == "text":
            self._draft.append(chunk.text)
            if self._screen:
                self._screen.show_draft()
            elif self._pipe:
                self._pipe.add(chunk.text)
        elif chunk.type == "said":
            self._note(f"{line(chunk.by)}: {chunk.content}")
        elif chunk.type == "discard":
            self.take_draft()
        elif chunk.type == "node" and self._screen and chunk.node not in _LOOP_NODES:
            self._note(f"[{line(chunk.node)}]")
        elif chunk.type in ("info", "debug"):
            if self._screen:
                self._screen.erase_draft()
            self._note(line(chunk.content))
        elif chunk.mode == "tools":
            self._note(self.take_draft())
            self._note(_tool_line(chunk))

    def show_reply(self, reply: Reply) -> None:
        draft = self.take_draft("" if reply.status == "waiting" else reply.text)
        self.replies.append(reply)
        if reply.status == "waiting":
            self._note(draft)
        elif reply.text and not (self._quiet or self._pipe):
            with suppress(BrokenPipeError):  # The exit status must still be the turn's.
                (self._screen.print if self._screen else terminal.out)(reply.text)
        if exits.is_cut(reply):
            exits.error("The answer was cut off at the model's limit. Raise the option max_tokens.")
        if reply.status == "cancelled":
            terminal.note(f"Turn {reply.turn} was cancelled.")
        elif reply.status not in ("done", "waiting"):
            exits.error(reply.error or f"Turn {reply.turn} ended as {reply.status}.")

    def take_draft(self, answer: str = "") -> str:
        draft, self._draft = "".join(self._draft), []
        if self._screen:
            self._screen.erase_draft()
        elif self._pipe:
            self._pipe.end(answer)
        return draft

    def _note(self, text: str) -> None:
        if text.strip() and not self._quiet:
            terminal.note(text)


def _tool_line(chunk: Chunk) -> str:
    tool, secrets = line(chunk.tool, _PREVIEW_CHARS), known_secrets()
    if chunk.type == "on_tool_start":
        return f"-> {tool} {line(masked(chunk.arguments or '', secrets), _PREVIEW_CHARS)}".rstrip()
    return f"<- {tool} {chunk.outcome}: {line(masked(chunk.content, secrets), _PREVIEW_CHARS)}"


_AWAITED = {
    "approval": "approval",
    "signal": "a signal",
    "sleep": "its time",
    "code": "its earlier code",
}


def awaited(call: Pending) -> str:
    """What a call waits for. Its arguments are whole, since they are what gets approved."""
    wanted = _AWAITED.get(call.kind, "a result")
    head = f"Waiting for {wanted}: {line(call.tool)} {line(call.arguments)}"
    return "\n  ".join([head, line(call.reason), *(f"Unread: {line(e)}" for e in call.unread)])


def show_next_commands(calls: Iterable[Pending], target: RunTarget) -> None:
    for call in calls:
        ids, target = (call.session, call.call_id), target._replace(tenant=call.tenant)
        terminal.note(awaited(call).rstrip())
        if call.kind == "approval":
            terminal.note(f"  {target.command('approve', *ids)}")
        elif call.kind == "signal":
            terminal.note(f"  {target.command('signal', call.session, call.tool, 'VALUE')}")
        elif call.kind in ("sleep", "code"):
            command = "resume" if call.kind == "sleep" else "retry"
            terminal.note(f"  {target.command(command, call.session)}")
        else:
            terminal.note(f"  {target.command('answer', *ids, 'RESULT')}")
        terminal.note(f"  {target.command('deny', *ids)}")


class PipeStream:
    """Streams an answer into a pipe, which cannot take text back."""

    def __init__(self) -> None:
        self._held = ""
        self._written: list[str] = []
        self._timer: asyncio.TimerHandle | None = None
        self._is_writing = self._has_written = False

    def add(self, text: str) -> None:
        self._held += text
        if self._is_writing:
            self._write()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(HOLD, self._write)

    def part(self) -> None:
        """Leave a blank line after an earlier message, if that has gone into the pipe."""
        if self._has_written:
            with suppress(BrokenPipeError):
                terminal.out("")
        self._has_written = False

    def end(self, answer: str = "") -> None:
        """End the draft, with the answer that was stored, if there is one."""
        if self._timer:
            self._timer.cancel()
        written = "".join(self._written)
        self._has_written = not answer and (self._has_written or bool(written))
        self._held, self._written, self._timer, self._is_writing = "", [], None, False
        with suppress(BrokenPipeError):  # The exit status must still be the turn's.
            if not answer.startswith(written):
                terminal.out("")
                terminal.note("The text above is not the answer. Without --stream it is left out.")
                written = ""
            if answer != written or (answer and not answer.endswith("\n")):
                terminal.out(answer.removeprefix(written))

    def _write(self) -> None:
        self._is_writing, text = True, _UNFINISHED.sub("", self._held)
        self._held = self._held[len(text) :]
        self._written.append(text)
        with suppress(BrokenPipeError):
            terminal.out(text, end="")
