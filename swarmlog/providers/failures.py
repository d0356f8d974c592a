"""Turning a server's error response into an error that names the cause and holds no secret."""

import json
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from swarmlog.definitions.model import ProviderError
from swarmlog.definitions.providers import Endpoint, has_key_or_address, retirement
from swarmlog.events.errors import describe

_SHOWN = 1000
_STATUS_OF_KIND = {
    "invalid_request_error": 400,
    "context_length_exceeded": 400,
    "invalid_prompt": 400,
    "validationException": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "billing_error": 402,
    "insufficient_quota": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "model_not_found": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "throttlingException": 429,
}
_LASTING_KIND = re.compile("invalid|image|policy|mismatch")
_UNFIT = re.compile("image|multimodal")
_INVALID_REPLY_KINDS = frozenset({"tool_use_failed", "malformed_function_call"})
_TOO_LONG_KINDS = frozenset({"context_length_exceeded", "exceed_context_size_error"})
_TOO_LONG = re.compile(
    r"(prompt|input|request|conversation|messages?) (is |was |are )?too (long|large)"
    r"|max(imum)? (context|prompt|model|input|sequence) length"
    r"|(exceed|longer than|greater than|larger than|overflow)[^.]{0,40}"
    r"(context.(length|size|window|limit)|model.{0,3} token limit)"
    r"|context.(length|size|window|limit)[^.]{0,20}exceeded|context overflow"
    r"|(input|prompt) (token count|tokens|length)[^.]{0,30} exceed"
    r"|payload size exceeds|reduce the length of the messages|too many tokens:"
    r"|`inputs` (tokens \+|must have less)|'(messages|input)[^']*': (string|array) too long"
)
_NO_PATH = re.compile(r"^$|not.(found|allowed|implemented)|cannot post|url|endpoint|route|path")


class Rejected(Exception):
    """An error that a server sent: with an HTTP status, or without one from inside a reply."""

    def __init__(self, body: Any, status: int = 200, headers: Mapping[str, str] | None = None):
        error = body[0] if isinstance(body, list) and body else body
        if isinstance(error, dict):
            error = error.get("error") or error
        fields = error if isinstance(error, dict) else {"message": error or ""}
        self.said = _text(fields.get("message", fields))
        metadata = fields.get("metadata")
        if isinstance(metadata, dict) and metadata.get("raw"):
            # OpenRouter's own message says only that the provider behind it has failed.
            self.said = f"{self.said}: {_inner_message(metadata['raw'])}"
        self.kinds = [str(fields[name]) for name in ("code", "type") if fields.get(name)]
        self.status = _status_meant(self.kinds) if status == 200 else status
        self.headers = headers or {}
        self.retry_after = _retry_after(self.headers, fields.get("details"))
        self.invalid_reply = None
        """Where the provider has refused its own model's reply, the cause and that reply."""
        if _INVALID_REPLY_KINDS & {*self.kinds} or fields.get("failed_generation"):
            self.invalid_reply = self.said[:_SHOWN]
            if written := fields.get("failed_generation"):
                self.invalid_reply += f"\nYou wrote: {_text(written)}"
        self.of_request = status in (400, 422)
        """Whether the request was turned down for its form, before any of a reply came."""
        said = self.said.lower()
        self.of_path = (
            status in (404, 405, 501) and "model" not in said and bool(_NO_PATH.search(said))
        )
        """Whether the server has nothing at that path."""
        # OpenAI answers 429 to a request that is larger than a whole minute's allowance.
        is_length = "request too large" in said if self.status == 429 else _TOO_LONG.search(said)
        self.too_long = bool(self.status == 413 or is_length or _TOO_LONG_KINDS & {*self.kinds})
        is_unfit = self.status in (400, 415, 422) or bool(_UNFIT.search(said))
        self.of_content = is_unfit and not self.too_long
        """Whether what the messages hold, other than their length, may be the cause."""

    def explained(self, model: str, endpoint: Endpoint) -> ProviderError:
        status = self.status
        said = " ".join(masked(self.said, endpoint).split())[:_SHOWN].rstrip(".")
        message = f"{endpoint.host} answered with error {status}{': ' if said else ''}{said}."
        if self.too_long:
            return ProviderError(message, too_long=True)
        if status in (401, 403) or (status == 400 and "api key" in said.lower()):
            message += f" {_key_advice(endpoint)}"
        elif 300 <= status < 400:
            message += " Redirects are not followed, so give the final address."
        elif self.of_path and endpoint.url != endpoint.provider.url and not endpoint.cloud:
            message += " Check the address: most end in /v1, and have nothing after it."
        elif status in (404, 410) or (status == 400 and "model" in said.lower()):
            message += retirement(model)
        transient = status in (408, 409, 429) or (status >= 500 and status != 501)
        if "insufficient_quota" in self.kinds or self.headers.get("x-should-retry") == "false":
            transient = False
        return ProviderError(message, transient, self.retry_after)


