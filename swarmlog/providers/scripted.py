"""Models that need no network and no key: `ScriptedModel` for tests, and `mock/…`."""

import asyncio
import inspect
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from swarmlog.definitions.model import Completion, ProposedCall, ProviderError
from swarmlog.events.plain import to_text
from swarmlog.events.values import Usage
from swarmlog.projections.request import ModelRequest

_ECHOED = 500
_BLANKS = {"string": "", "integer": 0, "number": 0, "boolean": False, "null": None}


def call(tool: str, /, **arguments: Any) -> ProposedCall:
    """Make a reply for a `ScriptedModel` in which the model calls a tool with these arguments."""
    return ProposedCall(tool, to_text(arguments))


class ScriptedModel:
    """A stand-in for a model, which gives the replies that you choose.

    A reply is a string, a `call(...)`, a list of those, a dictionary, which is sent as JSON, or an
    exception for the model call to fail with.

    Args:
        script: A list of replies, or a sync or async function that takes a `ModelRequest` and
            returns a reply. With a list, each session gets the first item as its first reply, and
            so on. A session keeps its place in the list across restarts.
        delay: The seconds to wait before each reply.
        word_delay: The seconds to wait between words, which are then streamed one by one.
    """

    _is_scripted = True

    def __init__(
        self,
        script: Sequence[Any] | Callable[[ModelRequest], Any],
        *,
        delay: float = 0,
        word_delay: float = 0,
    ) -> None:
        self._script = [script] if isinstance(script, str) else script
        self._delay = delay
        self._word_delay = word_delay

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> Completion:
        if self._delay:
            await asyncio.sleep(self._delay)
        completion = _completion(await self._next(request), request)
        if self._word_delay:
            for word in re.findall(r"\s*\S+|\s+", completion.text):
                on_text(word)
                await asyncio.sleep(self._word_delay)
        elif completion.text:
            on_text(completion.text)
        return completion

    async def _next(self, request: ModelRequest) -> Any:
        if callable(self._script):
            reply = self._script(request)
            return await reply if inspect.isawaitable(reply) else reply
        if request.number > len(self._script):
            raise ProviderError(
                f"The script has {len(self._script)} replies, and was asked for one more."
            )
        return self._script[request.number - 1]


def _completion(reply: Any, request: ModelRequest) -> Completion:
    if isinstance(reply, BaseException):
        raise reply
    if isinstance(reply, Completion):
        return reply
    parts = reply if isinstance(reply, list) else [reply]
    calls = tuple([part for part in parts if isinstance(part, ProposedCall)])
    text = "".join([to_text(part) for part in parts if not isinstance(part, ProposedCall)])
    read = len(request.system) + sum([len(message.text) for message in request.messages])
    written = len(text) + (len(json.dumps(calls)) if calls else 0)
    # The usage is an estimate, of one token for every four characters.
    usage = Usage(input_tokens=read // 4 + 1, output_tokens=written // 4 + 1)
    return Completion(text, calls, usage=usage)


class MockModel:
    """Repeats the last message, or, given an output schema, fills it with blanks."""

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> Completion:
        if request.output:
            text = to_text(_blank(request.output, request.output.get("$defs", {})))
        else:
            text = f"You said: {request.messages[-1].text[:_ECHOED]}"
        on_text(text)
        return _completion(text, request)


def _blank(schema: Mapping[str, Any], definitions: Mapping[str, Any]) -> Any:
    if "$ref" in schema:
        return _blank(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return _blank(choices[-1], definitions)
    if "const" in schema or "enum" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    if schema.get("type") == "object":
        fields = schema.get("properties", {})
        return {name: _blank(fields[name], definitions) for name in schema.get("required", ())}
    return [] if schema.get("type") == "array" else _BLANKS.get(schema.get("type", "null"))
