"""What a caller gets back from a turn."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Annotated, Any, Generic, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, WrapSerializer
from typing_extensions import TypeVar

from swarmlog.events import types as ev
from swarmlog.events.errors import InvalidRequest, TurnFailed
from swarmlog.events.plain import well_formed
from swarmlog.events.tenants import tenant_of
from swarmlog.events.values import NO_USAGE, Ending, Usage, Value, WaitKind
from swarmlog.projections.model_json import read_json
from swarmlog.projections.session import apply
from swarmlog.projections.state import SessionState, Turn

Output = TypeVar("Output", default=Any, covariant=True)


def _encodable(value: Any, serialize: SerializerFunctionWrapHandler) -> Any:
    return serialize(well_formed(value))


Encodable = WrapSerializer(_encodable, when_used="json")
"""Marks a field that may hold half a surrogate pair, which must not stop it from being dumped."""


CallDecision = Literal["approved", "denied", "answered", "expired", "withdrawn"]


class Pending(Value):
    """A call that waits, as listed by `Reply.pending` and `Runtime.pending`.

    Pass its `call_id` to the session's `approve`, `answer` or `deny`.
    """

    session: Annotated[str, Encodable]
    call_id: str
    kind: WaitKind
    """What the call waits for.

    `approval` needs `approve`. `external` and `operator` need `answer`. The others belong to a
    workflow, which waits for a `signal`, is in a `sleep`, or has halted because its `code` changed.
    """
    tool: str
    arguments: Annotated[dict[str, Any], Encodable]
    reason: str
    """Why the call waits."""
    for_client: bool = False
    """Whether the session's client may answer it over HTTP. Otherwise only an operator may."""
    client: Annotated[str, Encodable] = ""
    agent: str = ""
    created: float = 0
    """The Unix time at which the wait began."""
    deadline: float | None = None
    """The Unix time at which the wait expires, or None if it never does."""
    tenant: Annotated[str | None, Encodable] = None
    """The tenant whose session it is, if it has one."""
    unread: Annotated[list[str], Encodable] = Field(default_factory=list)
    """The client's messages that no model has seen yet, oldest first.

    The policies have not checked them yet.
    """


class File(Value):
    """A file that a tool has made for the client."""

    name: Annotated[str, Encodable]
    media_type: str
    size: int
    digest: str
    _fetch: Callable[[str], Awaitable[bytes]] | None = None

    async def read(self) -> bytes:
        if self._fetch is None:
            raise InvalidRequest("Only a file in a reply from a session's handle can be read.")
        return await self._fetch(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.digest)


class Reply(Value, Generic[Output]):
    """How a turn ended, or what it waits for. `send(output=Order)` returns a `Reply[Order]`."""

    text: Annotated[str, Encodable] = ""
    """The answer."""
    agent: str
    """The agent that gave the answer."""
    status: Literal["waiting"] | Ending
    error: Annotated[str | None, Encodable] = None
    """Why the turn failed or was refused."""
    pending: list[Pending]
    """The calls that the turn waits for."""
    output: Annotated[Output | None, Encodable] = None
    """The answer as an instance of the `output` class. It is None unless the turn is done.

    It is plain data if the class is not available, or if the stored answer no longer fits it.
    """
    files: list[File] = Field(default_factory=list)
    """The files that tools have made, each with `name` and `await file.read()`."""
    notes: Annotated[list[str], Encodable] = Field(default_factory=list)
    """The lines that `[info]` or `[debug]` asked for."""
    decision: CallDecision | None = None
    """In a reply to `approve`, `deny` or `answer`, the decision that holds for that call.

    It may not be yours, if someone decided first. See
    `docs/guides/involving-people.md#the-managers-queue`.
    """
    truncated: bool = False
    """Whether the answer is cut off, because it reached the model's output limit."""
    usage: Usage = NO_USAGE
    """The tokens that the turn has used."""
    turn: int
    """The turn's number in its session, from 1."""
    session: Annotated[str, Encodable]
    _output_of: str | None = None

    def __eq__(self, other: object) -> bool:
        """`decision` is about one caller's answer, so it does not tell replies to a turn apart."""
        unset = {"decision": None}
        return isinstance(other, Reply) and vars(self) | unset == vars(other) | unset

    def raise_for_status(self) -> Self:
        """Raise `TurnFailed` unless the turn is done or waiting."""
        if self.status not in ("done", "waiting"):
            cause = f": {self.error}" if self.error else "."
            raise TurnFailed(f"Turn {self.turn} of '{self.session}' ended as {self.status}{cause}")
        return self


