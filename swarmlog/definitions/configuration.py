"""A swarm's settings and hooks, and the changes that `Runtime.configure` makes to them.

For compatibility, it also takes agent-swarm-kit's `CC_*` keys and the signatures of its functions.
"""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from swarmlog.definitions.checks import signature_of
from swarmlog.definitions.hooks import Hooks, bind, method
from swarmlog.definitions.settings import Settings
from swarmlog.events.errors import ConfigurationError, quoted, suggestion

CC_KEYS = {
    "CC_KEEP_MESSAGES": "keep_messages",
    "CC_MAX_TOOL_CALLS": "max_tool_calls",
    "CC_AGENT_SYSTEM_PROMPT": "system_prompt",
    "CC_RESQUE_STRATEGY": "rescue",
    "CC_TOOL_CALL_EXCEPTION_FLUSH_PROMPT": "flush_prompt",
    "CC_TOOL_CALL_EXCEPTION_RECOMPLETE_PROMPT": "recomplete_prompt",
    "CC_TOOL_CALL_EXCEPTION_CUSTOM_FUNCTION": "rescue",
    "CC_EMPTY_OUTPUT_PLACEHOLDERS": "placeholders",
    "CC_AGENT_DISALLOWED_TAGS": "disallowed_tags",
    "CC_AGENT_DISALLOWED_SYMBOLS": "disallowed_symbols",
    "CC_AGENT_DEFAULT_VALIDATION": "validate_output",
    "CC_AGENT_OUTPUT_MAP": "map_output",
    "CC_AGENT_OUTPUT_TRANSFORM": "transform_output",
    "CC_AGENT_MAP_TOOLS": "map_tool_calls",
    "CC_DEFAULT_AGENT_TOOL_VALIDATE": "validate_tool_call",
    "CC_AGENT_HISTORY_FILTER": "history_filter",
    "CC_GET_AGENT_HISTORY_ADAPTER": "history_adapter",
    "CC_SWARM_DEFAULT_AGENT": "default_agent",
    "CC_SWARM_DEFAULT_STACK": "default_stack",
    "CC_SWARM_AGENT_CHANGED": "on_agent_changed",
    "CC_SWARM_STACK_CHANGED": "on_stack_changed",
    "CC_THROW_WHEN_NAVIGATION_RECURSION": "raise_on_recursion",
    "CC_BANHAMMER_PLACEHOLDER": "ban_message",
    "CC_AUTOBAN_ENABLED_BY_DEFAULT": "autoban",
    "CC_DEFAULT_POLICY_GET": "ban_adapter.get",
    "CC_DEFAULT_POLICY_GET_BAN_CLIENTS": "ban_adapter.get",
    "CC_DEFAULT_POLICY_SET": "ban_adapter.set",
    "CC_DEFAULT_STATE_GET": "state_adapter.get",
    "CC_DEFAULT_STATE_SET": "state_adapter.set",
    "CC_DEFAULT_STORAGE_GET": "storage_adapter.get",
    "CC_DEFAULT_STORAGE_SET": "storage_adapter.set",
    "CC_PERSIST_ENABLED_BY_DEFAULT": "persist",
    "CC_PERSIST_MEMORY_STORAGE": "persist_memory",
    "CC_STORAGE_SEARCH_SIMILARITY": "search_similarity",
    "CC_STORAGE_SEARCH_POOL": "search_pool",
    "CC_PERSIST_EMBEDDING_CACHE": "persist_embeddings",
    "CC_DEFAULT_READ_EMBEDDING_CACHE": "embedding_cache.get",
    "CC_DEFAULT_WRITE_EMBEDDING_CACHE": "embedding_cache.set",
    "CC_LOGGER_ENABLE_LOG": "log",
    "CC_LOGGER_ENABLE_INFO": "log_info",
    "CC_LOGGER_ENABLE_DEBUG": "log_debug",
    "CC_LOGGER_ENABLE_CONSOLE": "log_console",
    "CC_GET_CLIENT_LOGGER_ADAPTER": "logger",
    "CC_NAME_TO_TITLE": "title",
    "CC_FN_PLANTUML": "render_plantuml",
    "CC_PROCESS_UUID": "process_id",
    "CC_SKIP_POSIX_RENAME": "skip_rename",
}


