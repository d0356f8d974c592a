"""An agent, and the capabilities through which a feature joins its turns.

The kernel works with `AgentDefinition`. Users make `swarmlog.Agent`, a subclass that adds the
constructors which need features.

A workflow is an async function of a `Flow`. Users write one with `@workflow`, and a `Capability` is
made of them. It runs in the session's actor, and may be run again from its start after any step.
The steps that it has taken then return what they recorded. So between its steps it must do nothing
that has an effect, or that could come out differently.
"""

import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from typing import Any, Concatenate, NamedTuple, ParamSpec, Protocol, Self, TypeVar, cast, overload

from pydantic import BaseModel, PydanticUserError, ValidationError

from swarmlog.definitions.checks import (
    check_count,
    check_distinct,
    check_line,
    check_name,
    check_seconds,
    check_type,
    listed,
    problems,
    signature_of,
    tool_name,
)
from swarmlog.definitions.context import TurnContext
from swarmlog.definitions.hooks import Hooks
from swarmlog.definitions.model import IN_PROCESS, Completion, Disclosure, Model, is_model, name_of
from swarmlog.definitions.options import carry_options, check_options
from swarmlog.definitions.providers import has_key_or_address, split_model
from swarmlog.definitions.schemas import instance_of, record, schema_of
from swarmlog.definitions.settings import Settings
from swarmlog.definitions.signature import Companion, InvalidArguments
from swarmlog.definitions.tool import WITHDRAW, AnyTool, Tool, Withdrawal, hidden_copy
from swarmlog.events.codec import Blob
from swarmlog.events.errors import ConfigurationError, SwarmlogError
from swarmlog.events.log import Append, Log
from swarmlog.events.plain import to_text
from swarmlog.events.types import Event, ModelConsulted, ToolCall, ToolResult
from swarmlog.events.values import Outcome, WaitKind
from swarmlog.projections.request import ModelRequest
from swarmlog.projections.state import SessionState

P = ParamSpec("P")
T = TypeVar("T")
Output = TypeVar("Output", bound=BaseModel)

Reveal = Callable[[str], Awaitable[tuple[str, Callable[[str], str]]]]


