"""What users' functions are told about the turn that calls them."""

import mimetypes
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Generic, NamedTuple

from typing_extensions import TypeVar

from swarmlog.definitions.state_handles import HasState, StateAccess
from swarmlog.definitions.timer import Timer, checked_key, timer_set
from swarmlog.events.errors import InvalidRequest
from swarmlog.events.tenants import Qualified, qualified, tenant_of
from swarmlog.events.types import Event, TimerCancelled, TimerSet, ToolResult
from swarmlog.files.text import encoding_of
from swarmlog.sandbox.display import image_type

Deps = TypeVar("Deps", default=Any, covariant=True)


class UnstoredValueLost(Exception):
    """A step needs the `deps` or the key of its turn, and this process was never given them."""


_MAX_NAME_CHARS = 1024


class Question(NamedTuple):
    """What a running call asks the client."""

    text: str
    details: dict[str, Any]


class NewFile(NamedTuple):
    name: str
    media_type: str
    data: bytes
    text: str | None = None
    """The text of a binary file, if the tool that made it has given one."""
    for_model: bool = False
    for_client: bool = True

    def as_text(self) -> str:
        """Return the text that output policies check: the name, and the readable content."""
        return "\n\n".join(filter(None, [self.name, self.text, self._decoded()]))

    def _decoded(self) -> str:
        text = self.data.decode(encoding_of(self.data), "replace")
        is_binary = "\0" in text or text.startswith("%PDF")
        return "" if is_binary and not self.media_type.startswith("text/") else text


@dataclass(frozen=True, slots=True)
class TurnContext(HasState, Generic[Deps]):
    """What a hook, a policy's check or an instructions function is told about its turn.

    Write `TurnContext[Deps]` to tell a type checker the type of `deps`.
    """

    session: str
    client: str
    agent: str
    deps: Deps = field(repr=False)
    """The `deps` that were sent with the turn's message.

    They are never stored. See `docs/guides/sending-messages.md#lost-deps-and-keys`.
    """
    tenant: str | None = field(default=None, kw_only=True)
    """The tenant whose session it is, if it has one. `session` and `client` are ids within it."""
    swarm: str = field(default="", kw_only=True)
    turn: int = field(default=0, kw_only=True)
    metadata: dict[str, Any] = field(default_factory=dict, kw_only=True, repr=False, hash=False)
    """What was sent as `metadata` with the turn's message."""
    _access: StateAccess | None = field(default=None, kw_only=True, repr=False, compare=False)
    _deps_lost: str | None = field(default=None, kw_only=True, repr=False, compare=False)

    def __post_init__(self) -> None:
        if type(self.session) is Qualified or type(self.client) is Qualified:
            object.__setattr__(self, "tenant", tenant_of(self.session) or tenant_of(self.client))
            object.__setattr__(self, "session", str(self.session))
            object.__setattr__(self, "client", str(self.client))

    @property
    def _qualified_session(self) -> str:
        """The session's id as the kernel has it, which names its stream and is a safe key."""
        return qualified(self.session, self.tenant)

    def check_deps(self, bound: object = None) -> None:
        """Raise if `deps` were lost, since users' code could take None to mean "no filter".

        Args:
            bound: A function with its arguments. It passes if no context is among those.
        """
        if not self._deps_lost:
            return
        given = (*bound.args, *bound.keywords.values()) if isinstance(bound, partial) else (self,)
        if any(isinstance(each, TurnContext) for each in given):
            raise UnstoredValueLost(self._deps_lost)

    def _state_access(self) -> StateAccess:
        if self._access is None:
            raise InvalidRequest(
                "State and storage can be reached only in a turn, outside a sandbox."
            )
        return self._access


@dataclass(frozen=True, slots=True)
class ToolContext(TurnContext[Deps]):
    """What a tool is told about its call. It also has everything that a `TurnContext` has.

    To get it, give the tool a parameter of this type. The model does not see that parameter. Write
    `ToolContext[Deps]` to tell a type checker the type of `deps`.
    """

    call_id: str
    """The call's id, to pass on as an idempotency key.

    It is unique in the store, and the same on every attempt at the call. It is even the same when a
    turn that was restored from a backup makes the same call again.
    """
    resources: Any = field(default=None, repr=False)
    """The value that the agent's `lifespan` yielded, such as a connection pool."""
    _attach: Callable[[NewFile], None] | None = field(
        default=None, kw_only=True, repr=False, compare=False
    )
    _emit: Callable[[str, Any], None] | None = field(
        default=None, kw_only=True, repr=False, compare=False
    )
    _keep: Callable[[Event, str], None] | None = field(
        default=None, kw_only=True, repr=False, compare=False
    )
    _ask: Callable[[Question], Awaitable[ToolResult]] | None = field(
        default=None, kw_only=True, repr=False, compare=False
    )
    _attachments: tuple[tuple[str, Callable[[], Awaitable[bytes]]], ...] = field(
        default=(), kw_only=True, repr=False, compare=False
    )
    """The name of each file in the conversation's messages, oldest first, and how to read it."""

    def emit(self, name: str, data: Any = None) -> None:
        """Add a custom event to the session. It is stored with the call's result."""
        if self._emit is None:
            raise InvalidRequest(
                "An event can be emitted only by a running tool, outside a sandbox."
            )
        self._emit(name, data)

    def attach(
        self,
        name: str,
        data: bytes,
        media_type: str | None = None,
        *,
        text: str | None = None,
        show: bool = True,
    ) -> None:
        """Give the client a file. It is stored with the call's result, and is in `Reply.files`.

        Args:
            text: The text of a PDF or another binary file, so that output policies can check it.
            show: Whether the model also sees the file, if it is an image.
        """
        if not isinstance(text, str | None):
            raise InvalidRequest(f"A file's text must be a string, not {type(text).__name__}.")
        if not (isinstance(name, str) and name.strip() and isinstance(data, bytes)):
            raise InvalidRequest("A file needs a name, and its content as bytes.")
        if (
            not isinstance(media_type, str | None)
            or len(name) + len(media_type or "") > _MAX_NAME_CHARS
        ):
            raise InvalidRequest(
                f"A file's name and media type are text of up to {_MAX_NAME_CHARS:,} characters."
            )
        if self._attach is None:
            raise InvalidRequest(
                "A file can be attached only by a running tool, outside a sandbox."
            )
        kind = media_type or mimetypes.guess_type(name)[0] or "application/octet-stream"
        self._attach(NewFile(name, kind, data, text, bool(show and image_type(data))))

    def schedule(
        self,
        text: str,
        after: float | timedelta | None = None,
        at: datetime | None = None,
        key: str | None = None,
        cancel_on_message: bool = False,
    ) -> Timer:
        """Set a timer, as `Session.schedule` does. It is stored with the call's result."""
        event = timer_set(self.session, text, after, at, key, cancel_on_message)
        self._change_timer(event)
        return Timer.of(event)

    def unschedule(self, key: str) -> None:
        """Cancel the timer with this key, if there is one when the call's result is stored."""
        self._change_timer(TimerCancelled(key=checked_key(key)))

    def _change_timer(self, event: TimerSet | TimerCancelled) -> None:
        if self._keep is None:
            raise InvalidRequest("Timers can be changed only by a running tool, outside a sandbox.")
        self._keep(event, f"Timer '{event.key}'")

    @classmethod
    def within(cls, turn: TurnContext, call_id: str) -> "ToolContext":
        return cls(
            **{each.name: getattr(turn, each.name) for each in fields(turn)}, call_id=call_id
        )
