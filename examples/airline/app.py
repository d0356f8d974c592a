"""An airline's desk that cancels flights, in the three versions that `demo.py` deploys."""

from datetime import timedelta
from typing import Any

from swarmlog import Agent, Flow, State, Swarm, Tool, ToolContext, tool, workflow


@tool
def freeze(booking: str) -> None:
    print(f"  {booking} is frozen.")


@tool
def unfreeze(booking: str) -> None:
    print(f"  {booking} is valid again.")


@tool(approval=True)
async def refund(booking: str, ctx: ToolContext) -> str:
    await ctx.state("refunds").update(lambda bookings: [*bookings, booking])
    return f"{booking} is refunded."


@tool(approval=True)
async def refund_by_method(booking: str, ctx: ToolContext) -> str:
    await ctx.state("refunds").update(lambda paid: paid | {"card": [*paid["card"], booking]})
    return f"{booking} is refunded to the card."


def by_method(bookings: list[str], from_version: int) -> dict[str, list[str]]:
    return {"card": bookings, "voucher": []}


def desk(version: str, hold: Tool[..., Any], pay: Tool[..., Any], refunds: State) -> Swarm:
    @workflow
    async def cancel_flight(flow: Flow, booking: str) -> str:
        """Cancel a flight and refund it."""
        await flow.call(hold, {"booking": booking}, undo=unfreeze)
        if await flow.wait("airline", timeout=timedelta(days=2)) != "confirmed":
            raise RuntimeError("The airline refused.")
        return str(await flow.call(pay, {"booking": booking}))

    agent = Agent("desk", "mock/echo", tools=[cancel_flight])
    return Swarm("airline", [agent], states=[refunds], version=version)


first = desk("1", freeze, refund, State("refunds", []))

# Version 2 renames a tool, and keeps the refunds by method of payment.
NO_REFUNDS: dict[str, list[str]] = {"card": [], "voucher": []}
new_refund = tool(refund_by_method.function, name="refund", approval=True)
careless = desk(
    "2",
    tool(freeze.function, name="hold_booking"),
    new_refund,
    State("refunds", NO_REFUNDS, version=2),
)
second = desk(
    "2",
    tool(freeze.function, name="hold_booking", former_names=["freeze"]),
    new_refund,
    State("refunds", NO_REFUNDS, version=2, migrate=by_method),
)
