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
CUSTOM = "custom"
"""It stands in the provider's place in the name of a user's own `Model`."""
PLACES = {"region": r"^[a-z0-9]+(-[a-z0-9]+)*$", "project": r"^[a-z0-9]+([-.:][a-z0-9]+)*$"}
"""The forms of a cloud's options. They become parts of the address that gets the credentials."""

SECRET_OPTIONS = frozenset({"api_key", "extra_headers"})
"""These options are never stored."""

CONNECTION = SECRET_OPTIONS | {"base_url", "region", "project"}
ENDPOINT_OPTIONS = frozenset({"api_key", "base_url"})
"""With either of these options, no key is read from the environment."""
_KEY_HEADERS = frozenset({"authorization", "x-api-key", "api-key", "x-goog-api-key"})
"""The headers in which providers take a key."""

PORTABLE = frozenset({"temperature", "top_p", "max_tokens", "stop"})
"""These options mean the same to every provider."""

SAMPLING = frozenset({"temperature", "top_p", "top_k"})
"""Many current models refuse these options."""

_COMMON = SECRET_OPTIONS | PORTABLE | {"base_url", "extra_body", "reasoning_effort"}
_CHAT = _COMMON | {"frequency_penalty", "presence_penalty", "seed"}
_MESSAGES = _COMMON | {"top_k", "thinking", "prompt_cache"}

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
    demands_reasoning: bool = False
    """Whether each reply in a history must have the field `reasoning_content`."""
    thinks_in_content: bool = False
    """Whether it takes a reply's reasoning back as a part of the reply's content."""
    media_limits: MediaLimits = MediaLimits()
    transcribes: bool = False
    embeds: bool = True
    needs_key: bool = True
    renames: Mapping[str, str] = {}
    """Its own names for fields of OpenAI's protocols."""
    has_strict_history: bool = False
    """Whether call ids must have nine characters, and only a reply may follow a tool's result."""
    place_variables: Mapping[str, tuple[str, ...]] = {}
    """For a cloud, the variables that stand in for each of the options `region` and `project`."""

    @property
    def variables(self) -> list[str]:
        places = (name for names in self.place_variables.values() for name in names)
        return [*self.key_variables, *filter(None, [self.url_variable]), *places]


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
        _MESSAGES | {"web_search"},
        media_limits=MediaLimits(100, 21_000_000, documents=True),
        embeds=False,
    ),
    "bedrock": Provider(
        "messages",
        "https://bedrock-runtime.{region}.amazonaws.com",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        "ANTHROPIC_BEDROCK_BASE_URL",
        _MESSAGES | {"region"},
        media_limits=MediaLimits(documents=True),
        embeds=False,
        needs_key=False,
        place_variables={"region": ("AWS_REGION", "AWS_DEFAULT_REGION")},
    ),
    "vertex": Provider(
        "messages",
        "https://{region}-aiplatform.googleapis.com/v1",
        (),
        "ANTHROPIC_VERTEX_BASE_URL",
        _MESSAGES | {"region", "project"},
        media_limits=MediaLimits(100, 20_000_000, documents=True),
        embeds=False,
        needs_key=False,
        place_variables={
            "region": ("CLOUD_ML_REGION",),
            "project": ("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT"),
        },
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
    "mistral": Provider(
        "chat",
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        "MISTRAL_BASE_URL",
        _CHAT,
        frozenset({"stream_options"}),
        media_limits=MediaLimits(8),
        renames={"seed": "random_seed", "dimensions": "output_dimension"},
        has_strict_history=True,
        thinks_in_content=True,
    ),
    "deepseek": Provider(
        "chat",
        "https://api.deepseek.com",
        ("DEEPSEEK_API_KEY",),
        "DEEPSEEK_BASE_URL",
        _CHAT - {"seed"},
        frozenset({"response_format", "parallel_tool_calls"}),
        demands_reasoning=True,
        embeds=False,
    ),
    "ollama": Provider(
        "chat",
        "http://127.0.0.1:11434/v1",
        ("OLLAMA_API_KEY",),
        "OLLAMA_HOST",
        _CHAT,
        frozenset({"parallel_tool_calls"}),
        needs_key=False,
    ),
    "mock": Provider(
        "mock",
        None,
        (),
        None,
        _CHAT | _MESSAGES | CONNECTION | {"web_search"},
        media_limits=MediaLimits(100, 2**31, documents=True),
        embeds=False,
    ),
}
_WIDE_VERTEX_URLS = {
    "global": "https://aiplatform.googleapis.com/v1",
    "us": "https://aiplatform.us.rep.googleapis.com/v1",
    "eu": "https://aiplatform.eu.rep.googleapis.com/v1",
}


def split_model(model: str) -> tuple[str, str]:
    """Split `provider/model` into the provider, in lower case, and the model's name."""
    provider, slash, name = model.strip().partition("/")
    if not (slash and name):
        raise ConfigurationError(
            f"The model '{model}' is not of the form provider/model, such as '{_EXAMPLE}'."
        )
    if provider.lower() not in PROVIDERS and provider != CUSTOM:
        raise ConfigurationError(
            f"Unknown provider '{provider}'. {suggestion(provider, PROVIDERS)}"
        )
    return provider.lower(), name


def provider_of(model: str) -> Provider:
    """A user's own `Model` takes every option and file, as the mock provider does."""
    name, _ = split_model(model)
    return PROVIDERS["mock" if name == CUSTOM else name]


