"""The table of providers, and the endpoint (address, key and protocol) that a request goes to."""

import os
import re
from collections.abc import Mapping
from datetime import date
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from swarmlog.definitions.checks import UNSENDABLE, fits_a_header, is_http
from swarmlog.events.errors import ConfigurationError, suggestion

_EXAMPLE = "anthropic/claude-sonnet-4-6"

SECRET_OPTIONS = frozenset({"api_key", "extra_headers"})
"""These options are never stored."""

CONNECTION = SECRET_OPTIONS | {"base_url"}
ENDPOINT_OPTIONS = frozenset({"api_key", "base_url"})
"""With either of these options, no key is read from the environment."""

PORTABLE = frozenset({"temperature", "top_p", "max_tokens", "stop"})
"""These options mean the same to every provider."""

SAMPLING = frozenset({"temperature", "top_p", "top_k"})
"""Many current models refuse these options."""

_COMMON = CONNECTION | PORTABLE | {"extra_body", "reasoning_effort"}
_CHAT = _COMMON | {"frequency_penalty", "presence_penalty", "seed"}
_MESSAGES = _COMMON | {"top_k", "thinking", "prompt_cache", "web_search"}

RETIREMENTS = {
    "anthropic/claude-3-opus": (date(2026, 1, 5), "anthropic/claude-opus-5-5"),
    "anthropic/claude-sonnet-4-5": (date(2026, 11, 30), "anthropic/claude-sonnet-4-6"),
    "openai/gpt-3.5-turbo": (date(2026, 10, 23), "openai/gpt-5.4-mini"),
    "openai/gpt-4": (date(2026, 10, 23), "openai/gpt-5.4"),
    "openai/gpt-4o": (date(2027, 1, 14), "openai/gpt-5.4"),
    "openai/gpt-4o-mini": (date(2027, 1, 14), "openai/gpt-5.4-mini"),
    "openai/gpt-5": (date(2026, 12, 11), "openai/gpt-5.4"),
    "openai/gpt-5-mini": (date(2026, 12, 11), "openai/gpt-5.4-mini"),
    "openai/o3": (date(2026, 12, 11), "openai/gpt-5.4"),
}
"""The last day of each model that has one, and its successor."""

_SDK_MAKERS = ("anthropic", "openai")


class MediaLimits(NamedTuple):
    """The images and scanned PDFs that one request can carry. Base64 and the text come on top."""

    files: int = 20
    bytes: int = 14_000_000
    documents: bool = False


class Provider(NamedTuple):
    protocol: Literal["messages", "responses", "chat", "mock"]
    url: str | None
    key_variables: tuple[str, ...]
    url_variable: str | None
    options: frozenset[str]
    lacks: frozenset[str] = frozenset()
    """Fields of Chat Completions that it is known to refuse."""
    signs_calls: bool = False
    """Whether it demands a thought signature on the calls in a history."""
    media_limits: MediaLimits = MediaLimits()
    transcribes: bool = False


