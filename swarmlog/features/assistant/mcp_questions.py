"""An MCP server's question to the user, which the protocol calls an elicitation."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from swarmlog.definitions.context import Question, ToolContext
from swarmlog.definitions.schemas import misfit
from swarmlog.events.plain import well_formed

if TYPE_CHECKING:
    from mcp import types

_MAX_TRIES = 3
_YES_OR_NO = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


@dataclass(eq=False)
class _Call:
    context: ToolContext
    open_questions: int = 0


_current: ContextVar[_Call | None] = ContextVar("call", default=None)


class Askers:
    """The calls under way on one connection, which all clients share."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []

    @contextmanager
    def calling(self, context: ToolContext) -> Iterator[None]:
        self._calls.append(call := _Call(context))
        token = _current.set(call)
        try:
            yield
        finally:
            _current.reset(token)
            self._calls.remove(call)

    async def answer(
        self, context: object, params: "types.ElicitRequestParams"
    ) -> "types.ElicitResult | types.ErrorData":
        """Before 2026, stdio and SSE do not say which call asks. It is never guessed."""
        from mcp import types

        known = _current.get()
        suspects = [known] if known else [it for it in self._calls if not it.open_questions]
        if len(suspects) != 1 or (call := suspects[0]) not in self._calls:
            why = "The user was not asked, since it is not known which call is asking. Call again."
            return types.ErrorData(code=types.INVALID_REQUEST, message=why)
        call.open_questions += 1
        try:
            return await _answer(call.context, params)
        finally:
            call.open_questions -= 1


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
    ((name, field),) = fields.items()
    if field.get("type") == "boolean":
        value = _YES_OR_NO.get(answer.strip().lower(), value)
    return {name: answer if field.get("type") == "string" else value}
