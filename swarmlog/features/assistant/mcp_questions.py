"""An MCP server's question to the user, which the protocol calls an elicitation."""

import asyncio
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from swarmlog.definitions.context import Question, ToolContext
from swarmlog.definitions.schemas import misfit
from swarmlog.events.plain import well_formed

if TYPE_CHECKING:
    from mcp import types

_MAX_TRIES = 3
_LINGER_SECONDS = 60
"""A server may go on with a call for this long after it was told to stop."""
_YES_OR_NO = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


@dataclass(eq=False)
class _Call:
    context: ToolContext
    questions: set[asyncio.Task["types.ElicitResult"]] = field(default_factory=set)


_current: ContextVar[_Call | None] = ContextVar("call", default=None)


class Askers:
    """The calls under way on one connection, which all clients share."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._in_doubt_until = 0.0

    @contextmanager
    def calling(self, context: ToolContext) -> Iterator[None]:
        self._calls.append(call := _Call(context))
        token = _current.set(call)
        try:
            yield
        except asyncio.CancelledError:
            if not call.questions:
                self._in_doubt_until = time.monotonic() + _LINGER_SECONDS
            raise
        finally:
            _current.reset(token)
            self._calls.remove(call)
            for each in call.questions:
                each.cancel()

    async def answer(
        self, context: object, params: "types.ElicitRequestParams"
    ) -> "types.ElicitResult | types.ErrorData":
        """Before 2026, stdio and SSE do not say which call asks. It is never guessed."""
        from mcp import types

        if (call := _current.get() or self._only_one_at_work()) is None or call not in self._calls:
            why = "The user was not asked, since it is not known which call is asking. Call again."
            return types.ErrorData(code=types.INVALID_REQUEST, message=why)
        call.questions.add(asking := asyncio.create_task(_answer(call.context, params)))
        try:
            await asyncio.wait([asking])
            return types.ElicitResult(action="cancel") if asking.cancelled() else asking.result()
        finally:
            call.questions.discard(asking)
            asking.cancel()

    def _only_one_at_work(self) -> _Call | None:
        at_work = [each for each in self._calls if not each.questions]
        return at_work[0] if len(at_work) == 1 and time.monotonic() > self._in_doubt_until else None


async def _answer(
    context: ToolContext, params: "types.ElicitRequestParams"
) -> "types.ElicitResult":
    from mcp.types import ElicitResult

    schema = dict(getattr(params, "requested_schema", {}))
    details = {"url": params.url} if params.mode == "url" else {"schema": schema}
    text = params.message
    for _ in range(_MAX_TRIES):
        assert context._ask
        given = await context._ask(Question(well_formed(text), well_formed(details)))
        if given.outcome != "ok":
            is_denied = given.outcome == "denied" and not given.expired
            return ElicitResult(action="decline" if is_denied else "cancel")
        if not schema.get("properties"):  # It asks only for consent.
            if _YES_OR_NO.get(given.content.strip().lower()) is False:
                return ElicitResult(action="decline")
            return ElicitResult(action="accept", content=None if params.mode == "url" else {})
        form = _form(given.content, schema["properties"])
        if (fault := misfit(form, schema | {"type": "object"})) is None:
            with suppress(ValueError):
                return ElicitResult(action="accept", content=form)
        text = f"{params.message}\nThat answer did not fit. {fault or 'Give plain values.'}"
    return ElicitResult(action="cancel")


def _form(answer: str, fields: dict[str, Any]) -> Any:
    """An answer is the form in JSON or, if the form has one field, that field's value."""
    value: Any = answer
    with suppress(ValueError, RecursionError):
        value = json.loads(answer)
    if isinstance(value, dict) or len(fields) > 1:
        return value
    ((name, only),) = fields.items()
    if only.get("type") == "boolean":
        value = _YES_OR_NO.get(answer.strip().lower(), value)
    return {name: answer if only.get("type") == "string" else value}