_GEMINI = Provider(
    "chat",
    "https://generativelanguage.googleapis.com/v1beta/openai",
    ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    "GEMINI_BASE_URL",
    _CHAT,
    signs_calls=True,
)
PROVIDERS = {
    "anthropic": Provider(
        "messages",
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY",),
        "ANTHROPIC_BASE_URL",
        _MESSAGES,
        media_limits=MediaLimits(100, 21_000_000, documents=True),
    ),
    "openai": Provider(
        "responses",
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        "OPENAI_BASE_URL",
        _CHAT | {"web_search"},
        media_limits=MediaLimits(100, 32_000_000, documents=True),
        transcribes=True,
    ),
    "azure": Provider(
        "responses",
        None,
        ("AZURE_OPENAI_API_KEY",),
        "AZURE_OPENAI_ENDPOINT",
        _CHAT,
        frozenset({"max_tokens"}),
    ),
    "gemini": _GEMINI,
    "google": _GEMINI._replace(key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY")),
    "groq": Provider(
        "chat",
        "https://api.groq.com/openai/v1",
        ("GROQ_API_KEY",),
        "GROQ_BASE_URL",
        _CHAT,
        media_limits=MediaLimits(5, 2_800_000),
        transcribes=True,
    ),
    "cohere": Provider(
        "chat",
        "https://api.cohere.ai/compatibility/v1",
        ("COHERE_API_KEY", "CO_API_KEY"),
        "COHERE_BASE_URL",
        _CHAT,
        frozenset({"stream_options", "parallel_tool_calls"}),
    ),
    "together": Provider(
        "chat",
        "https://api.together.xyz/v1",
        ("TOGETHER_API_KEY",),
        "TOGETHER_BASE_URL",
        _CHAT,
        transcribes=True,
    ),
    "openrouter": Provider(
        "chat",
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        "OPENROUTER_BASE_URL",
        _CHAT | {"prompt_cache"},
        media_limits=MediaLimits(documents=True),
    ),
    "mock": Provider(
        "mock",
        None,
        (),
        None,
        _CHAT | _MESSAGES,
        media_limits=MediaLimits(100, 2**31, documents=True),
    ),
}


def split_model(model: str) -> tuple[str, str]:
    """Split `provider/model` into the provider, in lower case, and the model's name."""
    provider, slash, name = model.strip().partition("/")
    if not (slash and name):
        raise ConfigurationError(
            f"The model '{model}' is not of the form provider/model, such as '{_EXAMPLE}'."
        )
    if provider.lower() not in PROVIDERS:
        raise ConfigurationError(
            f"Unknown provider '{provider}'. {suggestion(provider, PROVIDERS)}"
        )
    return provider.lower(), name


def media_limits(model: str, options: Mapping[str, Any]) -> MediaLimits:
    """Return the media limits of a model.

    Few OpenAI-compatible servers read PDFs, and some drop them silently, so they get none.
    """
    provider = PROVIDERS[split_model(model)[0]]
    is_other = provider.protocol == "responses" and options.get("base_url")
    return MediaLimits() if is_other else provider.media_limits


def retirement(model: str) -> str:
    """Return a sentence for an error, if the model or its family has a retirement date."""
    family = re.sub(r"-(latest|\d{4}-?\d\d-?\d\d|\d{4})$", "", model)
    if family not in RETIREMENTS:
        return ""
    last_day, successor = RETIREMENTS[family]
    return f" The last day of '{family}' is {last_day}. Its successor is '{successor}'."


class Endpoint(NamedTuple):
    provider: Provider
    protocol: str
    url: str
    key: str | None = None
    key_source: str = ""
    """Where the key came from, for errors to name."""
    headers: Mapping[str, str] = {}
    sdk_headers: bool = False
    """Whether requests may carry the headers that the SDK reads from the environment."""
    lacks: frozenset[str] = frozenset()

    def __repr__(self) -> str:
        return f"Endpoint({self.host!r})"

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]


def needs_no_key(model: str) -> bool:
    return PROVIDERS[split_model(model)[0]].protocol == "mock"


def endpoint(model: str, options: Mapping[str, Any], has_own_key: bool = False) -> Endpoint:
    """Resolve where a request goes. A key from the environment never goes to a `base_url`.

    Args:
        has_own_key: A function has given the key, so the environment's key and headers stay out.
    """
    name, _ = split_model(model)
    provider = PROVIDERS[name]
    if provider.protocol == "mock":
        return Endpoint(provider, "mock", "")
    key, source, given = options.get("api_key"), "the option api_key", options.get("base_url")
    if not (key or given):
        if has_own_key:
            raise ConfigurationError(
                "The key that an options function gave is not for this model, and no other is "
                "used in its place. Use a model of that key's provider, or give this one a key."
            )
        key, source = _key_from_environment(model, provider)
    url = (given or _url_from_environment(model, provider)).rstrip("/")
    protocol, lacks = provider.protocol, provider.lacks
    is_stand_in = name == "openai" and given
    if protocol == "responses" and (is_stand_in or _needs_chat(options)):
        if options.get("web_search"):
            raise ConfigurationError(
                "OpenAI's web search needs its Responses protocol, which the options base_url, "
                "seed and the penalties rule out. For a gateway, set OPENAI_BASE_URL instead."
            )
        protocol, lacks = "chat", lacks if is_stand_in else frozenset({"max_tokens"})
    elif protocol == "messages":
        url = url.removesuffix("/v1")  # It is a part of the protocol's path.
    if name == "azure" and not url.endswith("/v1"):
        url = f"{url.removesuffix('/openai')}/openai/v1"
    headers = options.get("extra_headers") or {}
    sdk_headers = name in _SDK_MAKERS and not (given or has_own_key)
    return Endpoint(provider, protocol, url, key, source, headers, sdk_headers, lacks)


def _needs_chat(options: Mapping[str, Any]) -> bool:
    """Whether an option is in use that the Responses protocol does not have."""
    names = "frequency_penalty", "presence_penalty"
    return "seed" in options or any(options.get(name) for name in names)


def _key_from_environment(model: str, provider: Provider) -> tuple[str, str]:
    for variable in provider.key_variables:
        if key := os.environ.get(variable, "").strip():
            if not fits_a_header(key):
                raise ConfigurationError(f"{variable} {UNSENDABLE}. Set it again.")
            return key, variable
    raise ConfigurationError(f"The model '{model}' needs a key. Set {provider.key_variables[0]}.")


def _url_from_environment(model: str, provider: Provider) -> str:
    variable = provider.url_variable or ""
    if not (url := os.environ.get(variable, "").strip() or provider.url):
        raise ConfigurationError(f"The model '{model}' needs an address. Set {variable}.")
    if not is_http(url):
        raise ConfigurationError(f"{variable} must start with http:// or https://.")
    return url
