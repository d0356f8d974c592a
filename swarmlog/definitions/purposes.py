"""Which model serves which purpose. Precedence: call, agent, purpose, provider."""

import re
from collections.abc import Mapping
from datetime import date
from typing import Any, NamedTuple

from swarmlog.definitions.providers import RETIREMENTS, split_model

CHAT = "chat"
PURPOSES = (CHAT, "memory", "summarization")
JUDGE, REVIEWER = "gpt-4o-mini", "gpt-4o"
"""The models that judge and promote the tools which an agent on OpenAI forges."""
_REVIEWS = ("safety", "correctness")
_FAMILY = re.compile(r"gpt-oss|[a-z]*")
AGAINST_TEMPERATURE = frozenset({"top_p", "thinking", "reasoning_effort"})
"""Options beside which a provider may refuse a temperature."""
_UNBUDGETED_THINKING = 16_000


class ProviderDefaults(NamedTuple):
    chat: str
    small: str
    """The model for the purposes other than chat."""
    max_tokens: int = 4096
    temperature: float | None = None
    """The temperature is None if the models take none, or work best with their own."""


DEFAULTS = {
    "anthropic": ProviderDefaults("claude-sonnet-4-5", "claude-haiku-4-5", temperature=0.1),
    "openai": ProviderDefaults("gpt-5.4", "gpt-5.4-mini"),
    "gemini": ProviderDefaults("gemini-3.8-flash", "gemini-3.5-flash-lite"),
    "google": ProviderDefaults("gemini-3.8-flash", "gemini-3.5-flash-lite"),
    "groq": ProviderDefaults("openai/gpt-oss-120b", "openai/gpt-oss-20b"),
    "cohere": ProviderDefaults("command-a-03-2025", "command-r-08-2024"),
    "together": ProviderDefaults("openai/gpt-oss-120b", "openai/gpt-oss-120b"),
    "openrouter": ProviderDefaults(
        "anthropic/claude-sonnet-4.6", "anthropic/claude-haiku-4.5", temperature=0.1
    ),
    "mistral": ProviderDefaults("mistral-medium-latest", "mistral-small-latest"),
    # It thinks unless it is told not to, and that counts toward the cap.
    "deepseek": ProviderDefaults("deepseek-flash", "deepseek-flash", 4096 + _UNBUDGETED_THINKING),
    "mock": ProviderDefaults("chat", "small", temperature=0.1),
}
"""The clouds and Ollama have no default models, since each account or machine has its own."""


def current(default: str) -> str:
    """Replace a retired default model with its successor. A user's choice is never replaced."""
    while default in RETIREMENTS and RETIREMENTS[default][0] < date.today():
        default = RETIREMENTS[default][1]
    return default


def default_model(provider: str, purpose: str) -> str:
    row = DEFAULTS[provider]
    if provider == "openai" and purpose in ("judge", *_REVIEWS):
        return current(f"openai/{REVIEWER if purpose in _REVIEWS else JUDGE}")
    return current(f"{provider}/{row.chat if purpose in (CHAT, *_REVIEWS) else row.small}")


def is_like_defaults(model: str) -> bool:
    """Return whether a model has the same maker as its provider's default models."""
    provider, name = split_model(model)
    families = (_FAMILY.findall(each.lower())[0] for each in (name, DEFAULTS[provider].chat))
    return len(set(families)) == 1


def default_options(model: str, given: dict[str, Any]) -> dict[str, Any]:
    """Return the provider's default options, for a model that the user did not name."""
    provider, _ = split_model(model)
    row = DEFAULTS.get(provider, ProviderDefaults("", ""))
    options: dict[str, Any] = {"max_tokens": row.max_tokens + thinking_tokens(given)}
    is_ours = provider in DEFAULTS and any(
        model == default_model(provider, each) for each in PURPOSES
    )
    clashes = (given.keys() | given.get("extra_body", {}).keys()) & AGAINST_TEMPERATURE
    if row.temperature is not None and is_ours and not clashes:
        options["temperature"] = row.temperature
    return options


def thinking_tokens(options: Mapping[str, Any]) -> int:
    """Thinking counts toward the output cap, so a default cap grows by this many tokens."""
    extra = options.get("extra_body", {})
    thinking = extra.get("thinking") or extra.get("reasoning") or options.get("thinking")
    if isinstance(thinking, dict) and thinking.get("type") != "disabled":
        budget = thinking.get("budget_tokens", thinking.get("max_tokens"))
        return budget if isinstance(budget, int) else _UNBUDGETED_THINKING
    return 0 if options.get("reasoning_effort", "none") == "none" else _UNBUDGETED_THINKING


def check_provider(name: str) -> str:
    if name.lower() not in DEFAULTS:
        raise ValueError(f"'{name}' has no default models. These have: {', '.join(DEFAULTS)}")
    return name.lower()


def check_pins(pins: dict[str, str]) -> dict[str, str]:
    for purpose in pins.keys() - set(PURPOSES):
        raise ValueError(f"Unknown purpose '{purpose}'. There are: {', '.join(PURPOSES)}")
    return {purpose: "/".join(split_model(model)) for purpose, model in pins.items()}
