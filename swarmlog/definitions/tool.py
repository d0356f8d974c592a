"""Tools: `AnyTool`, the kinds that are given a JSON Schema, and `@tool` for functions."""

import importlib
import inspect
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Literal, Self, SupportsIndex, overload

from typing_extensions import ParamSpec, TypeVar

from swarmlog.definitions.checks import check_name, check_seconds, check_type, listed, signature_of
from swarmlog.definitions.context import ToolContext
from swarmlog.definitions.given_schema import GivenSignature, for_providers
from swarmlog.definitions.schemas import misfit, record
from swarmlog.definitions.signature import Companion, InvalidArguments, Signature, underlying
from swarmlog.events.codec import Blob
from swarmlog.events.errors import ConfigurationError, SwarmlogError, suggestion
from swarmlog.sandbox.limits import Limits

NO_ARGUMENTS: dict[str, Any] = {"type": "object", "properties": {}}

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any)
Owner = TypeVar("Owner")
Rest = ParamSpec("Rest")


class OutcomeUnknown(SwarmlogError):
    """Raise this in a tool that cannot tell whether its call took effect.

    See `docs/guides/writing-tools.md#outcomes`.
    """


class AnyTool:
    idempotent = False
    read_only = False
    takes_context = False
    """Whether users' code gets the call's `ToolContext`, and with it `deps` and `call_id`."""
    approval: bool | Companion = False
    timeout: float | None = None
    reconcile: Companion | None = None
    rollup: Callable[..., Any] | None = None
    external: bool | Literal["client"] = False
    background = False
    hidden = False
    """Only workflows can call a hidden tool. The model does not see it."""
    former_names: tuple[str, ...] = ()

    def __init__(self, name: str, description: str, schema: dict[str, Any]) -> None:
        self.name, self.description, self.schema = name, description, schema

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def is_repeatable(self) -> bool:
        """Whether a second call, under a new id, does no harm.

        A tool that can see its `call_id` may be idempotent only by passing that id on.
        """
        return self.read_only or (self.idempotent and not self.takes_context)

    @cached_property
    def fingerprint(self) -> str:
        return Blob.of([self.name, self.schema]).digest

    @property
    def names(self) -> tuple[str, ...]:
        """Every name under which a log may know the tool."""
        return self.name, *self.former_names

    def has_fingerprint(self, recorded: str) -> bool:
        """Whether the tool had today's schema then, under whichever name."""
        formerly = (Blob.of([name, self.schema]).digest for name in self.former_names)
        return recorded == self.fingerprint or recorded in formerly

    def inner_tools(self) -> list["AnyTool"]:
        """The tools that this one calls, and that its agent must therefore have."""
        return []

    def spec(self) -> dict[str, Any]:
        """Return the description of the tool that goes into a model request."""
        return {"name": self.name, "description": self.description, "parameters": self.schema}

    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Raises `InvalidArguments`."""
        if fault := misfit(arguments, self.schema):
            raise InvalidArguments(fault)
        return dict(arguments)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if original := vars(self).get("_original"):
            return hidden_copy, (original,)
        # A decorated function's place in its module is taken by the tool. Copied by value, that
        # function would have globals of its own, so it travels by name, as an undecorated one does.
        function = getattr(self, "function", None)
        module, name = getattr(function, "__module__", ""), getattr(function, "__name__", "")
        if module != "__main__" and getattr(sys.modules.get(module), name, None) is self:
            return _imported, (module, name)
        return super().__reduce_ex__(protocol)


def hidden_copy(tool: AnyTool) -> AnyTool:
    copy = object.__new__(type(tool))
    vars(copy).update(vars(tool), hidden=True, _original=tool)
    return copy


def checked_names(given: Any, tool: str) -> tuple[str, ...]:
    return tuple(listed(given, str, f"former_names of tool '{tool}'", "names"))


class ServiceTool(AnyTool):
    """Runs in the agent's actor as `method(service, payload, arguments, context)`.

    Args:
        capability: The name of the capability that provides the service.
        payload: Plain data that tells the method which tool is meant.
    """

    def __init__(
        self,
        name: str,
        description: str,
        schema: dict[str, Any],
        capability: str,
        method: Callable[[Any, Any, dict[str, Any], ToolContext], Awaitable[Any]],
        payload: Any = None,
    ) -> None:
        super().__init__(name, description, schema)
        self.via = capability, method, payload


class Handoff(AnyTool):
    """A tool that hands the conversation to `target`, or back if that is None."""

    def __init__(self, name: str, description: str, target: str | None) -> None:
        super().__init__(name, description, NO_ARGUMENTS)
        self.target = target

    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {}  # Models like to give a reason, which does no harm.


class Withdrawal(AnyTool):
    """The tool that withdraws a background call. The core carries it out."""

    read_only = idempotent = True


WITHDRAW = Withdrawal(
    "withdraw_call",
    "Withdraw a pending call that has not started, when the user no longer wants it.",
    record(call_id={"type": "string", "description": "The id of the pending call."}),
)


class Tool(AnyTool, Generic[P, R]):
    """What `@tool` returns. You can still call it like the function that it wraps."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        idempotent: bool = False,
        read_only: bool = False,
        approval: bool | Callable[..., Any] = False,
        timeout: float | None = None,
        reconcile: Callable[..., Any] | None = None,
        external: bool | Literal["client"] = False,
        rollup: Callable[..., Any] | None = None,
        sandbox: Limits | None = None,
        background: bool = False,
        former_names: Iterable[str] = (),
    ) -> None:
        _check_function(function)
        self.function = function
        written = underlying(function)
        if name is None and not hasattr(written, "__name__"):
            raise ConfigurationError(f"{function!r} has no name. Use tool(…, name=…).")
        self.name = check_name(written.__name__ if name is None else name, "tool")
        of = f"of tool '{self.name}'"
        self.former_names = checked_names(former_names, self.name)
        check_type(description, str | None, f"The description {of}", "text")
        check_type(idempotent, bool, f"idempotent {of}", "True or False")
        check_type(read_only, bool, f"read_only {of}", "True or False")
        if external != "client":
            check_type(external, bool, f"external {of}", "True, False or 'client'")
        check_type(approval, bool | Callable, f"approval {of}", "True, False or a function")
        check_type(reconcile, Callable | None, f"reconcile {of}", "a function")
        check_type(rollup, Callable | None, f"rollup {of}", "a function")
        check_type(sandbox, Limits | None, f"sandbox {of}", "Limits(…)")
        check_type(background, bool, f"background {of}", "True or False")
        if background and rollup:
            raise ConfigurationError(
                f"Tool '{self.name}' runs in the background, so no rollup can answer its turn."
            )
        if timeout is not None:
            check_seconds(timeout, f"The timeout {of}")
        if external and (approval or reconcile or rollup or idempotent or read_only or sandbox):
            raise ConfigurationError(
                f"Tool '{self.name}' is external and never runs here, so it cannot have "
                "approval, reconcile, rollup, idempotent, read_only or sandbox."
            )
        self.signature = (
            Signature(self.name, function)
            if parameters is None
            else GivenSignature(self.name, function, parameters)
        )
        self.description = self.signature.description if description is None else description
        self.idempotent, self.read_only = idempotent or read_only, read_only
        self.takes_context = bool(self.signature.contexts)
        self.approval = self._companion(approval, "approval") if callable(approval) else approval
        self.timeout = timeout
        self.reconcile = self._companion(reconcile, "reconcile") if reconcile else None
        self.external, self.sandbox, self.background = external, sandbox, background
        self.schema, self.rollup = self.signature.schema, rollup
        self.__doc__ = written.__doc__

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    if TYPE_CHECKING:  # A checker takes a `_Method` for a tool, and must bind its `self` too.

        @overload
        def __get__(self, instance: None, owner: type, /) -> Self: ...
        @overload
        def __get__(
            self: "Tool[Concatenate[Owner, Rest], R]", instance: Owner, owner: type, /
        ) -> "Tool[Rest, R]": ...
        @overload
        def __get__(self, instance: object, owner: type, /) -> Self: ...
        def __get__(self, instance: Any, owner: type, /) -> Any: ...

    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return self.signature.parse(arguments)

    def spec(self) -> dict[str, Any]:
        if isinstance(self.signature, Signature):
            return super().spec()
        description, schema = for_providers(self.description, self.schema)
        return super().spec() | {"description": description, "parameters": schema}

    def bound(self, arguments: Mapping[str, Any], context: ToolContext) -> Callable[[], Any]:
        contexts: dict[str, Any] = dict.fromkeys(self.signature.contexts, context)
        return partial(self.function, **arguments, **contexts)

    def _companion(self, function: Callable[..., Any], role: str) -> Companion:
        title = f"The {role} function of tool '{self.name}'"
        signature = self.signature
        return Companion(function, signature.names, signature.contexts, title, signature.defaults)