class Configuration(NamedTuple):
    """The settings and hooks that are set on a swarm."""

    settings: Settings
    hooks: Hooks

    def changed(self, changes: Mapping[str, Any]) -> "Configuration":
        settings: dict[str, Any] = {}
        hooks: dict[str, Any] = {}
        for key, value in changes.items():
            name, _, method_name = CC_KEYS.get(key, key).partition(".")
            if method_name:
                adapter = hooks.get(name, getattr(self.hooks, name))
                hooks[name] = _with_method(adapter, method_name, value)
            elif name in Settings.model_fields and not _means_the_hook(key, value):
                settings[name] = value
            elif key in _CONVERTERS and callable(value):
                hooks[name] = _CONVERTERS[key](value)
            elif name in Hooks.model_fields:
                hooks[name] = value
            else:
                known = [*Settings.model_fields, *Hooks.model_fields, *CC_KEYS]
                raise ConfigurationError(
                    f"Unknown setting or hook {quoted(key)}. {suggestion(key, known)}"
                )
        self.settings.check_layer(settings)
        return Configuration(
            self.settings.under(Settings(**settings)), self.hooks.under(Hooks(**hooks))
        )


def _means_the_hook(key: str, value: object) -> bool:
    """`rescue` names both a setting and a hook."""
    if key == "rescue":
        return value is None or callable(value)
    return key == "CC_TOOL_CALL_EXCEPTION_CUSTOM_FUNCTION"


def _with_method(adapter: object, method_name: str, function: object) -> object:
    if function is not None and not callable(function):
        raise ConfigurationError(f"An adapter's {method_name} must be a function.")
    methods = {name: method(adapter, name) for name in ("get", "set")} | {method_name: function}
    return SimpleNamespace(**methods) if any(methods.values()) else None


async def _run(function: Callable[[], Any]) -> Any:
    """A sync function may block, so it gets a thread."""
    value = await asyncio.to_thread(function)
    return await value if inspect.isawaitable(value) else value


def _has_our_signature(function: Callable[..., Any], *names: str) -> bool:
    """agent-swarm-kit's functions take exactly one argument, which has none of these names."""
    needed = [
        name
        for name, each in signature_of(function).parameters.items()
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    return len(needed) != 1 or needed[0] in names


def _curried_filter(factory: Callable[..., Any]) -> Callable[..., Any]:
    async def passes(message: Any, agent: str) -> Any:
        return await _run(partial(await _run(partial(factory, agent)), message))

    return factory if _has_our_signature(factory, "message") else passes


def _dictionary_validator(function: Callable[..., Any]) -> Callable[..., Any]:
    def validate(call: Any, client: str, agent: str) -> Any:
        fields = {"clientId": client, "agentName": agent, "toolCalls": [call]}
        return function(fields | {"params": call.arguments})

    return function if _has_our_signature(function, "call", "tool", "arguments") else validate


def _adapter_factory(factory: Callable[..., Any]) -> object:
    async def forward(method_name: str, ctx: Any, client: str, agent: str, **first: Any) -> Any:
        who = {"client": client, "agent": agent}
        found = method(await _run(bind(factory, who, {})), method_name)
        return found and await _run(bind(found, first | who, {"ctx": ctx}))

    async def get(client: str, agent: str, ctx: Any) -> Any:
        return await forward("get", ctx, client, agent)

    async def set(message: Any, client: str, agent: str, ctx: Any) -> Any:
        return await forward("set", ctx, client, agent, message=message)

    return SimpleNamespace(get=get, set=set)


_CONVERTERS: dict[str, Callable[[Callable[..., Any]], object]] = {
    "CC_AGENT_HISTORY_FILTER": _curried_filter,
    "CC_DEFAULT_AGENT_TOOL_VALIDATE": _dictionary_validator,
    "CC_GET_AGENT_HISTORY_ADAPTER": _adapter_factory,
}
"""Converters for the keys whose functions have another signature than our hooks."""
