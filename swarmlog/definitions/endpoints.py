"""Where a model's requests go, and with which key."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from swarmlog.definitions.checks import UNSENDABLE, fits_a_header, is_http
from swarmlog.definitions.providers import PROVIDERS, Provider, split_model
from swarmlog.events.errors import ConfigurationError

_SDK_MAKERS = ("anthropic", "openai")


class Endpoint(NamedTuple):
    provider: Provider
    protocol: str
    url: str
    key: str | None = None
    key_source: str = ""
    """Where the key came from, for errors to name."""
    headers: Mapping[str, str] = {}
    sdk_headers: bool = False
    """Whether it may get the headers that the SDK reads from the environment."""
    lacks: frozenset[str] = frozenset()

    def __repr__(self) -> str:
        return f"Endpoint({self.host!r})"

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]


def endpoint(model: str, options: Mapping[str, Any]) -> Endpoint:
    """Where a request goes. A key from the environment never goes to an address from options."""
    name, _ = split_model(model)
    provider = PROVIDERS[name]
    if provider.protocol == "mock":
        return Endpoint(provider, "mock", "")
    key, source, given = options.get("api_key"), "the option api_key", options.get("base_url")
    if not (key or given):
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
    headers, sdk_headers = options.get("extra_headers") or {}, name in _SDK_MAKERS and not given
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