class _Method:
    """`@tool` on a method. It becomes a tool when it is taken from an instance."""

    def __init__(self, function: Callable[..., Any], rules: Mapping[str, Any]) -> None:
        self.function, self._rules = function, rules

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return self.function
        return Tool(self.function.__get__(instance, owner), **self._rules)


def _needs_instance(function: object) -> bool:
    if not inspect.isfunction(function):
        return False
    scope = function.__qualname__.rpartition(".")[0]
    in_class = scope != "" and not scope.endswith("<locals>")
    return in_class and next(iter(signature_of(function).parameters), "") == "self"


def _check_function(function: Any) -> None:
    if not callable(function):
        raise ConfigurationError(f"{function!r} cannot be a tool: it is not a function.")
    written = underlying(function)
    if isinstance(written, Tool):  # Wrapped, it would lose its approval without a word.
        raise ConfigurationError(
            f"'{written.name}' is a tool already. Make the new one from its .function, "
            "and give its rules again."
        )
    if _needs_instance(function):
        raise ConfigurationError(
            f"'{function.__qualname__}' is a method. Take it from an instance."
        )
    if inspect.isgeneratorfunction(written) or inspect.isasyncgenfunction(written):
        raise ConfigurationError(f"'{written.__name__}' yields, and a tool must return its result.")