class AgentDefinition:
    """A model with instructions and tools, or a person who answers in a model's place.

    Args:
        name: The agent's name: one line of text, unique in its swarm.
        model: The model, as `provider/model` or as a `Model` of your own. It can also be a function
            like that of `instructions`, which returns either before each model call. By default it
            is the chat model of the setting `active_provider`.
        instructions: The system prompt, or a function that returns it before each model call. The
            function may be async, and may take a `TurnContext`.
        description: What the agent is for. Other agents read this when they can hand off to it, or
            call it as a tool.
        tools: What the model can call: functions, with or without `@tool`, workflows, other agents'
            `as_tool()`, MCP servers and skills.
        handoffs: The agents to which this one can hand the conversation, or their names.
        output: A pydantic model that each of the agent's answers must fit. An `output` that is
            passed to `send` overrides it.
        options: The provider's options, such as `temperature`, `base_url` and `api_key`, or a
            function that returns them before each model call. A key that the function returns is
            never stored, and swarmlog never falls back on the environment's key in its place. See
            `docs/reference/providers.md#options`.
        settings: Settings for this agent, which override the swarm's.
        hooks: Hooks for this agent, which override the swarm's.
        fallback: The models to try, in order, when `model` gives no reply.
        lifespan: Opens what the tools share, such as a connection pool. It is a generator function,
            or a function that returns a context manager, sync or async. It is entered once in each
            of the agent's worker processes, and tools get its value as `ctx.resources`.
        replicas: How many worker processes run the agent on Ray.
        max_concurrency: The most model calls that each replica makes at once.
        operator: Whether a person writes this agent's answers. Each of its turns then waits for
            `Session.answer`. See `docs/guides/combining-agents.md#operators`.
        timeout: The seconds that the person has to answer, if `operator` is true.
        emergent: An `EmergentConfig`, or a dictionary of its fields, which lets the agent write
            tools for itself. See `docs/guides/forging-tools.md`.
        former_names: The names that the agent had in earlier versions of your code, oldest first.
            Sessions that were with one of those names continue with this agent.
    """

    def __init__(
        self,
        name: str,
        model: str | Model | Callable[..., Any] | None = None,
        *,
        instructions: str | Callable[..., Any] = "",
        description: str = "",
        tools: Iterable["Callable[..., Any] | AnyTool | Capability"] = (),
        handoffs: Iterable["str | AgentDefinition"] = (),
        output: type[BaseModel] | None = None,
        options: Mapping[str, Any] | Callable[..., Any] | None = None,
        settings: Settings | Mapping[str, Any] | None = None,
        hooks: Hooks | Mapping[str, Any] | None = None,
        fallback: str | Iterable[str] = (),
        lifespan: Callable[[], Any] | None = None,
        replicas: int = 1,
        max_concurrency: int | None = None,
        operator: bool = False,
        timeout: float | None = None,
        emergent: Any = None,
        former_names: Iterable[str] = (),
    ) -> None:
        self.name = check_line(name, "an agent")
        self.former_names = tuple(listed(former_names, str, f"former_names of '{name}'", "names"))
        self.model: str | Model | None = None
        self.model_function: Callable[..., Any] | None = None
        if callable(model) and not hasattr(model, "complete"):
            self.model_function = model
        else:
            self.model = cast(str | Model | None, model)
        self.own_model = self.model
        """The model that it was made with, even if another stands in for that."""
        self.instructions, self.description = instructions, description
        self.tools, self.capabilities = _split_tools(name, tools, self._forging(emergent))
        targets = listed(
            handoffs, str | AgentDefinition, f"The hand-offs of '{name}'", "agents' names"
        )
        self.handoffs = tuple(dict.fromkeys(getattr(each, "name", each) for each in targets))
        self.options_function = options if callable(options) else None
        options = None if callable(options) else options
        kinds = "a dictionary or a function"
        check_type(options, Mapping | None, f"The options of '{name}'", kinds)
        self.options = check_options(self.model_name or IN_PROCESS, options or {})
        self.settings, self.hooks = Settings.of(settings), Hooks.of(hooks)
        others = listed(fallback, str, f"The fallback of '{name}'", "models' names")
        self.fallback = tuple("/".join(split_model(each)) for each in others)
        self.lifespan, self.replicas, self.max_concurrency = lifespan, replicas, max_concurrency
        self.operator, self.timeout = operator, timeout
        self.output, self.output_schema = output, _output_schema(name, output)
        self.provider = self.settings.active_provider
        """For an agent with no model, the provider that its options were written for."""
        self.takes_defaults = model is None
        """Whether the agent gets its provider's default output cap and temperature."""
        self.defaults = Settings()
        """The settings of a preset, which the swarm's settings override."""
        self.is_replaced = False
        """Whether its model stands in for every other, as in a test."""
        self.is_resolved = False
        """Whether this is a copy for one model call, which holds what functions have given."""
        self.has_own_key = False
        """Whether a function has given its key or its address, which nothing may then replace."""
        self._check()

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, model={self.model_name!r})"

    @property
    def model_name(self) -> str | None:
        if isinstance(self.model, str):
            return "/".join(split_model(self.model))
        if self.model is not None and not is_model(self.model):
            raise ConfigurationError(
                f"The model of '{self.name}' must be 'provider/model', a Model or a function."
            )
        return None if self.model is None else name_of(self.model)

    @property
    def chooses_model(self) -> bool:
        """Whether a function gives its model or its options."""
        return bool(self.model_function or self.options_function)

    @property
    def is_dynamic(self) -> bool:
        """Whether users' code must be asked before each of its model calls."""
        return callable(self.instructions) or self.chooses_model

    def as_tool(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        timeout: float | None = None,
        approval: bool | Callable[..., Any] = False,
        background: bool = False,
        input: type[BaseModel] | None = None,
    ) -> "Delegate":
        """Return a tool that runs this agent in a child session, and returns its answer.

        See `docs/guides/combining-agents.md#agents-as-tools`.

        Args:
            timeout: The seconds for which the child may work, counted afresh after each wait. By
                default, the setting `tool_timeout`.
            approval: Whether a call waits for a person: True, or a function of the arguments, as
                for `tool`.
            background: Whether the calling turn goes on while the child works. The calling agent
                then gets the answer in a notice.
            input: A pydantic model whose fields are the tool's arguments. The child gets them as
                JSON. By default the tool takes one string.
        """
        about = description or self.description or f"Ask the agent '{self.name}'."
        tool = Delegate(self, check_name(name or tool_name(self.name), "tool"), about, input)
        of = f"of tool '{tool.name}'"
        check_type(approval, bool | Callable, f"approval {of}", "True, False or a function")
        check_type(background, bool, f"background {of}", "True or False")
        if timeout is not None:
            check_seconds(timeout, f"The timeout {of}")
        tool.timeout, tool.background = timeout, background
        title, fields = f"The approval function {of}", input.model_fields if input else ["input"]
        tool.approval = Companion(approval, fields, (), title) if callable(approval) else approval
        if name is None:
            tool.former_names = tuple({*map(tool_name, self.former_names)} - {tool.name})
        return tool

    def tool(self, name: str) -> AnyTool | None:
        """The tool that has this name, or has had it."""
        if tool := self.tools.get(name):
            return tool
        return next((each for each in self.tools.values() if name in each.former_names), None)

    def with_model(self, model: str | Model) -> Self:
        other = copy.copy(self)
        other.model, other.fallback, other.is_replaced = model, (), True
        if str(other.model_name).startswith("mock/"):  # A test must need nobody's keys.
            other.model_function = other.options_function = None
        source = self.model_name or f"{self.provider}/-"
        if not other.chooses_model:  # Otherwise only the functions know whose options they are.
            other.options = carry_options(self.options, source, other.model_name or source)
        return other

    def with_choice(self, model: str | Model | None, options: Mapping[str, Any]) -> Self:
        """A copy with this model and these options in place of the functions that gave them."""
        other = copy.copy(self)
        other.model, other.model_function, other.options_function = model, None, None
        other.options = check_options(other.model_name or IN_PROCESS, options)
        other.has_own_key = bool(self.options_function) and has_key_or_address(other.options)
        other.is_resolved = True
        return other.with_model(self.model) if self.is_replaced and self.model else other

    def _forging(self, emergent: Any) -> list["Capability"]:
        """Return the forging capabilities. Only the public `Agent` may import that feature."""
        return []

    def _check(self) -> None:
        of = f"of '{self.name}'"
        check_type(
            self.instructions, str | Callable, f"The instructions {of}", "text or a function"
        )
        functions = {
            "instructions": self.instructions,
            "model function": self.model_function,
            "options function": self.options_function,
        }
        for title, given in functions.items():
            parameters = signature_of(given).parameters.values() if callable(given) else ()
            if sum(each.default is each.empty for each in parameters) > 1:
                raise ConfigurationError(f"The {title} {of} can take only a TurnContext.")
        check_type(self.description, str, f"The description {of}", "text")
        check_type(self.lifespan, Callable | None, f"The lifespan {of}", "a function")
        check_count(self.replicas, f"replicas {of}")
        if self.max_concurrency is not None:
            check_count(self.max_concurrency, f"max_concurrency {of}")
        check_type(self.operator, bool, f"operator {of}", "True or False")
        if self.operator and (self.model or self.chooses_model or self.tools or self.capabilities):
            raise ConfigurationError(f"Operator '{self.name}' is a person, with no model or tools.")
        if self.operator and self.output:
            raise ConfigurationError(f"Operator '{self.name}' is a person, and takes no output.")
        if self.timeout is not None:
            check_seconds(self.timeout, f"The timeout {of}")
            if not self.operator:
                raise ConfigurationError(
                    f"The timeout {of} is for an operator. Use the setting model_timeout."
                )


