"""Calling hooks, checks and adapters, and interpreting what they return.

A function that decides something fails closed, also if its answer is ambiguous. The failure of one
that only observes is logged.
"""

import asyncio
import inspect
import logging
import math
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence, Sized
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from swarmlog.definitions.context import TurnContext, UnstoredValueLost
from swarmlog.definitions.hooks import bind, parameters_of, takes_tenant, without_tenant
from swarmlog.events.errors import Outage, RuntimeClosed, SwarmlogError, describe
from swarmlog.events.failures import code_of, with_code
from swarmlog.events.tenants import unqualified
from swarmlog.tools import user_code

logger = logging.getLogger("swarmlog")

_OFFERED = ("session", "client", "agent", "swarm", "tenant")


class HookFailed(SwarmlogError):
    """A hook, a policy's check or an adapter raised, timed out or returned an unusable value."""


class HookCaller(NamedTuple):
    context: TurnContext
    timeout: float

    async def decide(self, title: str, function: Callable[..., Any], /, **ordered: Any) -> Any:
        """Call a function whose result matters. `title` starts the message of `HookFailed`."""
        return await self._call(title, lambda: self._bound(function, ordered))

    async def with_context(self, title: str, function: Callable[..., Any]) -> Any:
        """As `decide`, for a function that takes the context under any name, or else nothing."""
        given = (self.context,) if parameters_of(function) else ()
        return await self._call(title, lambda: partial(function, *given))

    async def _call(self, title: str, binding: Callable[[], Callable[[], Any]]) -> Any:
        try:
            async with asyncio.timeout(self.timeout) as limit:
                self.context.check_deps(bound := binding())
                return await user_code.call(bound, self.timeout)
        except (RuntimeClosed, Outage, UnstoredValueLost):
            raise
        except Exception as error:
            cause = (
                f"took over {self.timeout:g} s." if limit.expired() else f"raised {describe(error)}"
            )
            code = "timeout" if limit.expired() else code_of(error)
            raise with_code(code, HookFailed(f"{title} {cause}")) from error

    async def decide_each(
        self, title: str, function: Callable[..., Any], cases: Sequence[Mapping[str, Any]]
    ) -> list[Any]:
        """Call a function for each case, all in one thread and under one time limit."""

        async def finish(results: list[Any]) -> list[Any]:
            try:
                return [await each if inspect.isawaitable(each) else each for each in results]
            finally:  # After a failure, the remaining coroutines would warn that they never ran.
                for each in filter(inspect.iscoroutine, results):
                    each.close()

        def start() -> Awaitable[list[Any]]:
            calls = [self._bound(function, each) for each in cases]
            self.context.check_deps(calls[0])
            return finish([each() for each in calls])

        return list(await self.decide(title, start)) if cases else []

    def _bound(self, function: Callable[..., Any], ordered: Mapping[str, Any]) -> Callable[[], Any]:
        ctx = self.context
        if ctx.tenant is not None:
            ordered = {name: unqualified(each) for name, each in ordered.items()}
        named = {name: getattr(ctx, name) for name in _OFFERED}
        return bind(function, ordered, named | {"ctx": ctx, "context": ctx})

    async def ask(self, title: str, function: Callable[..., Any], /, **ordered: Any) -> Any:
        """Call an adapter. In a tenant, it must be able to tell that one from the others."""
        if self.context.tenant is not None and not takes_tenant(function):
            raise with_code("adapter", HookFailed(without_tenant(title)))
        return await self.decide(title, function, **ordered)

    async def deliver(self, title: str, function: Callable[..., Any], /, **ordered: Any) -> None:
        """Call an adapter's `set`, which is called again if this raises.

        A thread cannot be cancelled, and has no time limit, lest it overwrite a later change.
        """
        timeout = self.timeout if inspect.iscoroutinefunction(function) else math.inf
        await self.observing()._replace(timeout=timeout).ask(title, function, **ordered)

    def observing(self) -> "HookCaller":
        """An observer decides nothing, so it is called even if `deps` were lost."""
        return self._replace(context=replace(self.context, _deps_lost=None))

    async def notify(self, title: str, function: Callable[..., Any], /, **ordered: Any) -> None:
        try:
            await self.observing().decide(title, function, **ordered)
        except SwarmlogError as error:
            about = {"session": self.context.session, "turn": self.context.turn}
            logger.error("%s", error, exc_info=error.__cause__, extra=about)


def objection(title: str, answer: object) -> str | None:
    """Return None if a check allows, or else its reason, which may be empty."""
    if isinstance(answer, str):
        return answer
    if (allows := _truth(answer)) is None:
        raise _unclear(title, answer, "True to allow, and False or a reason as text to refuse")
    return None if allows else ""


def output_fault(title: str, answer: object) -> str | None:
    """Interpret `validate_output`. A match or a count is ambiguous: it could be one of faults."""
    if answer is None or isinstance(answer, str):
        return answer or None
    if not _is_flag(answer):
        raise _unclear(title, answer, "None if the text is valid, or else the reason as text")
    return None if answer else ""


def passes_filter(title: str, answer: object) -> bool:
    """Interpret a filter's answer. Empty text, as `message.text and ...` gives, means no."""
    if isinstance(answer, Sized) and not len(answer):
        return False
    if (keeps := _truth(answer)) is None:
        raise _unclear(title, answer, "True or False")
    return keeps


def _is_flag(answer: object) -> bool:
    kind = type(answer)
    return kind is bool or (kind.__module__ == "numpy" and kind.__name__ in ("bool", "bool_"))


def _truth(answer: object) -> bool | None:
    is_bit = type(answer) is int and answer in (0, 1)
    is_plain = answer is None or is_bit or _is_flag(answer) or isinstance(answer, re.Match)
    return bool(answer) if is_plain else None


def _unclear(title: str, answer: object, wanted: str) -> HookFailed:
    return HookFailed(
        f"{title} returned a value of type {type(answer).__name__}, whose meaning is not plain. "
        f"Return {wanted}."
    )