def _imported(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    idempotent: bool = False,
    read_only: bool = False,
    approval: bool | Callable[..., Any] = False,
    timeout: float | None = None,
    reconcile: Callable[..., Any] | None = None,
    external: bool | Literal["client"] = False,
    rollup: Callable[..., Any] | None = None,
    sandbox: Limits | None = None,
    background: bool = False,
    former_names: Iterable[str] = (),
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
@overload
def tool(function: Callable[P, R], /, **rules: Any) -> Tool[P, R]: ...
def tool(function: Any = None, /, **rules: Any) -> Any:
    """Make a sync or async function a tool. See `docs/guides/writing-tools.md`.

    The tool's schema comes from the function's type hints and docstring.

    Args:
        name: The name that the model sees. By default, the function's name.
        description: The description that the model sees. By default, the function's docstring.
        parameters: A JSON Schema of the arguments, to use instead of the type hints. The function
            gets the arguments as plain data, by name or as `**arguments`, once they fit the schema.
        idempotent: Whether it is safe to run a call again, with the same `call_id`, after a crash.
        read_only: Whether the tool changes nothing. Its outcome is then never `unknown`. This
            implies `idempotent`.
        approval: True makes every call wait for a person. A function decides for each call: any
            true value makes the call wait, and a string or an `Approval` also gives the reason. The
            call also waits if the function raises, or takes longer than `tool_timeout`.
        timeout: The seconds that a call may take. The default is the setting `tool_timeout`, or
            `wait_timeout` for an external tool.
        reconcile: A function that finds out what became of a call whose outcome is unknown. It
            returns the call's result, or None if the call never took effect.
        external: Whether the result comes from outside swarmlog. The function is then never run:
            the turn waits until `Session.answer` gives the result. Over HTTP, only an operator may
            answer, unless you pass "client".
        rollup: A function that turns the tool's result into the turn's answer, which saves a model
            call. If it returns None, or text that `validate_output` rejects, the model answers as
            usual.
        sandbox: Runs each call in the sandbox, under these limits. The tool then has no `deps`,
            `resources`, state or files.
        background: Whether the turn goes on while a call waits or runs. The agent then learns the
            outcome from a notice.
        former_names: The names that the tool had in earlier versions of your code. Stored calls
            under those names count as calls of this tool.
    """
    known = Tool.__init__.__kwdefaults__ or {}
    if unknown := sorted(rules.keys() - known):
        raise ConfigurationError(f"tool() has no '{unknown[0]}'. {suggestion(unknown[0], known)}")
    if function is None:
        return partial(tool, **rules)
    return _Method(function, rules) if _needs_instance(function) else Tool(function, **rules)
