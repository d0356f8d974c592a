"""The types of a function's parameters, in a form that pydantic takes."""

import inspect
import sys
import typing
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin, get_type_hints

import typing_extensions

from swarmlog.definitions.context import TurnContext


def underlying(function: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(function, partial):
        function = function.func
    return function


def hint_of(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """One at a time, since other annotations may name what only a type checker imports."""
    if parameter.annotation is parameter.empty:
        return Any
    written = inspect.unwrap(underlying(function))
    module = sys.modules.get(getattr(written, "__module__", ""))
    names = getattr(written, "__globals__", None) or getattr(module, "__dict__", {})
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    return get_type_hints(holder, names, include_extras=True)["hint"]


def is_context(hint: Any) -> bool:
    if get_origin(hint) in (Annotated, typing.Union, UnionType):
        return any(map(is_context, get_args(hint)))
    return isinstance(hint, type) and issubclass(hint, TurnContext)


def for_pydantic(hint: Any, inside: tuple[Any, ...] = ()) -> Any:
    """Before Python 3.12, pydantic takes only the `TypedDict` of `typing_extensions`."""
    if sys.version_info >= (3, 12) or hint in inside:
        return hint
    if typing.is_typeddict(hint):
        fields = {}
        for name, each in get_type_hints(hint, include_extras=True).items():
            need: Any = Required if name in hint.__required_keys__ else NotRequired
            marked = each if get_origin(each) in (Required, NotRequired) else need[each]
            fields[name] = for_pydantic(marked, (*inside, hint))
        make: Any = typing_extensions.TypedDict
        twin = make(hint.__name__, fields)
        twin.__doc__ = hint.__doc__
        return twin
    parts = tuple(for_pydantic(each, inside) for each in get_args(hint))
    if all(new is old for new, old in zip(parts, get_args(hint), strict=True)):
        return hint
    origin: Any = typing.Union if get_origin(hint) is UnionType else get_origin(hint)
    return origin[parts if len(parts) > 1 else parts[0]]
