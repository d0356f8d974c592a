"""A policy: checks on what clients send, and on what they are given."""

from collections.abc import Callable
from typing import Any

from swarmlog.definitions.checks import check_line, check_seconds, check_type
from swarmlog.definitions.context import TurnContext
from swarmlog.definitions.state import State
from swarmlog.events import ambient
from swarmlog.events.errors import ConfigurationError


class Policy:
    """A guardrail: it checks what clients send, and what they are given.

    Args:
        check_input: Takes the text and a `TurnContext`, and returns true to allow it.
        check_output: The same for the agent's text, none of which is streamed before it passes.
        message: What a refused client is told: text, or a function of `text` and `ctx`. By default,
            the setting `ban_message`.
        autoban: Whether a refused input bans the client. By default, the setting `autoban`.
    """

    def __init__(
        self,
        name: str,
        check_input: Callable[..., Any] | None = None,
        check_output: Callable[..., Any] | None = None,
        message: str | Callable[..., Any] | None = None,
        autoban: bool | None = None,
    ) -> None:
        self.name = check_line(name, "a policy")
        of = f"of policy '{name}'"
        for role, check in (("check_input", check_input), ("check_output", check_output)):
            if check is not None and not callable(check):
                raise ConfigurationError(f"{role} {of} must be a function.")
        check_type(message, str | Callable | None, f"The message {of}", "text or a function")
        check_type(autoban, bool | None, f"autoban {of}", "True or False")
        self.check_input, self.check_output = check_input, check_output
        self.message, self.autoban = message, autoban
        self.states: tuple[State, ...] = ()

    def __repr__(self) -> str:
        return f"Policy({self.name!r})"

    @classmethod
    def rate_limit(
        cls,
        messages: int,
        per: float = 60,
        *,
        name: str = "rate-limit",
        message: str | Callable[..., Any] = "You are writing too fast. Please wait a moment.",
        autoban: bool = False,
    ) -> "Policy":
        """Allow a client at most `messages` messages in any `per` seconds, across its sessions."""
        if type(messages) is not int or messages < 1:
            raise ConfigurationError(f"A rate limit needs 1 or more messages, not {messages!r}.")
        check_seconds(per, "The period of a rate limit")
        state = State.built_in(f"rate:{name}", [], "client", persist=True)
        policy = cls(name, _RateLimit(state.name, messages, per).check, None, message, autoban)
        policy.states = (state,)
        return policy


class _RateLimit:
    """Counts in runs of `[first time, last time, messages]`, so that its state stays small."""

    _RUNS = 20

    def __init__(self, state: str, messages: int, per: float) -> None:
        self._state, self._messages, self._per = state, messages, per

    async def check(self, text: str, ctx: TurnContext) -> bool:
        allowed = False

        def counted(runs: list[list[float]]) -> list[list[float]]:
            nonlocal allowed
            now = ambient.now()
            recent = [run for run in runs if run[1] > now - self._per]
            allowed = sum(run[2] for run in recent) < self._messages
            if not allowed:
                return runs
            if recent and now - recent[-1][0] < self._per / self._RUNS:
                return [*recent[:-1], [recent[-1][0], now, recent[-1][2] + 1]]
            return [*recent, [now, now, 1]]

        await ctx.state(self._state).update(counted)
        return allowed
