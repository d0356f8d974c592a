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
    """Functions of yours that swarmlog calls to decide something, or to report what happened.

    Each entry below starts with the arguments that the hook can take. A hook may be sync or async.
    `docs/guides/configuring-agents.md#hooks` says how hooks are called, and what happens when one
    fails.
    """

    noun: ClassVar = "hook"
    swarm_wide: ClassVar = frozenset(
        {"default_agent", "default_stack", "title", "render_plantuml", "ban_adapter"}
        | {"state_adapter", "storage_adapter", "embedding_cache"}
    )

    history_filter: Function = None
    """`(message, agent)` returns whether that agent sees this message of an earlier turn.

    It replaces the default filter, which hides other agents' tool calls and their results.
    """
    map_output: Function = None
    """`(message, ctx)` can change a model's reply before anything else is done with it.

    It returns a message, a new text, or None for no change.
    """
    transform_input: Function = None
    """`(text, client, agent)` returns the text to store in place of a client's message or file.

    See `docs/guides/editing-conversations.md#redaction`.
    """
    transform_output: Function = None
    """`(text, client, agent)` returns the text that the client gets in place of the model's.

    Disallowed tags have already been removed.
    """
    validate_output: Function = None
    """`(text, ctx)` returns None if the model's text is valid, or else the reason why it is not.

    It replaces the built-in check for tool calls that are written as text. Empty text and
    disallowed symbols are still invalid. If invalid text comes with a tool call, the text is left
    out and the call still runs.
    """
    map_tool_calls: Function = None
    """`(calls, client, agent)` returns the tool calls to make in place of the model's.

    `max_tool_calls` is applied afterwards.
    """
    validate_tool_call: Function = None
    """`(call, client, agent, tool, arguments)` returns True to let a tool call run.

    If it returns False, None or a reason, the reply is invalid, and the model is asked again. The
    hook runs after the arguments have passed the schema, and is also called for hand-offs.
    """
    rescue: Function = None
    """`(client, agent, reason)` returns the answer when the model keeps giving invalid replies.

    It is used if the setting `rescue` is `custom`. If it returns None, the client gets one of the
    `placeholders`.
    """
    default_agent: Function = None
    """`(client, swarm, default)` returns the name of the agent that a new session starts with.

    None keeps the default.
    """
    default_stack: Function = None
    """`(client, swarm)` returns a new session's stack of hand-offs, as a list of agents' names.

    Unless `default_agent` names an agent, the session starts with the last one in the list.
    """
    load_deps: Function = None
    """`(ctx)` rebuilds a turn's `deps` after a restart has lost them.

    See `docs/guides/sending-messages.md#lost-deps-and-keys`.
    """

    on_event: Function = None
    """`(event, ctx)` is called for each event of a session."""
    on_waiting: Function = None
    """`(pending, ctx)` is called when a call begins to wait, for example for approval.

    `pending.kind` says what it waits for.
    """
    on_agent_changed: Function = None
    """`(client, agent, swarm, previous)` is called when a session moves to another agent.

    It is not called in a fork.
    """
    on_stack_changed: Function = None
    """`(client, stack, swarm)` is called with the new stack after each move, except in a fork."""

    history_adapter: Adapter = None
    """An adapter for messages. See `docs/guides/configuring-agents.md#adapters`.

    `get(client, agent)` returns the messages that a new session starts with, each with `role` and
    either `text` or `content`. `set(message, client, agent)` is called with each new message,
    except in a turn whose input a policy refused.
    """
    ban_adapter: Adapter = None
    """An adapter for bans, with `get(policy, swarm)` and `set(clients, policy, swarm, client,
    banned)`.

    See `docs/guides/adding-guardrails.md#your-own-list-of-bans`.
    """
    state_adapter: Adapter = None
    """An adapter for state.

    `get(client, name, default)` returns the starting value, and `set(value, client, name)` is
    called with each new value.
    """
    storage_adapter: Adapter = None
    """An adapter for storage.

    `get(client, name, default)` returns the starting items, and `set(items, client, name)` is given
    all items after each change.
    """
    embedding_cache: Adapter = None
    """An adapter that caches vectors.

    `get(embedder, digest)` returns a text's vector, or None if you do not have it. `set(vector,
    embedder, digest)` is called with each new vector. `embedder` is the embedder's name, and
    `digest` is the text's SHA-256 in hex.
    """

    logger: Function = None
    """`(client)` returns the Python logger for the records about that client.

    It is called each time that events are stored.
    """
    title: Function = None
    """`(name)` returns the label for a name in `agents diagram`."""
    render_plantuml: Function = None
    """`(uml)` turns the PlantUML of `agents diagram` into a picture, as text or bytes."""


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
