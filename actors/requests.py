"""What callers send to a session host."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from swarmlog.definitions.model import ProposedCall
from swarmlog.events.codec import Blob
from swarmlog.events.types.turns import Door
from swarmlog.events.values import DirectToolCall

OnBusy = Literal["queue", "interrupt", "reject", "merge"]
LAST_MESSAGE = 0


class Private(NamedTuple):
    """What a caller hands over for one turn, which is held in memory and never stored."""

    deps: Any = None
    secrets: dict[str, Any] | None = None
    output: Any = None
    """The class behind the output schema, whose validators may ask for more than the schema."""
    unloaded: str | None = None
    """Why the hook `load_deps` gave no `deps`, once it has been asked."""
    in_replay: bool = False
    """Whether nothing counts as lost, since a recording says where a turn lacked something."""


class Address(NamedTuple):
    session: str
    client: str | None = None
    agent: str | None = None
    """If the session is new, its default agent."""
    parent: str | None = None
    door: Door = "code"


class Upload(NamedTuple):
    name: str
    data: bytes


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


class SendRequest(NamedTuple):
    text: str
    key: str
    options: dict[str, Any] | None = None
    settings: dict[str, Any] | None = None
    schema: Blob | None = None
    private: Private | None = None
    on_busy: OnBusy = "queue"
    model: str | None = None
    errand: DirectToolCall | None = None
    uploads: tuple[Upload, ...] = ()
    extra: dict[str, Any] | None = None
    """Further fields of its `TurnOptions`."""
    blobs: tuple[Blob, ...] = ()
    """The blobs that the request refers to."""
    edits: int | None = None
    """The turn whose message this one replaces, or `LAST_MESSAGE` to send the last one again."""
    earlier: Transcript | None = None
    """What the caller says came before. It is imported if the session is new."""


class Answer(NamedTuple):
    call_id: str
    verdict: Literal["approve", "deny", "answer"]
    content: str = ""
    by: str | None = None
    arguments: dict[str, Any] | None = None
    """With an approval, what the call is to run with."""
    then: Literal["back"] | None = None
    """With an operator's answer, where the session goes."""
    is_text: bool = False
    """Whether the answer was given as text, and not as data."""
    client_tools: Blob | None = None
    """With a front end's result, the tools that it has from now on."""


class NewSignal(NamedTuple):
    name: str
    content: str
    is_text: bool
    key: str


class Rating(NamedTuple):
    key: str
    turn: int
    score: float
    comment: str | None
    by: str | None
