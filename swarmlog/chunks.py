"""What `stream` and `follow` yield, made from a session's events and its text in flight."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Generic, Literal, get_args

from swarmlog.actors.session.streaming import Cursor, Update
from swarmlog.events import types as ev
from swarmlog.events.errors import check_choice
from swarmlog.events.values import Outcome, Usage, Value
from swarmlog.projections.reply import Encodable, Output, Reply

Mode = Literal["messages", "tools", "updates"]
MODES: tuple[Mode, ...] = get_args(Mode)
_ALWAYS = ("info", "debug", "reply")
"""These chunk types are yielded in any choice of modes, under the last mode chosen."""
BLANK_LINE = "\n\n"
"""The text of the chunk that separates two messages of one turn."""


class Chunk(Value, Generic[Output]):
    """One item that `Session.stream` or `Session.follow` yields.

    Its `type` decides which fields are set. See `docs/guides/streaming-replies.md#chunks`.
    """

    mode: Mode
    type: Literal[
        "text",
        "discard",
        "said",
        "dropped",
        "on_tool_start",
        "on_tool_end",
        "node",
        "info",
        "debug",
        "reply",
    ]
    seq: int
    """The number of the event that the chunk reports. Pass it to `follow` to resume.

    For text that is not stored yet, it is the number of the last event before that text.
    """
    turn: int | None = None
    text: Annotated[str, Encodable] = ""
    agent: str | None = None
    call_id: str | None = None
    tool: Annotated[str | None, Encodable] = None
    arguments: Annotated[dict[str, Any] | None, Encodable] = None
    outcome: Outcome | None = None
    content: Annotated[str | None, Encodable] = None
    by: Annotated[str | None, Encodable] = None
    first_turn: int | None = None
    node: str | None = None
    usage: Usage | None = None
    reply: Reply[Output] | None = None


def check_modes(modes: str | Iterable[str] | None) -> list[Mode]:
    given = MODES if modes is None else [modes] if isinstance(modes, str) else list(modes)
    for mode in given:
        check_choice(mode, MODES, "stream mode")
    return [mode for mode in MODES if mode in given]


class Chunker:
    """Remembers what text one reader has been shown, so that it can be completed or taken back."""

    def __init__(self, after: int, modes: list[Mode]) -> None:
        skips_steps = "tools" not in modes and "updates" not in modes
        self.cursor = Cursor(
            after, shows_text="messages" in modes, is_first=True, skips_steps=skips_steps
        )
        self._modes = modes
        self._last_mode = modes[-1] if modes else "updates"
        self._shown: list[str] = []
        self._gap = ""
        """The separator before the next message's text. It is discarded along with that text."""
        self._calls: dict[str, ev.ToolCall] = {}
        self._started: set[str] = set()
        self._turn: int | None = None
        self._answering: int | None = None
        """The turn of the text in flight. The last event may belong to another."""

    def chunks(self, update: Update) -> Iterator[Chunk]:
        chunks = self._all(update)
        return (each for each in chunks if each.mode in self._modes or each.type in _ALWAYS)

    def _all(self, update: Update) -> Iterator[Chunk]:
        replies = dict(update.replies)
        self._gap = BLANK_LINE if update.follows_text else self._gap
        self._calls |= {each.call_id: each for each in update.calls}
        for event in update.events:
            self._turn = event.turn
            self._answering = event.turn if type(event) is ev.ModelRequested else self._answering
            yield from self._of_event(event)
            for seq, level, line in update.notes:
                if seq == event.seq:
                    yield self._chunk(self._last_mode, level, seq, content=line)
            if event.seq in replies:
                yield self._of_reply(event.seq, replies.pop(event.seq))
        before, self.cursor = self.cursor, update.cursor
        self._turn = self._answering or self._turn
        if self.cursor.attempt != before.attempt:
            yield from self._discard(self.cursor.seq)
        if update.text:
            yield from self._text(self.cursor.seq, update.text)
        for seq, reply in replies.items():
            yield self._of_reply(seq, reply)

    def _of_event(self, event: ev.Event) -> Iterator[Chunk]:
        seq = event.seq
        match event:
            case ev.Message(role="assistant") if event.by:
                yield self._chunk("messages", "said", seq, content=event.text, by=event.by)
            case ev.Message(role="assistant"):
                if not event.text.startswith("".join(self._shown)):
                    yield from self._discard(seq)
                if rest := event.text[sum(map(len, self._shown)) :]:
                    yield from self._text(seq, rest)
                self._shown, self._gap = [], BLANK_LINE
            case ev.TurnStarted():
                self._gap = ""
            case ev.TurnsDropped():
                yield self._chunk("messages", "dropped", seq, first_turn=event.first_turn)
            case ev.ModelReplied():
                yield self._chunk(
                    "updates", "node", seq, node="model", agent=event.agent, usage=event.usage
                )
            case ev.NodeEntered():
                yield self._chunk("updates", "node", seq, node=event.node, agent=event.agent)
            case ev.AgentChanged():
                yield self._chunk("updates", "node", seq, node="handoff", agent=event.agent)
            case ev.ToolCall():
                yield from self._discard(seq)
                self._calls[event.call_id] = event
            case ev.ToolStarted() if event.call_id not in self._started:
                self._started.add(event.call_id)  # A call that is run again has started once.
                yield self._chunk("tools", "on_tool_start", seq, **self._about(event.call_id))
            case ev.ToolResult():
                yield from self._of_result(event)
            case ev.ReplyRejected() | ev.ModelRequested() | ev.TurnEnded():
                yield from self._discard(seq)

    def _of_result(self, event: ev.ToolResult) -> Iterator[Chunk]:
        about, call = self._about(event.call_id), self._calls.pop(event.call_id, None)
        self._started.discard(event.call_id)
        if not event.handoff and not (call and call.question):
            ending = {"outcome": event.outcome, "content": event.content}
            yield self._chunk("tools", "on_tool_end", event.seq, **about, **ending)
            yield self._chunk("updates", "node", event.seq, node="tools", agent=about.get("agent"))

    def _about(self, call_id: str) -> dict[str, Any]:
        call = self._calls.get(call_id)
        fields = {"call_id", "tool", "arguments", "agent"}
        return call.model_dump(include=fields) if call else {"call_id": call_id}

    def _text(self, seq: int, text: str) -> Iterator[Chunk]:
        if self._gap and not self._shown:
            yield self._chunk("messages", "text", seq, text=self._gap)
        self._shown.append(text)
        yield self._chunk("messages", "text", seq, text=text)

    def _discard(self, seq: int) -> Iterator[Chunk]:
        if self._shown:
            yield self._chunk("messages", "discard", seq, content=self._gap + "".join(self._shown))
        self._shown = []

    def _of_reply(self, seq: int, reply: Reply) -> Chunk:
        self._gap = self._gap if reply.status == "waiting" else ""
        return Chunk(mode=self._last_mode, type="reply", seq=seq, turn=reply.turn, reply=reply)

    def _chunk(self, mode: Mode, type: Any, seq: int, **fields: Any) -> Chunk:
        return Chunk(mode=mode, type=type, seq=seq, turn=self._turn, **fields)
