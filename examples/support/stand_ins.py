"""A few rules that play the model and the embedder, so that the example needs no API key."""

import json
import re
import zlib
from functools import partial
from typing import Any

from swarmlog.testing import ModelRequest, ScriptedModel, call


def shared_words(texts: list[str]) -> list[list[float]]:
    """Texts are alike if they have words in common."""
    vectors = [[0.01] * 256 for _ in texts]
    for vector, text in zip(vectors, texts, strict=True):
        for word in re.findall(r"\w{4,}", text.lower()):
            vector[zlib.crc32(word.encode()) % 256] = 1
    return vectors


def scripted_model(orders: dict[str, Any]) -> ScriptedModel:
    return ScriptedModel(partial(_reply, orders), word_delay=0.04)


def _reply(orders: dict[str, Any], request: ModelRequest) -> Any:
    asked = re.fullmatch(r"Follow up: ask whether (.*) has arrived\.", request.messages[-1].text)
    if asked and request.messages[-1].role == "system":
        return f"Hello again! Has {asked[1]} arrived?"
    if outcome := re.match(
        r"Your call \w+ of (\w+) .* has ended as (\w+)", request.messages[-1].text
    ):
        return _report(outcome[1], outcome[2] == "ok", request.messages[-1].text, "")
    said = [message.text.lower() for message in request.messages if message.role == "user"]
    number = ["", *re.findall(r"\d{4,}", " ".join(said))][-1]
    last = request.messages[-1]
    tool = request.messages[-2].calls[0].tool if last.role == "tool" else ""
    if said[-1].startswith("'operator'"):
        return "Nobody is free just now. Can I help instead?"
    if tool and not tool.startswith("transfer"):
        return _report(tool, last.outcome == "ok", last.text, number)
    wants_refund = "refund" in said[-1] and number in orders
    if request.agent == "billing" or (request.agent == "desk" and wants_refund):
        refund = wants_refund and call("refund", order_id=number, amount=orders[number]["price"])
        return refund or call("transfer_back")
    if wants_refund or "person" in said[-1]:
        return call("transfer_to_billing" if wants_refund else "transfer_to_operator")
    if "order" in said[-1] or "refund" in said[-1]:
        return call("find_order", order_id=number) if number else "What is your order's number?"
    return call("search_faq", query=said[-1])


def _report(tool: str, is_ok: bool, result: str, number: str) -> str:
    if not is_ok:
        return "I am sorry, I could not settle that. A colleague will check."
    if tool == "refund" and " is pending" in result:
        return "A manager has to approve that. I will tell you as soon as I hear."
    if tool == "refund":
        amount = re.findall(r"\$[\d.]*\d", result)[0]
        return f"Sorry about that! {amount} is on its way back to you."
    if tool == "find_order":
        order = json.loads(result)
        return f"Order {number}, the {order['item'].lower()}, shows as {order['status']}."
    answers = re.findall(r'"answer": "([^"]*)"', result)
    return answers[0] if answers else "I can help with orders, refunds and delivery."
