"""Hooks: users' functions that change or observe a turn. An agent's override its swarm's."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Annotated, Any, ClassVar
from weakref import WeakKeyDictionary

from pydantic import AfterValidator

from swarmlog.definitions.layers import Layer
from swarmlog.events.errors import ConfigurationError

Function = Callable[..., Any] | None


def _is_adapter(adapter: Any) -> Any:
    if type(adapter) is dict:  # `dict.get` would be mistaken for the adapter's `get`.
        adapter = SimpleNamespace(**adapter if adapter.keys() <= {"get", "set"} else {})
    if adapter is not None and not any(method(adapter, name) for name in ("get", "set")):
        raise ValueError("It must be an object with the methods get and set")
    return adapter


Adapter = Annotated[Any, AfterValidator(_is_adapter)]


class Hooks(Layer):
    """Each hook may be sync or async. `docs/reference/settings.md` gives their arguments."""

    noun: ClassVar = "hook"
    swarm_wide: ClassVar = frozenset(
        {"default_agent", "default_stack", "title", "render_plantuml", "ban_adapter"}
        | {"state_adapter", "storage_adapter", "embedding_cache"}
    )

    history_filter: Function = None
    map_output: Function = None
    transform_input: Function = None
    transform_output: Function = None
    validate_output: Function = None
    map_tool_calls: Function = None
    validate_tool_call: Function = None
    rescue: Function = None
    default_agent: Function = None
    default_stack: Function = None
    load_deps: Function = None

    on_event: Function = None
    on_waiting: Function = None
    on_agent_changed: Function = None
    on_stack_changed: Function = None

    history_adapter: Adapter = None
    ban_adapter: Adapter = None
    state_adapter: Adapter = None
    storage_adapter: Adapter = None
    embedding_cache: Adapter = None

    logger: Function = None
    title: Function = None
    render_plantuml: Function = None


def method(adapter: object, name: str) -> Function:
    """Return the adapter's `get` or `set`, or None if it lacks that method."""
    found = getattr(adapter, name, None)
    return found if callable(found) else None


_parameters: WeakKeyDictionary[FunctionType, tuple[inspect.Parameter, ...]] = WeakKeyDictionary()


def parameters_of(function: Callable[..., Any]) -> tuple[inspect.Parameter, ...]:
    """Reading a signature takes longer than most hooks do, so a plain function's is kept."""
    if not isinstance(function, FunctionType):
        return tuple(inspect.signature(function).parameters.values())
    if (known := _parameters.get(function)) is None:
        known = _parameters[function] = tuple(inspect.signature(function).parameters.values())
    return known


def bind(
    function: Callable[..., Any], ordered: Mapping[str, Any], named: Mapping[str, Any]
) -> Callable[[], Any]:
    """Bind the arguments that a user's function asks for: by name if known, else by position."""
    offered, places = {**named, **ordered}, list(ordered.values())
    try:
        parameters = parameters_of(function)
    except ValueError:  # Some built-in functions have no signature.
        return partial(function, *places[:1])
    args: list[Any] = []
    keywords: dict[str, Any] = {}
    for place, each in enumerate(parameters):
        if each.kind is each.VAR_POSITIONAL:
            args += places[place:]
        elif each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD):
            keywords |= {each.name: offered[each.name]} if each.name in offered else {}
        elif each.name in offered:
            args.append(offered[each.name])
        elif each.default is not each.empty:
            args.append(each.default)
        elif place < len(places):
            args.append(places[place])
        else:
            raise ConfigurationError(f"It takes '{each.name}', but can take: {', '.join(offered)}.")
    return partial(function, *args, **keywords)