def _key_advice(endpoint: Endpoint) -> str:
    if endpoint.key:
        return f"Check the key in {endpoint.key_source}."
    if endpoint.cloud and endpoint.cloud.uses_credentials:
        return "Check the cloud's credentials on this machine, and their access to the model."
    if has_key_or_address({"extra_headers": endpoint.headers}):
        return "Check the key in the option extra_headers."
    if endpoint.key_source:
        return "No key was sent: with a base_url, give the option api_key."
    return f"No key was sent. Set {endpoint.provider.key_variables[0]}."


def _text(said: Any) -> str:
    return said if isinstance(said, str) else json.dumps(said, ensure_ascii=False)


def _inner_message(raw: Any) -> str:
    with suppress(ValueError, TypeError):
        raw = json.loads(raw)
    return Rejected(raw).said


def window_full() -> ProviderError:
    return ProviderError("The request left no room for a reply in the window.", too_long=True)


def _status_meant(kinds: list[str]) -> int:
    for kind in kinds:
        if re.fullmatch("[45][0-9][0-9]", kind):
            return int(kind)
        if kind in _STATUS_OF_KIND:
            return _STATUS_OF_KIND[kind]
    return 400 if _LASTING_KIND.search(" ".join(kinds)) else 500


def _retry_after(headers: Mapping[str, str], details: Any) -> float | None:
    for detail in details if isinstance(details, list) else ():  # Gemini sends no header.
        delay = str(detail.get("retryDelay")) if isinstance(detail, dict) else ""
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?s", delay):
            return float(delay[:-1])
    for name, unit in ("retry-after-ms", 0.001), ("retry-after", 1):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value := headers.get(name, "")):
            return float(value) * unit
    date = parsedate_tz(headers.get("retry-after", ""))
    return max(0.0, mktime_tz(date) - time.time()) if date else None


class Disconnected(ProviderError):
    def __init__(self, endpoint: Endpoint, error: BaseException) -> None:
        cause = describe(error.__cause__ or error).rstrip(".")
        transient = "CERTIFICATE_VERIFY_FAILED" not in cause
        super().__init__(f"The connection to {endpoint.host} failed: {cause}.", transient)


def masked(text: str, endpoint: Endpoint) -> str:
    """Hide secrets in an error, which is stored. Servers quote the key that they refuse."""
    return without_keys(text, endpoint.key, endpoint.headers)


def without_keys(text: str, key: str | None, headers: Mapping[str, str]) -> str:
    values = [key or "", *headers.values()]
    for variable in "ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS":
        values += [line.partition(":")[2] for line in os.environ.get(variable, "").splitlines()]
    for secret in sorted({word for each in values for word in each.split()}, key=len, reverse=True):
        # A short one, such as "x", is also a part of ordinary words.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, "[hidden]", text)
    # When AWS refuses a signature, it quotes the headers that were signed.
    text = re.sub(r"(?<=x-amz-security-token:)[\w+/=]+", "[hidden]", text)
    return re.sub(r"(?<![\w-])[\w-]+\*{3,}[\w-]*", "[hidden]", text)
