"""A policy: checks on what clients send, and on what they are given."""

from collections.abc import Callable
from typing import Any

from swarmlog.definitions.checks import check_line, check_seconds, check_type
from swarmlog.definitions.context import TurnContext
from swarmlog.definitions.state import State
from swarmlog.events import ambient
from swarmlog.events.errors import ConfigurationError


class Policy:
    """A guardrail, which checks what clients send and what they are given.

    See `docs/guides/adding-guardrails.md`.

    Args:
        check_input: A function of a client's text and a `TurnContext`, which returns true to allow
            the text.
        check_output: The same kind of function, for the agent's text. No text is streamed before it
            has passed.
        message: What a client is told when the policy refuses: a string, or a function of `text`
            and `ctx`. By default, the setting `ban_message`.
        autoban: Whether a client whose message is refused is also banned. By default, the setting
            `autoban`.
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
        """Make a policy that allows a client at most `messages` messages in `per` seconds.

        It counts the messages in all of the client's sessions.
        """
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
