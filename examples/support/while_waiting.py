"""The chat goes on while a refund waits for a manager, who corrects it in another runtime.

python examples/support/while_waiting.py
"""

import asyncio
import tempfile
from contextlib import chdir
from datetime import timedelta

from app import APPROVAL_LIMIT, find_order, find_payment, model, payments, refund
from screen import heading, note, say, signature

from swarmlog import Agent, Approval, Runtime, tool


def needs_a_manager(amount: float) -> Approval | None:
    approval = Approval(reason=f"It is over ${APPROVAL_LIMIT}.", expires=timedelta(days=2))
    return approval if amount > APPROVAL_LIMIT else None


patient_refund = tool(
    refund.function, reconcile=find_payment, approval=needs_a_manager, background=True
)
desk = Agent(
    "desk",
    model,
    instructions=(
        "You are the desk of a kitchenware shop. Look orders up with find_order, and pay a damaged "
        "order's full price back with refund at once. Answer in one or two plain sentences."
    ),
    tools=[find_order, patient_refund],
)


async def main() -> None:
    heading(1, "A refund waits, and the chat goes on")
    async with Runtime(desk, "log.db", "inline") as runtime:
        for text in ["My mixer is dented. Please refund order 1044.", "And where is order 1043?"]:
            say("customer", text, "cyan")
            say("desk", (await runtime.session("customer").send(text)).text)

    heading(2, "A manager decides, after a restart")
    async with Runtime(desk, "log.db", "inline") as runtime:
        for call in await runtime.pending(kind="approval"):
            note(f"{signature(call.tool, call.arguments)} waits. {call.reason}", "queue")
            session, corrected = runtime.session(call.session), call.arguments | {"amount": 80}
            await session.say("The mixer works, so I can offer you $80 for the dent.", by="Ann")
            say("Ann", (await session.history())[-1].text)
            say("desk", (await session.approve(call.call_id, by="Ann", arguments=corrected)).text)
    note(
        ", ".join(f"${each['amount']:.2f} for order {each['order']}" for each in payments()), "bank"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):  # The bank's ledger is there too.
        asyncio.run(main())
