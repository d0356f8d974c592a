"""A model's options: checking them, layering them, and keeping their secrets apart."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from swarmlog.definitions.checks import UNSENDABLE, fits_a_header, is_http, not_a_flag, problems
from swarmlog.definitions.providers import (
    PLACES,
    PORTABLE,
    SECRET_OPTIONS,
    provider_of,
    split_model,
)
from swarmlog.events.errors import ConfigurationError
from swarmlog.events.plain import to_plain

_SEARCHERS = "Use a model of 'anthropic' or 'openai', or give the agent a tool that searches."
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_NUMBERS = (
    *("max_tokens", "temperature", "top_p", "top_k", "seed"),
    *("frequency_penalty", "presence_penalty"),
)


class Options(BaseModel):
    """Every option of any provider."""

    model_config = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)

    base_url: str | None = None
    api_key: str | None = None
    region: str | None = Field(default=None, pattern=PLACES["region"])
    project: str | None = Field(default=None, pattern=PLACES["project"])
    extra_headers: dict[str, str] | None = None
    extra_body: dict[str, Any] | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    top_k: int | None = Field(default=None, ge=0)
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    stop: list[str] | None = None
    seed: int | None = None
    reasoning_effort: str | None = None
    thinking: dict[str, Any] | None = None
    prompt_cache: bool | None = None
    web_search: bool | None = None

    _numbers = field_validator(*_NUMBERS, mode="before")(not_a_flag)

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_several(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else stop

    @field_validator("api_key")
    @classmethod
    def _sendable_key(cls, key: str | None) -> str | None:
        if key and not fits_a_header(key.strip()):
            raise ValueError(f"It {UNSENDABLE}")
        return key and key.strip()

    @field_validator("extra_headers")
    @classmethod
    def _sendable_headers(cls, headers: dict[str, str] | None) -> dict[str, str] | None:
        for name, value in (headers or {}).items():
            if not _HEADER_NAME.fullmatch(name):
                raise ValueError("A header's name can have no space, colon or the like")
            if not fits_a_header(value.strip()):
                raise ValueError(f"'{name}' {UNSENDABLE}")
        return headers and {name: value.strip() for name, value in headers.items()}

    @field_validator("base_url")
    @classmethod
    def _holds_no_secret(cls, url: str | None) -> str | None:
        url = url and url.strip()
        parts = urlsplit(url or "")
        if url and not is_http(url):
            raise ValueError("It must start with http:// or https://")
        if "@" in parts.netloc or parts.query:
            raise ValueError("It is stored, so put credentials in api_key or extra_headers")
        return url


def check_options(model: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options as plain values. Raises if the model's provider lacks one of them."""
    name, _ = split_model(model)
    offered = provider_of(model).options
    try:
        typed = Options.model_validate(dict(options))
        checked: dict[str, Any] = to_plain(typed.model_dump(exclude_none=True))
    except ValidationError as error:
        raise ConfigurationError(problems(error, "option", offered)) from None
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"Options must be plain data: {error}.") from None
    if "web_search" not in offered and checked.pop("web_search", False):
        raise ConfigurationError(f"Provider '{name}' has no web search. {_SEARCHERS}")
    if lacking := sorted(checked.keys() - offered):
        raise ConfigurationError(
            f"Provider '{name}' has no option '{lacking[0]}'. It has: {', '.join(sorted(offered))}."
        )
    return checked


def merge_options(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Merge two layers of options. Secrets are dropped if the upper layer changes `base_url`."""
    if above.get("base_url", below.get("base_url")) != below.get("base_url"):
        below = without_secrets(below)
    return {**below, **above}


def without_secrets(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in SECRET_OPTIONS}


def carry_options(options: Mapping[str, Any], source: str, target: str) -> dict[str, Any]:
    """Return the options of the model `source` that still apply when `target` replaces it."""
    if split_model(source)[0] == split_model(target)[0]:
        return dict(options)
    return {name: value for name, value in options.items() if name in PORTABLE}
