"""A shop's support desk: triage with an FAQ, billing with refunds, and a person to take over.

    agents chat --app examples/support/app.py:swarm

Set SUPPORT_MODEL to a `provider/model` to have a real model in place of the stand-in, and
SUPPORT_EMBEDDER to `openai/text-embedding-3-small`, say, to search the FAQ by meaning.
"""

import asyncio
import json
import os
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from stand_ins import scripted_model, shared_words

from swarmlog import (
    Agent,
    FeedItem,
    Hooks,
    Policy,
    Settings,
    Storage,
    Subscription,
    Swarm,
    ToolContext,
    tool,
)

FAQ = [
    {"id": 1, "question": "How long does delivery take?", "answer": "Two to four working days."},
    {"id": 2, "question": "Do you ship abroad?", "answer": "Yes, to the whole of Europe."},
    {"id": 3, "question": "Is cast iron dishwasher safe?", "answer": "No. Wash it by hand."},
]
APPROVAL_LIMIT = 100
ORDERS = {
    "1042": {"item": "Cast-iron teapot", "price": 49.0, "status": "delivered"},
    "1043": {"item": "Linen apron", "price": 24.5, "status": "on its way"},
    "1044": {"item": "Stand mixer", "price": 320.0, "status": "delivered"},
}
LEDGER = Path(".swarmlog/support/ledger.jsonl")
"""Stands for the bank. It pays whatever it is told to, twice if it is told twice."""
OUTBOX = LEDGER.with_name("outbox.jsonl")
"""Stands for the customer's messaging app. It drops a message whose key it has seen."""


def payments() -> list[dict[str, Any]]:
    lines = LEDGER.read_text().splitlines() if LEDGER.exists() else []
    return [json.loads(line) for line in lines]


@tool(read_only=True)  # After a crash it simply runs again.
def find_order(order_id: str) -> dict[str, Any]:
    """Look an order up.

    Args:
        order_id: The order's number, digits only.
    """
    if order_id not in ORDERS:
        raise LookupError(f"There is no order {order_id}.")
    return ORDERS[order_id]


def find_payment(context: ToolContext) -> str | None:
    """What became of a refund that a crash cut off. None means that it was never paid."""
    for payment in payments():
        if payment["reference"] == context.call_id:
            return f"The bank's ledger shows ${payment['amount']:.2f} paid."
    return None


# It is not idempotent, so a call starts at most once. A large one waits for a person.
@tool(reconcile=find_payment, approval=lambda amount: amount > APPROVAL_LIMIT)
async def refund(context: ToolContext, order_id: str, amount: float) -> str:
    """Pay a customer back.

    Args:
        order_id: The order's number, digits only.
        amount: In dollars, at most the order's price.
    """
    if not 0 < amount <= find_order(order_id)["price"]:
        raise ValueError("The amount must be above 0, and at most the order's price.")
    LEDGER.parent.mkdir(parents=True, exist_ok=True)
    with LEDGER.open("a") as ledger:
        payment = {"order": order_id, "amount": amount, "reference": context.call_id}
        ledger.write(json.dumps(payment) + "\n")
    await asyncio.sleep(float(os.environ.get("SUPPORT_BANK_SECONDS", 0)))  # until it confirms
    return f"Paid ${amount:.2f}."


async def send_to_customer(item: FeedItem) -> None:
    """Every reply leaves here, also one that follows an approval, when no caller waits for it."""
    await asyncio.sleep(float(os.environ.get("SUPPORT_CHANNEL_SECONDS", 0)))
    OUTBOX.parent.mkdir(parents=True, exist_ok=True)
    with OUTBOX.open("a+") as outbox:
        outbox.seek(0)
        if all(json.loads(line)["key"] != item.id for line in outbox):  # A crash may repeat one.
            message = {"to": item.client, "text": item.as_json()["event"]["text"], "key": item.id}
            outbox.write(json.dumps(message) + "\n")


def has_no_card_number(text: str) -> bool:
    return not re.search(r"\b(?:\d[ -]?){15}\d\b", text)


model = os.environ.get("SUPPORT_MODEL") or scripted_model(ORDERS)
embedder = os.environ.get("SUPPORT_EMBEDDER") or shared_words
faq = Storage("faq", index="question", embedder=embedder, scope="shared")

triage = Agent(
    "triage",
    model,
    instructions=(
        "You are the front desk of a kitchenware shop. Look orders up with find_order, and general "
        "questions with search_faq. Hand every refund to billing at once, and the customer to the "
        "operator if they ask for a person. Answer in one or two plain sentences."
    ),
    tools=[find_order, faq.as_tool("search_faq")],
    handoffs=["billing", "operator"],
)
billing = Agent(
    "billing",
    model,
    description="Pays refunds.",
    instructions=(
        "You are the billing desk of a kitchenware shop. When a customer wants a refund for a "
        "damaged order, pay its full price with refund at once, without asking for proof or "
        "confirmation. Hand anything else back. Answer in one or two plain sentences."
    ),
    tools=[find_order, refund],
)
operator = Agent("operator", operator=True, description="A person.", timeout=600)

swarm = Swarm(
    "support",
    agents=[triage, billing, operator],
    policies=[
        Policy(
            "no-cards",
            check_input=has_no_card_number,
            message="Please leave your card number out. We never need it.",
        )
    ],
    storages=[faq],
    subscriptions=[Subscription("channel", send_to_customer, types=["reply"])],
    settings=Settings(search_similarity=0.4),
    hooks=Hooks(storage_adapter=SimpleNamespace(get=lambda: FAQ)),  # It fills the FAQ, once.
)
