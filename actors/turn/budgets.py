"""Token budgets. They are checked before each model call, so the last call may pass the mark."""

import math

from swarmlog.actors.turn.step_context import StepContext
from swarmlog.definitions.model import ProviderError
from swarmlog.events import ambient
from swarmlog.events.failures import with_code
from swarmlog.events.log import session_stream
from swarmlog.events.values import FailureCode
from swarmlog.projections.loading import load_state
from swarmlog.projections.state import SessionState

_CODES: dict[str, FailureCode] = {"client": "client_budget", "tenant": "tenant_budget"}
_QUICK_ROWS = 5000
_SECONDS_PER_ROW = 2e-5
"""A sum of more rows is used again for so long, so that summing takes a flat share of the time."""


async def over_budget(ctx: StepContext, state: SessionState) -> ProviderError | None:
    """Why no further model call may be made, if none may.

    A child is held to its own budgets and to those of every session above it. What it spends
    reaches their streams only when it ends, so here it is added on the way up.
    """
    line = await _lineage(ctx, state)
    unreported = sum(each.tokens for each in line if each.parent)
    below = 0
    for each in line:
        settings = ctx.settings(each)
        spent = {"turn": each.turn.usage.total + below, "session": each.tokens + below}
        if settings.client_token_budget:
            spent["client"] = await ctx.log.tokens(state.swarm, state.client) + unreported
        if settings.tenant_token_budget and state.tenant is not None:
            spent["tenant"] = await _tenant_tokens(ctx, state.swarm, state.tenant) + unreported
        for scope, tokens in spent.items():
            if (budget := getattr(settings, f"{scope}_token_budget")) and tokens >= budget:
                error = ProviderError(
                    f"The {scope} has used {tokens:,} tokens, and its budget is {budget:,} "
                    f"({scope}_token_budget)."
                )
                return with_code(_CODES.get(scope, "budget"), error)
        below += each.tokens
    return None


async def _tenant_tokens(ctx: StepContext, swarm: str, tenant: str) -> int:
    tokens, until = ctx.host.tenant_tokens.get(tenant, (0, -math.inf))
    if ambient.monotonic() >= until:
        tokens, rows = await ctx.log.tenant_tokens(swarm, tenant)
        if rows > _QUICK_ROWS:
            ctx.host.tenant_tokens[tenant] = tokens, ambient.monotonic() + rows * _SECONDS_PER_ROW
    return tokens


async def _lineage(ctx: StepContext, state: SessionState) -> list[SessionState]:
    line = [state]
    while parent := line[-1].parent:
        line.append(await load_state(ctx.log, session_stream(parent)))
    return line
