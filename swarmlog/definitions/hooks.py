"""Hooks: users' functions that change or observe a turn. An agent's override its swarm's."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Annotated, Any, ClassVar
from weakref import WeakKeyDictionary

from pydantic import AfterValidator

from swarmlog.definitions.checks import signature_of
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
    """Functions of yours that decide something in a turn, or are told what has happened.

    Each may be sync or async. `docs/guides/configuring-agents.md#hooks` says how they are called,
    and what a failure does.
    """

    noun: ClassVar = "hook"
    swarm_wide: ClassVar = frozenset(
        {"default_agent", "default_stack", "title", "render_plantuml", "ban_adapter"}
        | {"state_adapter", "storage_adapter", "embedding_cache"}
    )

    history_filter: Function = None
    """`(message, agent)` returns whether that agent sees this message of an earlier turn.

    It replaces the default, which hides other agents' calls and results.
    """
    map_output: Function = None
    """`(message, ctx)` returns the reply to go on with: a message, text, or None for no change."""
    transform_input: Function = None
    """`(text, client, agent)` returns the text to store, in place of a client's or a file's.

    See `docs/guides/editing-conversations.md#redaction`.
    """
    transform_output: Function = None
    """`(text, client, agent)` returns the text to give. Disallowed tags are already out."""
    validate_output: Function = None
    """`(text, ctx)` returns None if the text is valid, or else the reason.

    It replaces the check for calls written as text. Empty text and disallowed symbols stay invalid.
    Invalid text beside a call is left out, and the call goes on.
    """
    map_tool_calls: Function = None
    """`(calls, client, agent)` returns the calls to make, before `max_tool_calls` applies."""
    validate_tool_call: Function = None
    """`(call, client, agent, tool, arguments)` returns True to run the call.

    False, None or a reason makes the reply invalid. The hook follows the schema check, and sees
    hand-offs too.
    """
    rescue: Function = None
    """`(client, agent, reason)` returns the answer under the rescue strategy `custom`, or None for
    a placeholder.
    """
    default_agent: Function = None
    """`(client, swarm, default)` returns the agent that a new session starts with, or None."""
    default_stack: Function = None
    """`(client, swarm)` returns a new session's stack.

    Unless `default_agent` names an agent, the session starts with the one on top.
    """
    load_deps: Function = None
    """`(ctx)` returns the `deps` of a turn that has lost its own.

    See `docs/guides/sending-messages.md#lost-deps-and-keys`.
    """

    on_event: Function = None
    """`(event, ctx)` is told of each event of a session."""
    on_waiting: Function = None
    """`(pending, ctx)` is told when a call begins to wait.

    `pending.kind` says what it waits for.
    """
    on_agent_changed: Function = None
    """`(client, agent, swarm, previous)` is told of each move between agents, except in a fork."""
    on_stack_changed: Function = None
    """`(client, stack, swarm)` is told of the stack after each move, except in a fork."""

    history_adapter: Adapter = None
    """An adapter for messages.

    `get(client, agent)` returns a new session's first messages, each with `role` and `text` or
    `content`. `set(message, client, agent)` is told of each new message, except those of a turn
    whose input was refused.
    """
    ban_adapter: Adapter = None
    """An adapter for bans, with `get(policy, swarm)` and `set(clients, policy, swarm, client,
    banned)`.

    See `docs/guides/adding-guardrails.md#your-own-list-of-bans`.
    """
    state_adapter: Adapter = None
    """An adapter for state.

    `get(client, name, default)` returns the starting value, and `set(value, client, name)` is told
    of each new one.
    """
    storage_adapter: Adapter = None
    """An adapter for storage.

    `get(client, name, default)` returns the starting items, and `set(items, client, name)` is given
    all items after each change.
    """
    embedding_cache: Adapter = None
    """An adapter for vectors.

    `get(embedder, digest)` returns a vector or None, and `set(vector, embedder, digest)` is told of
    each new one. `digest` is the text's SHA-256 in hex.
    """

    logger: Function = None
    """`(client)` is called after each commit, and returns the logger for that commit's records."""
    title: Function = None
    """`(name)` returns the label for a name in `agents diagram`."""
    render_plantuml: Function = None
    """`(uml)` returns the picture for `agents diagram`, as text or bytes."""


def method(adapter: object, name: str) -> Function:
    """Return the adapter's `get` or `set`, or None if it lacks that method."""
    found = getattr(adapter, name, None)
    return found if callable(found) else None


_parameters: WeakKeyDictionary[FunctionType, tuple[inspect.Parameter, ...]] = WeakKeyDictionary()


def parameters_of(function: Callable[..., Any]) -> tuple[inspect.Parameter, ...]:
    """Reading a signature takes longer than most hooks do, so a plain function's is kept."""
    if not isinstance(function, FunctionType):
        return tuple(signature_of(function).parameters.values())
    if (known := _parameters.get(function)) is None:
        known = _parameters[function] = tuple(signature_of(function).parameters.values())
    return known


def takes_tenant(function: Callable[..., Any]) -> bool:
    try:
        return any(each.name == "tenant" for each in parameters_of(function))
    except ValueError:  # Some built-in functions have no signature.
        return False


def without_tenant(title: str) -> str:
    return (
        f"{title} does not take `tenant`, so it would mix the clients of different tenants. "
        "Give it a parameter of that name, and keep each tenant's data apart."
    )


def adapter_fault(hooks: Hooks) -> str | None:
    """Why these hooks cannot serve a tenant. The cache of embeddings is keyed by no client."""
    for kind in ("history", "ban", "state", "storage"):
        for name in ("get", "set"):
            function = method(getattr(hooks, f"{kind}_adapter"), name)
            if function and not takes_tenant(function):
                return without_tenant(f"The {kind} adapter's {name}")
    return None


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
