"""Request and response bodies, and what a client who is no operator sees of them."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from swarmlog.actors.requests import OnBusy
from swarmlog.chunks import Chunk
from swarmlog.events.plain import to_plain
from swarmlog.events.values import Attachment
from swarmlog.projections.reply import File, Pending, Reply
from swarmlog.server.callers import Rights

_ERRORS = {"failed": "The turn failed.", "refused": "The turn was refused."}
_ALWAYS = {"type", "turn", "agent", "call_id", "tool", "outcome", "node"}
_FOR_OPERATORS = {"arguments", "content", "usage"}


class Schema(BaseModel):
    """The suffix `Schema` sets a class apart from the kernel's. The OpenAPI document omits it."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.__name__ = cls.__qualname__ = cls.__name__.removesuffix("Schema")


class Body(Schema):
    model_config = ConfigDict(extra="forbid", strict=True)


class NewMessage(Body):
    text: str
    on_busy: OnBusy = "queue"
    metadata: dict[str, Any] | None = None
    debounce: float | None = Field(None, ge=0, le=60, strict=False)  # A form sends it as text.


class Signed(Body):
    by: str | None = Field(None, description="Who decides, if not the caller. For operators.")


class ApprovalSchema(Signed):
    arguments: dict[str, Any] | None = Field(None, description="In place of all the model's.")


class Denial(Signed):
    reason: str | None = None


class AnswerSchema(Signed):
    result: Any
    then: Literal["back"] | None = Field(None, description="Hands an operator's session back.")


class AcceptedSchema(Schema):
    session: str
    turn: int


class MessageSchema(Schema):
    seq: int
    turn: int
    time: float
    role: Literal["user", "assistant", "system"]
    agent: str
    text: str
    files: list[File]
    metadata: dict[str, Any] | None = None
    queued: bool = False


class Messages(BaseModel):
    messages: list[MessageSchema]
    more: bool


class SessionSchema(Schema):
    id: str
    tenant: str | None = None
    client: str
    status: str
    created: float
    updated: float


class SessionsSchema(Schema):
    sessions: list[SessionSchema]


class Waits(BaseModel):
    pending: list[Pending]


class Health(BaseModel):
    status: Literal["ok"]


class Cause(BaseModel):
    type: str
    message: str


class Failure(BaseModel):
    error: Cause


def file_of(file: Attachment) -> File:
    return File(name=file.name, media_type=file.media_type, size=file.size, digest=file.data)


def visible_pending(pending: Pending, rights: Rights) -> Pending:
    """A client needs the arguments only of the tools that it runs itself."""
    if rights.operator or (pending.kind == "external" and pending.for_client):
        return pending
    return pending.model_copy(update={"arguments": {}, "reason": ""})


def visible_reply(reply: Reply, rights: Rights) -> Reply:
    """The reply as this caller may see it. Only operators get errors, which may quote providers."""
    if isinstance(reply.output, BaseModel):  # Its fields get the names that its schema has.
        reply = reply.model_copy(update={"output": to_plain(reply.output)})
    if rights.operator:
        return reply
    pending = [visible_pending(each, rights) for each in reply.pending]
    error, notes = _ERRORS.get(reply.status), reply.notes if rights.markers else []
    return reply.model_copy(update={"pending": pending, "error": error, "notes": notes})


def visible_step(chunk: Chunk, rights: Rights) -> dict[str, Any] | None:
    """What this caller may see of a chunk that is neither text nor a reply."""
    if chunk.type == "said":
        fields = {"type", "turn", "content", *["by"] * rights.operator}
        return chunk.model_dump(mode="json", include=fields)
    if chunk.type == "dropped":
        return chunk.model_dump(mode="json", include={"type", "turn", "first_turn"})
    is_note = chunk.type in ("info", "debug")
    is_whole = rights.operator or (is_note and rights.markers)
    if not (is_whole or chunk.type in ("on_tool_start", "on_tool_end") or chunk.node == "handoff"):
        return None
    fields = _ALWAYS | _FOR_OPERATORS if is_whole else _ALWAYS
    return chunk.model_dump(mode="json", include=fields, exclude_none=True)
