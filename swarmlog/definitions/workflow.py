"""`@workflow`: a process in code, as a tool. `Flow`, beside the agent, describes its steps."""

import inspect
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Concatenate, Generic, cast, overload

from swarmlog.definitions.agent import AgentDefinition, Delegate, Flow, WorkflowTool, runner_of
from swarmlog.definitions.checks import listed, signature_of
from swarmlog.definitions.signature import underlying
from swarmlog.definitions.tool import AnyTool, P, R, Tool
from swarmlog.events.codec import Blob
from swarmlog.events.errors import ConfigurationError, suggestion

Body = Callable[Concatenate[Flow, P], Awaitable[R]]

_MOST_ITEMS = 1000
"""A larger collection holds data, and is not searched for tools."""


class Workflow(WorkflowTool, Generic[P, R]):
    """Made by `@workflow`. Calling it calls the function, so one workflow can go on in another."""

    idempotent = False  # A second call would take every step again.

    def __init__(
        self,
        function: Body[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        approval: bool | Callable[..., Any] = False,
        background: bool = False,
        former_names: Iterable[str] = (),
        uses: Iterable[AnyTool | AgentDefinition] = (),
    ) -> None:
        _check_body(function)
        self.function: Callable[..., Awaitable[R]] = function
        rules: dict[str, Any] = {"approval": approval, "background": background}
        described = Tool(
            partial(cast(Callable[..., Any], function), None),
            name=name,
            description=description,
            former_names=former_names,
            **rules,
        )
        super().__init__(described.name, described.description, described.schema, self._run)
        if described.takes_context:
            raise ConfigurationError(
                f"Workflow '{self.name}' cannot take a context, since what it read there would "
                "not be recorded. Read deps and state in a tool, and call that with flow.call."
            )
        self.signature, self.former_names = described.signature, described.former_names
        self.approval, self.background = described.approval, background
        self._uses = listed(
            uses, AnyTool | AgentDefinition, f"uses of workflow '{self.name}'", "tools and agents"
        )
        self.__doc__ = described.__doc__

    def __call__(self, flow: Flow, /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[R]:
        return self.function(flow, *args, **kwargs)

    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return self.signature.parse(arguments)

    def inner_tools(self) -> list[AnyTool]:
        """They must be known before the body runs, since other processes run and approve them."""
        found = [*self._uses, *self._reached()]
        return [
            runner_of(each) if isinstance(each, AgentDefinition) else each
            for each in found
            if isinstance(each, AnyTool | AgentDefinition)
        ]

    def functions(self) -> Iterator[FunctionType]:
        """The body, and the helpers that it names."""
        return (each for each in self._reached() if isinstance(each, FunctionType))

    def code_fingerprint(self) -> str:
        """It changes with the body and its helpers, and not with their place in a file."""
        parts = [
            [each.co_code, each.co_names, [c for c in each.co_consts if type(c) in (str, float)]]
            for function in self.functions()
            for each in _with_inner_code(function.__code__)
        ]
        # Helpers that are kept in a set are reached in another order by each process.
        return Blob.of(sorted(Blob.of(each).digest for each in parts)).digest

    def _run(self, flow: Flow, arguments: dict[str, Any]) -> Awaitable[Any]:
        return self.function(flow, **arguments)

    def _reached(self) -> Iterator[object]:
        home = (getattr(underlying(self.function), "__module__", None) or "").partition(".")[0]
        return _reachable(self.function, frozenset(), set(), home)


def tool_for_step(
    agent: AgentDefinition, given: AnyTool | Callable[..., Any] | str
) -> AnyTool | None:
    if isinstance(given, str):
        return agent.tool(given)
    if isinstance(given, AnyTool):
        found = agent.tools.get(given.name)
        return found if found and _is_same_tool(given, found, agent) else None
    return next((e for e in agent.tools.values() if vars(e).get("function") == given), None)


def is_flow(parameter: inspect.Parameter) -> bool:
    return parameter.name == "flow" or "Flow" in str(parameter.annotation)


def _is_same_tool(given: AnyTool, known: AnyTool, agent: AgentDefinition) -> bool:
    """Whether a call of the agent's tool does what `given` would. One name does not settle that.

    In another process the agent may hold a copy of a tool that its workflows' code imports.
    """
    if given.fingerprint != known.fingerprint:
        return False
    named = (inner for each in agent.tools.values() for inner in each.inner_tools())
    return _behind(given) in map(_behind, chain([known], named))


def _behind(tool: AnyTool) -> object:
    if isinstance(tool, Delegate):
        return tool.agent
    return vars(tool).get("function") or vars(tool).get("_original", tool)


def _check_body(function: Any) -> None:
    title = f"Workflow '{getattr(underlying(function), '__name__', function)}'"
    if not inspect.iscoroutinefunction(function):
        raise ConfigurationError(f"{title} must be an `async def`, since it awaits its steps.")
    first = next(iter(signature_of(function).parameters.values()), None)
    if first and first.name == "self":
        raise ConfigurationError(f"{title} is a method. Use workflow(instance.method).")
    if not (first and is_flow(first)):
        raise ConfigurationError(f"{title} must take `flow: Flow` as its first parameter.")


def _reachable(value: object, names: frozenset[str], seen: set[Any], home: str) -> Iterator[object]:
    """The value, and what an async function's code names: directly, or in a module or collection.

    `names` are the attributes that the code in hand mentions, and `home` is the workflow's package.
    """
    has_attributes = hasattr(value, "__dict__") and not inspect.isroutine(value)
    if (key := (id(value), has_attributes and names)) in seen:
        return
    seen.add(key)
    yield value
    inside: Iterable[object] = ()
    if isinstance(value, AnyTool | AgentDefinition):
        return
    if isinstance(value, partial):
        inside = value.func, *value.args, *value.keywords.values()
    elif inspect.ismethod(value) and inspect.isfunction(value.__func__):
        names, inside = _names(value.__func__.__code__), (value.__func__, value.__self__)
    elif inspect.isfunction(value):
        if not _is_library(value.__module__, home):
            names, inside = _names(value.__code__), _named_by(value)
    elif isinstance(value, dict | list | tuple | set | frozenset):
        if len(value) <= _MOST_ITEMS:
            inside = [*(value.values() if isinstance(value, dict) else value)]
    elif has_attributes and not (
        isinstance(value, ModuleType) and _is_library(value.__name__, home)
    ):
        inside = [_attribute(value, name) for name in sorted(names)]
    for each in inside:
        yield from _reachable(each, names, seen, home)


def _attribute(value: object, name: str) -> object:
    """A method is bound, so that what it reads from `self` is found too. None of it is run."""
    found = inspect.getattr_static(value, name, None)
    found = found.fget if isinstance(found, property) else found
    is_method = inspect.isfunction(found) and not isinstance(value, ModuleType)
    return MethodType(found, value) if is_method and callable(found) else found


def _is_library(module: str | None, home: str) -> bool:
    """Libraries hold no tools of the app, and searching them would take seconds."""
    package = (module or "").partition(".")[0]
    is_installed = "-packages" in (getattr(sys.modules.get(package), "__file__", None) or "")
    is_foreign = is_installed or package == "swarmlog" or package in sys.stdlib_module_names
    return is_foreign and package != home


def _named_by(function: Any) -> Iterator[object]:
    for name in sorted(_names(function.__code__)):
        yield function.__globals__.get(name)
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents


def _names(code: CodeType) -> frozenset[str]:
    return frozenset(name for each in _with_inner_code(code) for name in each.co_names)


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _with_inner_code(each)


@overload
def workflow(function: Body[P, R], /, **rules: Any) -> Workflow[P, R]: ...
@overload
def workflow(
    *,
    name: str | None = None,
    description: str | None = None,
    approval: bool | Callable[..., Any] = False,
    background: bool = False,
    former_names: Iterable[str] = (),
    uses: Iterable[AnyTool | AgentDefinition] = (),
) -> Callable[[Body[P, R]], Workflow[P, R]]: ...
def workflow(function: Any = None, /, **rules: Any) -> Any:
    """Make an async function a tool whose steps are recorded, and are never repeated.

    The function's first parameter is a `Flow`. See `docs/guides/running-workflows.md`.

    Args:
        approval: Whether the workflow waits for a person before it starts: True, or a function of
            the arguments, as for `tool`.
        background: Whether the turn goes on while the workflow runs. The agent then learns the
            outcome from a notice.
        former_names: The names that the workflow had in earlier versions of your code.
        uses: Tools and agents that the workflow chooses while it runs. You need not list those that
            its code refers to directly.
    """
    known = Workflow.__init__.__kwdefaults__ or {}
    if unknown := sorted(rules.keys() - known):
        hint = suggestion(unknown[0], known)
        raise ConfigurationError(f"workflow() has no '{unknown[0]}'. {hint}")
    return partial(workflow, **rules) if function is None else Workflow(function, **rules)
