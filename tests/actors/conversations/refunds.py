"""A shop whose tools run in the background, and a model that makes the calls that it is told to."""

import json
import re
from datetime import timedelta

from swarmlog import Agent, Approval, OutcomeUnknown, Swarm, ToolContext, tool
from swarmlog.testing import ScriptedModel, call
from tests.puppet import check_well_formed, lines, note, pass_gate


def do(tool, /, **arguments):
    return f"do {json.dumps([[tool, arguments]], default=str)}"


def together(*messages):
    return f"do {json.dumps([json.loads(each[3:])[0] for each in messages])}"


def rule(amount):
    answers = {1: False, 2: "It is large.", 3: Approval("It is urgent.", timedelta(minutes=5))}
    return answers.get(amount, True)


async def _pay(ctx: ToolContext, ledger: str, amount: int = 40, gate: str = "") -> str:
    note(ledger, amount)
    if gate:
        await pass_gate(gate)
    if amount < 0:
        raise OutcomeUnknown("The bank hung up.")
    return f"Paid {amount}{f' as {ctx.deps}' if ctx.deps else ''}."


refund = tool(_pay, name="refund", approval=rule, background=True)
refund_now = tool(_pay, name="refund_now", approval=rule)
pay = tool(_pay, name="pay", background=True)
charge = tool(_pay, name="charge", background=True, idempotent=True)
pay_now = tool(_pay, name="pay_now")


@tool(external=True, background=True)
def sign(order: str) -> str: ...


@tool(external="client", background=True)
def locate() -> str: ...


@tool(background=True)
def export(ctx: ToolContext, text: str) -> str:
    ctx.attach("orders.txt", text.encode())
    return "Exported."


def model(requests=None):
    async def reply(request):
        check_well_formed(request.messages)
        if requests:
            note(requests, json.dumps(request.as_json()))
        last = request.messages[-1]
        said = [each.text for each in request.messages if each.role == "user"]
        if last.role == "system" and said[-1].startswith("on the notice "):
            text = said[-1].removeprefix("on the notice ")
        else:
            text = last.text if last.role == "user" else ""
        if text.startswith("after "):
            _, gate, text = text.split(" ", 2)
            await pass_gate(gate)
        if text.startswith("do "):
            return [call(name, **arguments) for name, arguments in json.loads(text[3:])]
        if text == "withdraw":
            return call("withdraw_call", call_id=re.search(r"- Call (\w+)", request.system)[1])
        return f"Seen: {last.text}"

    return ScriptedModel(reply)


def last_request(requests):
    return json.loads(lines(requests)[-1])


def shop(requests=None, **more):
    clerk = Agent("clerk", model(), tools=[refund, refund_now])
    tools = [refund, refund_now, pay, pay_now, charge, sign, locate, export, clerk.as_tool()]
    desk = Agent("desk", model(requests), tools=tools, settings={"max_tool_calls": 3})
    people = [Agent(name, operator=True) for name in ("human", "boss")]
    return Swarm("shop", [desk, *people], **more)


swarm = shop()


async def waits(runtime, session, kind=None):
    return await runtime.pending(client=session.id, kind=kind)