def pending_calls(session: str, state: SessionState, turn: Turn) -> list[Pending]:
    """What the session's turn waits for, or a background call's copy of one."""
    return [
        Pending(
            session=str(session),
            tenant=tenant_of(session),
            call_id=each.call.call_id,
            kind=each.waiting.kind,
            tool=each.call.tool,
            arguments=each.call.arguments,
            reason=each.waiting.reason,
            for_client=each.waiting.for_client,
            client=str(state.client),
            agent=each.call.agent,
            created=each.waiting.time,
            deadline=each.waiting.deadline,
            unread=_unread(state),
        )
        for each in turn.calls
        if each.waiting and not each.approved
    ]


def all_pending(session: str, state: SessionState) -> list[Pending]:
    """What the turn and the background calls wait for."""
    turns = state.turn, *(each.turn for each in state.background)
    return [call for turn in turns for call in pending_calls(session, state, turn)]


def _unread(state: SessionState) -> list[str]:
    """No model has seen the messages that have joined an operator's turn either."""
    is_operators = any(e.waiting and e.waiting.kind == "operator" for e in state.turn.calls)
    said = state.turn.said if is_operators else ()
    joined = [e.text for e in said if type(e) is ev.Message and e.role == "user" and e.received]
    return [*joined, *(each.text for each in state.unread if not each.ask.notice)]


def reply_of(session: str, state: SessionState, number: int) -> Reply | None:
    """The reply to turn `number`, which is the state's or is queued behind it, if it has one."""
    turn = state.turn
    if turn.status == "waiting" and number > turn.number:
        pending = pending_calls(session, state, turn)
        return Reply(
            agent=turn.agent, status="waiting", pending=pending, turn=number, session=str(session)
        )
    if turn.status == "running" or number != turn.number:
        return None
    structured = (turn.ask.output or turn.output_of) and turn.status == "done"
    reply = Reply(
        text=_text(turn),
        agent=turn.agent,
        status=turn.status,
        error=turn.error,
        pending=pending_calls(session, state, turn),
        output=read_json(turn.text, len(turn.text)) if structured else None,
        files=[
            File(**each.model_dump(exclude={"data", "text", "tokens"}), digest=each.data)
            for each in turn.files
        ],
        truncated=turn.truncated,
        usage=turn.usage,
        turn=number,
        session=str(session),
    )
    if turn.output_of:
        reply._output_of = turn.output_of
    return failed_if_halted(reply) if reply.status == "waiting" else reply


def failed_if_halted(reply: Reply) -> Reply:
    """A halted workflow keeps its place as a wait does, but its caller must not take it for one."""
    halt = next((each for each in reply.pending if each.kind == "code"), None)
    return reply.model_copy(update={"status": "failed", "error": halt.reason}) if halt else reply


def _text(turn: Turn) -> str:
    if turn.ask.errand and turn.status == "done":
        return [each for each in turn.step_results if isinstance(each, ev.ToolResult)][-1].content
    return turn.text if turn.answered or turn.is_open else ""


def reply_from(
    session: str, number: int, events: Iterable[ev.Event], now: SessionState
) -> Reply | None:
    """The reply to turn `number`, from events that include all of that turn's."""
    state = SessionState(horizon=0, client=now.client)
    for event in events:
        if event.turn == number:
            state = apply(state, event)
    return reply_of(session, state._replace(queue=now.queue, inbox=now.inbox), number)
