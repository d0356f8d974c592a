"""The simulator's swarm, and the tools that need a real thread or a real sandbox."""

import asyncio
import time

from swarmlog import Limits, ToolContext, tool
from tests.simulator import app

PAUSE = 0.03
"""Tools wait before and after their effect, so that faults fall on both sides of it."""
TOOL_SECONDS = 300


@tool(sandbox=Limits(timeout_ms=30_000), idempotent=True)
def measure(order: str) -> str:
    return f"measure {order}."


async def _pause(point):
    await asyncio.sleep(PAUSE * (point != "model"))


def swarm(ledger):
    def find_parcel(order, call_id):
        return app.result_of("post", order) if ledger.is_marked(f"effect-{call_id}") else None

    @tool(reconcile=find_parcel)
    def post(order: str, ctx: ToolContext) -> str:
        app.note_start(ledger, "post", order, ctx)
        time.sleep(PAUSE)
        ledger.mark(f"effect-{ctx.call_id}")
        time.sleep(PAUSE)
        return app.result_of("post", order)

    return app.swarm(ledger, _pause, TOOL_SECONDS, None, more_tools=[measure, post])
