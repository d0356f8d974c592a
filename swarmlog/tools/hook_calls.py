"""Calling hooks, checks and adapters. One that decides fails closed; other faults are logged."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from swarmlog.definitions.context import TurnContext, UnstoredValueLost
from swarmlog.definitions.hooks import bind
from swarmlog.events.errors import Outage, RuntimeClosed, SwarmlogError, describe
from swarmlog.tools import user_code

logger = logging.getLogger("swarmlog")


class HookFailed(SwarmlogError):
    pass


class HookCaller(NamedTuple):
    context: TurnContext
    timeout: float

    async def decide(self, title: str, function: Callable[..., Any], /, **ordered: Any) -> Any:
        """`title` starts a sentence."""
        try:
            async with asyncio.timeout(self.timeout) as limit:
                self.context.check_deps(bound := bind(function, ordered, self._named()))
                return await user_code.call(bound)
        except (RuntimeClosed, Outage, UnstoredValueLost):
            raise
        except Exception as error:
            cause = (
                f"took over {self.timeout:g} s." if limit.expired() else f"raised {describe(error)}"
            )
            raise HookFailed(f"{title} {cause}") from error

    async def decide_each(
        self, title: str, function: Callable[..., Any], cases: Sequence[Mapping[str, Any]]
    ) -> list[Any]:
        """Many small decisions share one thread and one time limit."""

        async def finish(results: list[Any]) -> list[Any]:
            try:
                return [await each if inspect.isawaitable(each) else each for each in results]
            finally:  # After a failure, the remaining coroutines would warn that they never ran.
                for each in filter(inspect.iscoroutine, results):
                    each.close()

        def start() -> Awaitable[list[Any]]:
            calls = [bind(function, each, named) for each in cases]
            self.context.check_deps(calls[0])
            return finish([each() for each in calls])

        named = self._named()
        return list(await self.decide(title, start)) if cases else []

    def _named(self) -> dict[str, Any]:
        ctx = self.context
        named = {name: getattr(ctx, name) for name in ("session", "client", "agent", "swarm")}
        return named | {"ctx": ctx, "context": ctx}

    async def notify(self, title: str, function: Callable[..., Any], /, **ordered: Any) -> None:
        try:
            # A function that is only told decides nothing, so it is called without `deps` too.
            told = self._replace(context=replace(self.context, _deps_lost=None))
            await told.decide(title, function, **ordered)
        except SwarmlogError as error:
            about = {"session": self.context.session, "turn": self.context.turn}
            logger.error("%s", error, exc_info=error.__cause__, extra=about)