def media_limits(model: str, options: Mapping[str, Any]) -> MediaLimits:
    """Return the media limits of a model.

    Few OpenAI-compatible servers read PDFs, and some drop them silently, so they get none.
    """
    provider = provider_of(model)
    is_other = provider.protocol == "responses" and options.get("base_url")
    return MediaLimits() if is_other else provider.media_limits


def retirement(model: str) -> str:
    """Return a sentence for an error, if the model or its family has a retirement date."""
    family = re.sub(r"-(latest|\d{4}-?\d\d-?\d\d|\d{4})$", "", model)
    if family not in RETIREMENTS:
        return ""
    last_day, successor = RETIREMENTS[family]
    return f" The last day of '{family}' is {last_day}. Its successor is '{successor}'."


class Cloud(NamedTuple):
    """Where Claude is served by a cloud, and not by Anthropic."""

    name: str
    uses_credentials: bool
    """Whether the cloud's SDK signs in with the credentials that it finds, for lack of a key."""
    region: str
    project: str = ""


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
    cloud: Cloud | None = None

    def __repr__(self) -> str:
        return f"Endpoint({self.host!r})"

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]


def needs_no_key(model: str) -> bool:
    return provider_of(model).protocol == "mock"


def has_key_or_address(options: Mapping[str, Any]) -> bool:
    headers = {name.lower() for name in options.get("extra_headers") or ()}
    return any(map(options.get, ENDPOINT_OPTIONS)) or bool(headers & _KEY_HEADERS)


def endpoint(model: str, options: Mapping[str, Any], has_own_key: bool = False) -> Endpoint:
    """Resolve where a request goes. A key from the environment never goes to a `base_url`.

    Args:
        has_own_key: A function has given the key, so the environment's key and headers stay out.
    """
    name, provider = split_model(model)[0], provider_of(model)
    if provider.protocol == "mock":
        return Endpoint(provider, "mock", "")
    key, source, given = options.get("api_key"), "the option api_key", options.get("base_url")
    if has_own_key and not has_key_or_address(options):
        raise ConfigurationError(
            "The key that an options function gave is not for this model, and no other is "
            "used in its place. Use a model of that key's provider, or give this one a key."
        )
    if not (key or given or has_own_key):
        key, source = _key_from_environment(model, provider)
    cloud = None
    if provider.place_variables:
        place = {each: _place(model, each, options) for each in provider.place_variables}
        cloud = Cloud(name, not (key or given or has_own_key), **place)
    url = (given or _url_from_environment(model, provider, cloud)).rstrip("/")
    protocol, lacks = provider.protocol, provider.lacks
    is_stand_in = name == "openai" and given
    if protocol == "responses" and (is_stand_in or _needs_chat(options)):
        if options.get("web_search"):
            raise ConfigurationError(
                "OpenAI's web search needs its Responses protocol, which the options base_url, "
                "seed and the penalties rule out. For a gateway, set OPENAI_BASE_URL instead."
            )
        protocol, lacks = "chat", lacks if is_stand_in else frozenset({"max_tokens"})
    elif name == "ollama" and not urlsplit(url).path:
        url += "/v1"
    elif name == "anthropic":
        url = url.removesuffix("/v1")  # It is a part of the protocol's path.
    if name == "azure" and not url.endswith("/v1"):
        url = f"{url.removesuffix('/openai')}/openai/v1"
    headers = options.get("extra_headers") or {}
    sdk_headers = name in _SDK_MAKERS and not (given or has_own_key)
    return Endpoint(provider, protocol, url, key, source, headers, sdk_headers, lacks, cloud)


def _needs_chat(options: Mapping[str, Any]) -> bool:
    """Whether an option is in use that the Responses protocol does not have."""
    names = "frequency_penalty", "presence_penalty"
    return "seed" in options or any(options.get(name) for name in names)


def _key_from_environment(model: str, provider: Provider) -> tuple[str | None, str]:
    for variable in provider.key_variables:
        if key := os.environ.get(variable, "").strip():
            if not fits_a_header(key):
                raise ConfigurationError(f"{variable} {UNSENDABLE}. Set it again.")
            return key, variable
    if not provider.needs_key:
        return None, ""
    raise ConfigurationError(f"The model '{model}' needs a key. Set {provider.key_variables[0]}.")


def _place(model: str, option: str, options: Mapping[str, Any]) -> str:
    """No region is a default, since it says where a client's data goes."""
    if given := options.get(option):
        return str(given)
    for variable in (variables := provider_of(model).place_variables[option]):
        if found := os.environ.get(variable, "").strip():
            if not re.fullmatch(PLACES[option], found):
                raise ConfigurationError(f"{variable} is not the name of a {option}.")
            return found
    raise ConfigurationError(
        f"The model '{model}' needs a {option}. Set {variables[0]}, or the option {option}."
    )


def _url_from_environment(model: str, provider: Provider, cloud: Cloud | None) -> str:
    variable, usual = provider.url_variable or "", provider.url
    if cloud and usual:
        wide = _WIDE_VERTEX_URLS.get(cloud.region) if cloud.name == "vertex" else None
        usual = wide or usual.format(region=cloud.region)
    if not (url := os.environ.get(variable, "").strip() or usual):
        raise ConfigurationError(f"The model '{model}' needs an address. Set {variable}.")
    if variable == "OLLAMA_HOST" and "://" not in url:  # Ollama itself takes a bare host there.
        url = f"http://{url}" if re.search(r":\d+(/|$)", url) else f"http://{url.rstrip('/')}:11434"
    if not is_http(url):
        raise ConfigurationError(f"{variable} must start with http:// or https://.")
    return url
