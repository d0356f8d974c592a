"""A store whose sessions use every feature of a conversation, at times that the tests know."""

import asyncio
import io
from datetime import UTC, datetime, timedelta

from PIL import Image

from swarmlog import Agent, Runtime, Swarm, ToolContext, tool
from swarmlog.testing import FakeClock, ScriptedModel, call
from tests.inspector.samples import MARKUP

START = datetime(2026, 12, 9, 10, tzinfo=UTC)
LONG_ID = "customer-7f3c9a1e-52b4-4d8e-9c61-0a5e7b2d4f18-conversation-2026-12-09-web-chat"
LONG_TOOL = "refund_damaged_order_to_the_card"
FILLER = "The parcel was left at the door.\n" * 300


class Bank:
    """A call hangs until its runtime is closed, as long as `hangs` is set."""

    hangs = False
    called: asyncio.Event

    @classmethod
    async def pay(cls):
        cls.called.set()
        if cls.hangs:
            await asyncio.Future()
        return "Paid."


@tool(idempotent=True)
async def charge() -> str:
    return await Bank.pay()


@tool(reconcile=lambda: "The ledger shows it paid.")
async def transfer() -> str:
    return await Bank.pay()


@tool(approval=True, background=True)
def refund(ctx: ToolContext, amount: int, note: str) -> str:
    ctx.emit("refund-paid", {"amount": amount, "note": MARKUP})
    return f"Paid ${amount}."


@tool(name=LONG_TOOL, approval=True)
def refund_to_card() -> str:
    return "Paid."


@tool(read_only=True)
def photo(ctx: ToolContext) -> str:
    Image.new("RGB", (160, 90), "teal").save(file := io.BytesIO(), "PNG")
    ctx.attach("door.png", file.getvalue(), media_type="image/png")
    return "The courier took this."


@tool(read_only=True)
def manual() -> dict:
    return {"text": "Wipe it dry.\n" * 6000 + "Never use\nbleach on it."}


@tool(read_only=True)
def track() -> str:
    raise ValueError("No answer. " * 60 + "The depot is flooded.")


def _script(request):
    last = request.messages[-1]
    if last.role != "user":
        return "Done."
    if last.text == "refund":
        return call("refund", amount=320, note=MARKUP)
    if last.text in ("helper", "accountant"):
        return call(last.text, input="Help!")
    return call(last.text) if last.text in {each["name"] for each in request.tools} else "Noted."


helper = Agent("helper", ScriptedModel(["Helped."]))
accountant = Agent("accountant", ScriptedModel([call(LONG_TOOL), "Paid."]), tools=[refund_to_card])
TOOLS = [charge, transfer, refund, refund_to_card, photo, manual, track]
clerk = Agent(
    "clerk", ScriptedModel(_script), tools=[*TOOLS, helper.as_tool(), accountant.as_tool()]
)
swarm = Swarm("shop", agents=[clerk])


async def _everything(runtime, clock):
    session = runtime.session("everything")
    for text in ("Hi", "where is order 1042?", MARKUP):
        await session.start(text, debounce=2)
    await clock.advance(2)
    await session.send("photo", metadata={"page": MARKUP})
    await session.send("refund")
    await session.say(f"I am looking at it. {MARKUP}", by="Ann")
    await clock.advance(3600)
    (pending,) = await runtime.pending()
    await session.approve(pending.call_id, by="Ann", arguments={"amount": 300, "note": MARKUP})
    await session.notify(f"Parcel delivered. {MARKUP}")
    await session.schedule(f"Ask for a review. {MARKUP}", after=60, key="review")
    await session.schedule("Offer a discount.", after=timedelta(days=900), key=MARKUP)
    await clock.advance(60)
    wrong = await session.send("Where is order 24?")
    await session.feedback(wrong.turn, 0.2, comment=f"Too vague. {MARKUP}")
    await session.edit(wrong.turn, "Where is order 42?")
    await session.emit(MARKUP, {"plan": "gold"})


async def fill(store):
    clock, Bank.called = FakeClock(START), asyncio.Event()

    def opened():
        return Runtime(swarm, store, "inline", clock=clock, drain=0)

    Bank.hangs = True
    async with opened() as runtime:
        for name in ("charge", "transfer"):
            Bank.called.clear()
            await runtime.session(name).start(name)
            await Bank.called.wait()
    Bank.hangs = False
    async with Runtime(swarm, store, "inline", clock=clock, resume=False) as runtime:
        await clock.advance(180)
        await runtime.session("charge").fork("cut")
    async with opened() as runtime:
        for name in ("charge", "transfer"):
            await runtime.session(name).wait()
        await _everything(runtime, clock)
        await runtime.session("parent").send("helper")
        await (await runtime.session("parent").fork("copy")).send("Thanks")
        await runtime.session(LONG_ID, client=f"{LONG_ID}@example.com").send("accountant")
        long = runtime.session("long  texts", client="acme")
        await long.send(f"{FILLER}It didn\u2019t reach the cafe\u0301\nby noon.\n{FILLER}")
        await long.send("manual")
        await long.send("track")
        for name, day in (("gap", 0), ("eve", 15), ("gap", 5)):
            await clock.advance(timedelta(days=day))
            await runtime.session(name).send("Hello")
