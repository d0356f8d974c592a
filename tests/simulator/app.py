"""The swarm that the simulator and the chaos run both use: a hostile model, and unreliable tools.

A message is its key and then the model's script, with a word for each reply:

    pay:o1               call `pay` for the order `o1`
    pay:o1+look:o2       make both calls at once
    clerk:pay:o1         have a child agent make the call
    hurry:pay:o1         the same, and the child has only `HURRY` of a tool's time
    ?pay:o1              make the call only if the last one was not `ok`
    pay:o1-hang          the tool misbehaves at its first start for this order, see `MISBEHAVIOURS`
    look:o1-poison       the tool kills its process at every start, as the policy does at `!poison`
    !slow                the model takes two seconds
    !ponder              the policy takes most of its time
    transfer             hand off to the other agent
    !empty               the model misbehaves, see `QUIRKS`
"""

import asyncio
import hashlib
import json
import re

from swarmlog import Agent, Hooks, Policy, State, Swarm, ToolContext, TurnContext, tool
from swarmlog.testing import ScriptedModel, call
from tests.puppet import check_well_formed
from tests.simulator import bursts, desk, trips
from tests.simulator.internals import ProviderError
from tests.simulator.projections import PROJECTIONS

MISBEHAVIOURS = {
    "slow": "It has its effect, and answers in half of its time.",
    "hang": "It has its effect, and never answers.",
    "stall": "It has no effect, and never answers.",
    "drop": "It has its effect, and then a request of its own times out.",
    "linger": "It has its effect after its time-out, whoever cancels it.",
    "raise": "It raises an error before its effect.",
    "exit": "It calls for the end of its process before its effect.",
}
QUIRKS = {
    "!empty": "The first reply is empty.",
    "!mute": "Every reply is empty.",
    "!down": "The provider fails once, for a moment.",
    "!overflow": "The first request is too long for the model.",
    "!long": "The answer fills much of the window.",
    "!forbidden": "The input policy refuses the message.",
}
PAYING = ("pay", "ship", "refund", "charge", "wire", "remit", "post")
PAYING += ("pay_later", "refund_later", "charge_later")
"""The tools with an effect. Only a `charge` is idempotent, and only the chaos run has `post`."""
GUARDED = ("ship", "refund", "refund_later", "post")
"""The tools with `reconcile` or `approval`."""
RENAMED = ("wire", "remit")
"""One tool's names in two versions of the app."""
CHILDREN = ("clerk", "hurry")
HURRY = 0.4
SECRET = "s3cr3t"
KEEP_TOKENS = 1000
SHOWN_CHARS = 600
_SCRIPT = re.compile(r"m[\w.]+( |$)")


def deps_of(client):
    return f"{SECRET}-of-{client}"


def result_of(name, order):
    return f"{name} {order}{' and so on' * 100 * order.endswith('-big')}."


def note_start(ledger, name, order, ctx, how=""):
    who = {"session": ctx.session, "client": ctx.client, "deps": ctx.deps}
    ledger.note("start", tool=name, order=order, call=ctx.call_id, how=how, **who)


def tools(ledger, version, timeout, point):
    """`point` is awaited before and after each effect, so that faults fall on both sides of it."""

    async def effect(ctx, delay=0):
        await asyncio.sleep(delay)
        await point("before effect")
        ledger.mark(f"effect-{ctx.call_id}")
        ledger.note("effect", call=ctx.call_id)
        await point("after effect")

    async def act(name, order, ctx):
        if (how := order.partition("-")[2]) == "poison":
            await point("poison")
        if how == "long":  # It is slow at every start.
            await asyncio.sleep(timeout / 2)
        how = how if how in MISBEHAVIOURS and ledger.mark(f"order-{order}") else ""
        note_start(ledger, name, order, ctx, how)
        if how in ("raise", "exit"):
            raise ValueError("The bank said no.") if how == "raise" else SystemExit(1)
        if how == "linger":
            await asyncio.shield(asyncio.create_task(effect(ctx, timeout * 1.5)))
        elif how != "stall":
            await effect(ctx)
        if how == "drop":
            raise TimeoutError("The bank did not answer.")
        await asyncio.sleep({"hang": 1e6, "stall": 1e6, "slow": timeout / 2}.get(how, 0))
        return result_of(name, order)

    def acting(name, **manner):
        async def function(order: str, ctx: ToolContext) -> str:
            return await act(name, order, ctx)

        function.__name__ = name
        return tool(**manner)(function)

    async def find_shipment(order, call_id):
        return result_of("ship", order) if ledger.is_marked(f"effect-{call_id}") else None

    @tool(external=True)
    async def sign(order: str) -> str:
        """Run by an operator."""

    return [
        acting("look", read_only=True),
        acting("charge", idempotent=True),
        acting("pay"),
        acting("refund", approval=True),
        acting("ship", reconcile=find_shipment),
        acting(RENAMED[version]),
        acting("pay_later", background=True),
        acting("refund_later", approval=True, background=True),
        acting("charge_later", idempotent=True, background=True),
        sign,
    ]


@tool
async def count(order: str, ctx: ToolContext) -> str:
    await ctx.state("count").update(lambda number: number + 1)
    return result_of("count", order)