def _output_schema(agent: str, output: object) -> dict[str, Any] | None:
    if output is None:
        return None
    if not (isinstance(output, type) and issubclass(output, BaseModel)):
        raise ConfigurationError(f"The output of '{agent}' must be a pydantic model's class.")
    try:
        return schema_of(output)
    except PydanticUserError as error:
        raise ConfigurationError(
            f"The output of '{agent}' has no JSON Schema: {error.message}"
        ) from None


class Delegate(AnyTool):
    idempotent = True  # The child's turn is found again by its key.

    def __init__(
        self,
        agent: AgentDefinition,
        name: str,
        description: str,
        input: type[BaseModel] | None = None,
    ) -> None:
        if input is not None and not (isinstance(input, type) and issubclass(input, BaseModel)):
            raise ConfigurationError(f"input of tool '{name}' must be a pydantic model.")
        self.agent, self.name, self.description, self.input = agent, name, description, input
        about = "The whole request. The agent sees nothing else of the conversation."
        self.schema = record(input={"type": "string", "minLength": 1, "description": about})
        if input:
            self.schema = schema_of(input)

    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return dict(self._instance(arguments)) if self.input else super().parse(arguments)

    def message(self, arguments: Mapping[str, Any]) -> tuple[str, Any]:
        """The child's message, and the schema that its answer must fit, if there is one."""
        if self.input:
            return self._instance(arguments).model_dump_json(), None
        return arguments["input"], arguments.get("output") if self.hidden else None

    def _instance(self, arguments: Mapping[str, Any]) -> BaseModel:
        assert self.input
        try:
            return instance_of(self.input, to_text(arguments))
        except ValidationError as error:
            raise InvalidArguments(problems(error, "argument", self.input.model_fields)) from None


