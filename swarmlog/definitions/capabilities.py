"""How a feature joins the turn loop: as a `Capability` of an agent, made of workflows.

A workflow is an async function of a `Flow`. It runs in the session's actor, and is run again from
its start after each of its steps is stored, and after every crash or wait. The steps that it has
taken then return what they recorded. So between its steps it must do nothing that has an effect,
or that could come out differently. It must let `BaseException` through, which is how it is paused.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar

from swarmlog.definitions.context import TurnContext
from swarmlog.definitions.model import Completion
from swarmlog.definitions.settings import Settings
from swarmlog.definitions.tool import AnyTool
from swarmlog.events.codec import Blob
from swarmlog.events.log import Append, Log
from swarmlog.events.types import Event, ModelConsulted, ToolCall, ToolResult
from swarmlog.events.values import WaitKind
from swarmlog.projections.aggregate import Aggregate
from swarmlog.projections.state import SessionState

if TYPE_CHECKING:
    from swarmlog.definitions.agent import AgentDefinition

P = ParamSpec("P")
T = TypeVar("T")

Reveal = Callable[[str], Awaitable[tuple[str, Callable[[str], str]]]]


class Flow(Protocol):
    agent: "AgentDefinition"
    settings: Settings
    state: SessionState
    """The session's current state, which may be later than the last recorded step."""
    context: TurnContext
    log: Log
    caller: ToolCall | None
    """The tool call that this workflow performs, if the workflow is a tool."""

    async def call(self, tool: str, arguments: Mapping[str, Any]) -> ToolResult:
        """A step: call a tool, hidden ones too, under the usual rules. No model sees it."""

    async def wait(
        self,
        kind: WaitKind,
        subject: str,
        arguments: Mapping[str, Any],
        reason: str,
        timeout: float | None = None,
        *,
        for_client: bool = False,
        repeats: Sequence[str] = (),
    ) -> ToolResult:
        """A step: wait for a person. The outcome is `ok` if they approve or answer."""

    async def consult(
        self,
        purpose: str,
        system: str,
        prompt: str,
        *,
        model: str | None = None,
        options: Mapping[str, Any] | None = None,
        schema: Mapping[str, Any] | None = None,
        reveal: Reveal | None = None,
    ) -> ModelConsulted:
        """A step: ask a model, outside the conversation. Raises `ProviderError`.

        Args:
            purpose: Picks the model, unless `model` does. `chat` is the agent's own.
            schema: Asked for, but not checked.
            reveal: For a prompt that stands for a secret one. Only if a model is really asked, it
                gives the prompt to send, and a function that redacts the reply or an error.
        """

    async def remember(self, name: str, work: Callable[[], Awaitable[Any]]) -> Any:
        """A step: get plain data from work that is harmless to repeat, such as a read."""

    async def node(self, name: str) -> None:
        """A step: enter a node of a graph."""

    async def brief(self, text: str) -> None:
        """A step: tell the agent's model something, for this turn only."""

    def emit(self, *changes: Event | Blob | Append) -> None:
        """Store changes when the workflow ends. If an `Append` conflicts, it runs again."""

    def note(self, event: Event) -> None:
        """Store an event along with the `remember`ed results, at the next pause or at the end."""

    def require(self, holds: Callable[[SessionState], bool]) -> None:
        """Let the workflow end only if `holds` is true at the commit. Otherwise it runs again."""

    async def catch_up(self) -> None:
        """Wait for earlier turns' post-turn work, and renew `state`. `after` must not call it."""

    async def tools(self) -> Mapping[str, AnyTool]:
        """Return the tools that the agent's model can call now, without the hand-offs."""

    async def tool_names(self) -> set[str]:
        """Return every tool name in use, including hidden tools and hand-offs."""

    async def replicas(self) -> list[str]:
        """Return the `Log.is_alive` names of the agent's actors. Call it inside `remember`."""

    def stream(self, name: str, make: Callable[[], Aggregate[T]]) -> Aggregate[T]:
        """Return this actor's shared copy of a stream. Read it inside `remember`."""

    async def serve(
        self,
        capability: "Capability",
        method: Callable[Concatenate[Any, P], Awaitable[T]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Call a method of the capability's service in the agent's actor. This is not a step."""

    async def serve_all(
        self,
        capability: "Capability",
        method: Callable[Concatenate[Any, P], Awaitable[T]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> list[T]:
        """Call a method of the capability's service in each of the agent's replicas."""


class WorkflowTool(AnyTool):
    """A tool that runs a workflow, whose return value or exception is the call's result."""

    idempotent = True  # Running the workflow again repeats none of its recorded steps.

    def __init__(
        self,
        name: str,
        description: str,
        schema: dict[str, Any],
        workflow: Callable[[Flow, dict[str, Any]], Awaitable[Any]],
    ) -> None:
        self.name, self.description, self.schema = name, description, schema
        self.workflow = workflow


class Offer(NamedTuple):
    """What a capability adds to the next model request."""

    tools: Sequence[AnyTool] = ()
    prompt: Sequence[str] = ()
    """Sections for the system prompt, after the agent's instructions."""
    options: Mapping[str, Any] = {}
    """Model options, which override the agent's and are overridden by the call's."""
    withheld: Mapping[str, str] = {}
    """For tools that exist but cannot be called now, the error that a call gets."""


class Capability:
    """An extension that is listed among an agent's tools.

    One object serves all sessions, so it holds no state.
    """

    name: str
    """The name is unique among the agent's capabilities."""
    tools: Sequence[AnyTool] = ()
    """The tools that the capability brings to every turn."""

    @asynccontextmanager
    async def service(self) -> AsyncIterator[Any]:
        """Yield the capability's state in one agent actor. One task enters and leaves it."""
        yield None

    async def lead(self, flow: Flow) -> str | None:
        """Run before the agent's model. Text that it returns is the answer, and ends the turn."""
        return None

    async def offer(self, flow: Flow) -> Offer:
        """Run before each request, and to look a tool up. Its only step may be `remember`."""
        return Offer()

    async def receive(self, flow: Flow, completion: Completion) -> Completion:
        """Change a reply before any of it is stored. It may take no step."""
        return completion

    async def after(self, flow: Flow) -> None:
        """Run once a turn is done, off the reply's path. A crash ends it, and it is not resumed.

        It may `consult` and `emit`.
        """
