"""Choosing the model and the options of one call, from the call, the agent and the settings."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

from swarmlog.definitions.agent import AgentDefinition
from swarmlog.definitions.model import ModelObject, is_model
from swarmlog.definitions.options import (
    carry_options,
    check_options,
    merge_options,
    without_secrets,
)
from swarmlog.definitions.providers import (
    CONNECTION,
    endpoint,
    has_key_or_address,
    needs_no_key,
    split_model,
)
from swarmlog.definitions.purposes import (
    CHAT,
    DEFAULTS,
    default_model,
    default_options,
    is_like_defaults,
)
from swarmlog.definitions.settings import Settings


class Choice(NamedTuple):
    model: str
    options: dict[str, Any]
    """The options include the secret ones."""
    fallback: tuple[str, ...] = ()
    has_own_key: bool = False
    """Whether a function has given the key, so that none from the environment may be used."""
    given: ModelObject | None = None


def for_chat(
    agent: AgentDefinition, settings: Settings, model: str | None, options: Mapping[str, Any]
) -> Choice:
    own = agent.model_name
    if agent.is_replaced or not model:
        model = own or settings.purposes.get(CHAT) or default_model(settings.active_provider, CHAT)
    if own or "base_url" not in agent.options:
        # A key is meant for one provider, and must not follow a switch to another.
        below = carry_options(agent.options, own or f"{agent.provider}/-", model)
    else:
        below = agent.options
    merged = merge_options(below, options)
    if agent.takes_defaults:
        merged = check_options(model, merged)
        merged = default_options(model, merged) | merged
    if options or model != own:
        merged = check_options(model, merged)
    given = ModelObject(agent.model) if agent.is_resolved and is_model(agent.model) else None
    return Choice(model, merged, agent.fallback, agent.has_own_key, given)


def inheriting(
    child: AgentDefinition, parent: AgentDefinition, settings: Settings
) -> AgentDefinition:
    """A child with what its parent's functions gave: the key, and the model if it names none.

    Args:
        settings: The parent's.
    """
    if not parent.is_resolved or has_key_or_address(child.options):
        return child
    chat, child = for_chat(parent, settings, None, {}), copy.copy(child)
    if child.model is None:
        child.model = parent.model or chat.model
        child.options = carry_options(child.options, f"{child.provider}/-", chat.model)
    child.is_resolved, child.has_own_key = True, parent.has_own_key
    if split_model(str(child.model_name))[0] == split_model(chat.model)[0]:
        given = connection_of(chat)
        # The child's own headers may hold secrets, which are not meant for the parent's address.
        own = without_secrets(child.options) if "base_url" in given else child.options
        child.options = given | own
        if headers := given.get("extra_headers"):  # The key may be among them.
            child.options["extra_headers"] = headers | child.options["extra_headers"]
    return child


def connection_of(choice: Choice) -> dict[str, Any]:
    return {name: choice.options[name] for name in CONNECTION & choice.options.keys()}


def disconnected(choice: Choice) -> Choice:
    """The choice without the key, the headers and the address that a function gave."""
    options = without_secrets(choice.options)
    options.pop("base_url", None)
    return choice._replace(options=options, has_own_key=False)


def check_reachable(
    agent: AgentDefinition, settings: Settings, model: str | None, options: Mapping[str, Any]
) -> None:
    """Refuse a wrong option or a missing key, as far as that is known without asking a function."""
    if not (agent.operator or agent.model_function):
        choice = for_chat(agent, settings, model, options)
        if not agent.options_function:
            endpoint(choice.model, choice.options)


def for_purpose(
    agent: AgentDefinition, chat: Choice, settings: Settings, purpose: str, model: str | None
) -> Choice:
    """Choose the model for a purpose. By default, it is one of the chat model's provider."""
    if agent.is_replaced or (purpose == CHAT and not model):
        return chat
    provider, _ = split_model(chat.model)
    fallback: tuple[str, ...] = ()
    model = model or settings.purposes.get(purpose)
    if model and chat.has_own_key and split_model(model)[0] != provider and not needs_no_key(model):
        model = None  # Another provider's model would be paid for with another key.
    if not model:
        switched = "active_provider" in settings.model_fields_set and not agent.is_resolved
        chosen = settings.active_provider if switched else provider
        if not isinstance(agent.model, str | None) or chosen not in DEFAULTS:
            return chat
        # A gateway passes a request on by its model's name, so another name means another maker.
        is_gateway = "base_url" in chat.options or provider == "openrouter"
        if chosen == provider and is_gateway and not is_like_defaults(chat.model):
            return chat
        model = default_model(chosen, purpose)
        # A gateway may lack the default model, so the chat's models serve as fallbacks.
        fallback = tuple(each for each in (chat.model, *chat.fallback) if each != model)
    if split_model(model)[0] != provider:
        return Choice(model, default_options(model, {}))
    options = default_options(model, {}) | connection_of(chat)
    return Choice(model, options, fallback, chat.has_own_key)