def runner_of(agent: AgentDefinition) -> Delegate:
    """The tool behind `flow.run`. No user's tool has a colon in its name."""
    tool = Delegate(agent, f"agent:{agent.name}", "")
    tool.schema = {"type": "object"}
    tool.former_names = tuple(f"agent:{each}" for each in agent.former_names)
    return tool


def _split_tools(
    agent: str, given: Any, more: list["Capability"]
) -> tuple[dict[str, AnyTool], tuple["Capability", ...]]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise ConfigurationError(f"The tools of '{agent}' must be a list.")
    tools: list[AnyTool] = []
    capabilities: list[Capability] = []
    for each in [*given, *more]:
        if isinstance(each, Capability):
            capabilities.append(each)
            tools += each.tools
        elif isinstance(each, AgentDefinition):
            raise ConfigurationError(f"Agent '{each.name}' is no tool. Give its .as_tool().")
        else:
            tools.append(each if isinstance(each, AnyTool) else Tool(each))
    if any(each.background for each in tools) and not any(type(e) is Withdrawal for e in tools):
        tools.append(WITHDRAW)
    tools += _only_for_workflows(tools)
    known_as = [name for each in tools for name in each.names]
    for names in (known_as, [each.name for each in capabilities]):
        check_distinct(names, "tool", f"Agent '{agent}'")
    return {each.name: each for each in tools}, tuple(capabilities)


def _only_for_workflows(offered: Sequence[AnyTool]) -> list[AnyTool]:
    """The tools that these call, however indirectly, and that the model is not offered."""
    tools = [*offered]
    known = set(map(_identity, tools))
    for tool in tools:
        for inner in tool.inner_tools():
            if _identity(inner) not in known:
                known.add(_identity(inner))
                tools.append(inner)
    return [hidden_copy(each) for each in tools[len(offered) :]]