def digest_of(request):
    """The options are left out, since they hold the key, which is not stored."""
    return hashlib.sha256(
        json.dumps(request._replace(options={}).as_json(), sort_keys=True).encode()
    ).hexdigest()[:8]


def model(ledger, point):
    async def reply(request):
        messages = request.messages
        try:
            check_well_formed(messages)
        except (AssertionError, KeyError) as error:
            ledger.note("malformed", error=repr(error))
        if request.agent == trips.AGENT:
            ledger.note("request", text="", past=0, digest=digest_of(request))
            return trips.reply(messages)
        if desk.is_for_us(messages):
            ledger.note("request", text="", past=0, digest=digest_of(request))
            await point("model")
            return desk.reply(request)
        if bursts.is_for_us(messages):
            ledger.note("request", text="", past=0, digest=digest_of(request))
            await point("model")
            return bursts.reply(messages, ledger)
        asked = [at for at, m in enumerate(messages) if m.role == "user" and _SCRIPT.match(m.text)]
        if not asked:
            ledger.note("dropped", lost="the client's message")
            return "What was the question?"
        text, since = messages[asked[-1]].text, messages[asked[-1] :]
        for each in since:
            if " and so on" in each.text and not each.text.endswith((".", "not shown]")):
                ledger.note("dropped", lost=f"the end of the result of {each.call_id}")
        earlier = sum(len(each.text) for each in messages[: asked[-1]])
        if asked[-1] and (note := messages[asked[-1] - 1].text).startswith(
            "(The user has replaced"
        ):
            earlier -= len(note)  # It belongs to the running turn.
        facts = {"number": request.number, "past": earlier, "digest": digest_of(request)}
        ledger.note("request", text=text, agent=request.agent, **facts)
        await point("model")
        key, *words = text.split()
        if "!slow" in words:
            await asyncio.sleep(2)
        if "!down" in words and ledger.mark(f"down-{key}"):
            raise ProviderError("The provider is down.", transient=True)
        if "!overflow" in words and ledger.mark(f"overflow-{key}"):
            raise ProviderError("The request overflows the window.", too_long=True)
        if "!mute" in words or ("!empty" in words and ledger.mark(f"empty-{key}")):
            return ""
        if word := _next_word([each for each in words if each[0] != "!"], since):
            offered = {each["name"] for each in request.tools}
            return [_call(key, each, offered) for each in word.split("+")]
        outcomes = [each.outcome for each in since if each.role == "tool"]
        return " ".join([key, "is", "answered", *outcomes, *["la" * 900] * ("!long" in words)])

    return ScriptedModel(reply, word_delay=0.005)


def _next_word(words, messages):
    results = {each.call_id: each.outcome for each in messages if each.role == "tool"}
    replies = [[results.get(c.call_id) for c in each.calls] for each in messages if each.calls]
    last = []
    for word in words:
        if word[0] == "?" and set(last) == {"ok"}:
            continue
        if not replies:
            return word.removeprefix("?")
        last = replies.pop(0)
    return None


def _call(key, word, offered):
    name, _, rest = word.partition(":")
    if name in CHILDREN:
        return call(name, input=f"{key}.child {rest}")
    if name == "transfer":
        return call(min(each for each in offered if each.startswith("transfer_to_")))
    if name in RENAMED:
        name = min(offered & {*RENAMED})
    return call(name, order=rest)


async def _load_deps(ctx: TurnContext):
    return deps_of(ctx.client)


def swarm(ledger, point, tool_timeout, wait_timeout, version=0, loads_deps=True, more_tools=()):
    common = tools(ledger, version, tool_timeout, point)

    async def is_allowed(text):
        if "!poison" in text:
            await point("poison")
        if "!ponder" in text:
            await asyncio.sleep(tool_timeout * 0.8)
        return "!forbidden" not in text

    def agent(name, more=(), **keywords):
        return Agent(name, model(ledger, point), tools=[*common, *more], **keywords)

    # The clerk outlasts its own tools' time-outs, or those would never be reached.
    clerk = agent("clerk")
    hurry = clerk.as_tool(name="hurry", timeout=tool_timeout * HURRY)
    more = [clerk.as_tool(timeout=1e8), hurry, count, *more_tools]
    return Swarm(
        "shop",
        agents=[
            agent("desk", more, handoffs=["office"]),
            agent("office", more, handoffs=["desk"]),
            Agent(desk.OPERATOR, operator=True),
            trips.agent(model(ledger, point), ledger, point),
        ],
        policies=[Policy("manners", check_input=is_allowed)],
        projections=PROJECTIONS,
        states=[State("count", 0, scope="session")],
        hooks=Hooks(load_deps=_load_deps) if loads_deps else Hooks(),
        settings={
            "max_tool_calls": 3,
            "keep_tokens": KEEP_TOKENS,
            "shown_result_chars": SHOWN_CHARS,
            "tool_timeout": tool_timeout,
            "wait_timeout": wait_timeout,
        },
    )


async def _without_secret(text):
    return text.replace(f" {SECRET}", "")


def redacting(plain):
    return plain.with_configuration(
        plain.configuration.changed({"transform_input": _without_secret})
    )
