"""How turns look: the answer on standard output, and the way to it on standard error."""

from collections.abc import Iterable
from contextlib import suppress

from swarmlog.chunks import BLANK_LINE, Chunk
from swarmlog.cli import exits, terminal
from swarmlog.cli.flow import Flow
from swarmlog.cli.swarms import Target
from swarmlog.cli.terminal import line
from swarmlog.projections.masking import known_secrets, masked
from swarmlog.projections.reply import Pending, Reply

_GLIMPSE = 200
_LOOP_NODES = ("model", "tools", "handoff")
"""What these do is seen already. The others are a graph's."""


class View:
    """A terminal sees drafts, and so does a pipe with `stream`. All else gets stored answers."""

    def __init__(self, quiet: bool = False, stream: bool = False) -> None:
        self.seq = 0
        """The last event that it has heard of."""
        self.replies: list[Reply] = []
        self._quiet = quiet
        self._draft: list[str] = []
        self._screen = self._flow = None
        if terminal.answers().isatty() and not quiet:
            from swarmlog.cli.markdown import Screen

            self._screen = Screen(lambda: "".join(self._draft))
        elif stream and not quiet and not terminal.answers().seekable():
            self._flow = Flow()

    def show(self, chunk: Chunk) -> None:
        self.seq = chunk.seq
        if chunk.reply:
            self.show_reply(chunk.reply)
        elif chunk.text == BLANK_LINE and not self._draft:
            if self._flow:  # On a screen, the earlier message has been set apart already.
                self._flow.part()
        elif chunk.node == "handoff":
            self._aside(self.take_draft())
        elif chunk.type == "text":
            self._draft.append(chunk.text)
            if self._screen:
                self._screen.show_draft()
            elif self._flow:
                self._flow.add(chunk.text)
        elif chunk.type == "discard":
            self.take_draft()
        elif chunk.type == "node" and self._screen and chunk.node not in _LOOP_NODES:
            self._aside(f"[{line(chunk.node)}]")
        elif chunk.type in ("info", "debug"):
            if self._screen:
                self._screen.erase_draft()
            self._aside(line(chunk.content))
        elif chunk.mode == "tools":
            self._aside(self.take_draft())
            self._aside(_tool_line(chunk))

    def show_reply(self, reply: Reply) -> None:
        draft = self.take_draft("" if reply.status == "waiting" else reply.text)
        self.replies.append(reply)
        if reply.status == "waiting":
            self._aside(draft)
        elif reply.text and not (self._quiet or self._flow):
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
        elif self._flow:
            self._flow.end(answer)
        return draft

    def _aside(self, text: str) -> None:
        if text.strip() and not self._quiet:
            terminal.note(text)


def _tool_line(chunk: Chunk) -> str:
    tool, secrets = line(chunk.tool, _GLIMPSE), known_secrets()
    if chunk.type == "on_tool_start":
        return f"-> {tool} {line(masked(chunk.arguments or '', secrets), _GLIMPSE)}".rstrip()
    return f"<- {tool} {chunk.outcome}: {line(masked(chunk.content, secrets), _GLIMPSE)}"


def awaited(call: Pending) -> str:
    """What a call waits for. Its arguments are whole, since they are what gets approved."""
    wanted = "approval" if call.kind == "approval" else "a result"
    return f"Waiting for {wanted}: {line(call.tool)} {line(call.arguments)}\n  {line(call.reason)}"


def show_ways_on(calls: Iterable[Pending], target: Target) -> None:
    for call in calls:
        ids = call.session, call.call_id
        terminal.note(awaited(call).rstrip())
        if call.kind == "approval":
            terminal.note(f"  {target.command('approve', *ids)}")
        else:
            terminal.note(f"  {target.command('answer', *ids, 'RESULT')}")
        terminal.note(f"  {target.command('deny', *ids)}")