def _identity(tool: AnyTool) -> tuple[str, int]:
    return tool.name, id(tool.agent if isinstance(tool, Delegate) else tool)


class StepFailed(SwarmlogError):
    """A workflow's step produced no result.

    Its `outcome` is `error`, `denied`, `cancelled` or `unknown`, and its `content` is the text of
    the tool's result.
    """

    def __init__(self, message: str, outcome: Outcome = "error", content: str = "") -> None:
        super().__init__(message)
        self.outcome, self.content = outcome, content or message


class Flow(Protocol):
    """The first argument of a workflow, through which the workflow takes its steps.

    Each step's result is recorded. See `docs/guides/running-workflows.md#steps`.
    """

    agent: AgentDefinition
    settings: Settings
    state: SessionState
    """The session's current state, which may be later than the last recorded step."""
    log: Log
    caller: ToolCall | None
    """The tool call that this workflow performs, if the workflow is a tool."""

    @property
    def context(self) -> TurnContext: ...

    async def call(
        self,
        tool: AnyTool | Callable[..., Any] | str,
        arguments: Mapping[str, Any] | None = None,
        undo: AnyTool | Callable[..., Any] | str | None = None,
    ) -> Any:
        """Call a tool and return its result, or raise `StepFailed` if there is none.

        Args:
            undo: A tool that reverses this call. It is called with the same arguments if the
                workflow later fails or is cancelled.
        """

    @overload
    async def run(self, agent: AgentDefinition, text: str, output: type[Output]) -> Output: ...
    @overload
    async def run(self, agent: AgentDefinition, text: str, output: None = None) -> Any: ...
    async def run(
        self, agent: AgentDefinition, text: str, output: type[BaseModel] | None = None
    ) -> Any:
        """Run an agent in a child session, and return its answer.

        If you pass `output`, or the agent has one, the answer is an instance of that class.
        """

    async def wait(self, name: str, timeout: float | timedelta | None = None) -> Any:
        """Wait for the session's next signal of that name, and return its value.

        It raises `TimeoutError` after `timeout`, which defaults to the setting `wait_timeout`.
        """

    async def sleep(self, duration: float | timedelta) -> None:
        """Wait for a number of seconds or a `timedelta`. The wait survives a restart."""

    async def now(self) -> datetime:
        """Return the time in UTC. When the body runs again, it gets the recorded time."""

    async def gather(self, *steps: Awaitable[Any]) -> list[Any]:
        """Take several steps concurrently, and return their results in order.

        It always waits until all of them have ended. If any has failed, it then raises the first
        error.
        """

    async def ask(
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

    def require(self, feature: str, **fields: object) -> None:
        """End only if the feature's state still has these fields at the commit. Else run again."""

    async def catch_up(self) -> None:
        """Wait for earlier turns' post-turn work, and renew `state`. `after` must not call it."""

    async def tools(self) -> Mapping[str, AnyTool]:
        """Return the tools that the agent's model can call now, without the hand-offs."""

    async def tool_names(self) -> set[str]:
        """Return every tool name in use, including hidden tools and hand-offs."""

    async def replicas(self) -> list[str]:
        """Return the `Log.is_alive` names of the agent's actors. Call it inside `remember`."""

    def stream(self, name: str, make: Callable[[], T]) -> T:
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
        super().__init__(name, description, schema)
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
    varies: bool = False
    """Whether `prompt` differs between turns or clients. What precedes it is cached apart."""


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

    def disclose(self, service: Any, request: ModelRequest) -> Disclosure | None:
        """In the agent's actor, add to a request what the model may read and the log may not."""
        return None

    async def receive(self, flow: Flow, completion: Completion) -> Completion:
        """Change a reply before any of it is stored. It may take no step."""
        return completion

    async def after(self, flow: Flow) -> None:
        """Run once a turn is done, off the reply's path. A crash ends it, and it is not resumed.

        It may `consult` and `emit`.
        """
