"""An agent that does as it is told: "refund 4" calls that tool, and other text is repeated."""

from swarmlog import Agent, Runtime, tool
from swarmlog.testing import ScriptedModel, call

ran = []


@tool(read_only=True)
def find(order: int, full: bool = False) -> str:
    """Look an order up."""
    ran.append(("find", order))
    return f"Order {order} has left."


def refund(order: int) -> str:
    """Pay an order back."""
    ran.append(("refund", order))
    return f"Paid {order}."


def obey(request):
    last = request.messages[-1]
    name, _, order = last.text.partition(" ")
    if last.role == "user" and name in [each["name"] for each in request.tools]:
        return call(name, order=int(order)) if order else call(name)
    return f"So: {last.text}"


def eager(request):
    if request.messages[-1].text == "broken":
        return ["I will refund that.", call("refund", order=7)]
    return obey(request)


def desk(script=obey, tools=(find, refund), **more):
    return Agent("desk", ScriptedModel(script), tools=tools, **more)


def promises_nothing(outcome):
    return "refund" not in outcome.text


async def record(app, store, **sessions):
    async with Runtime(app, store, "inline") as runtime:
        for id, texts in sessions.items():
            for text in texts:
                (await runtime.session(id, f"client-{id}").send(text)).raise_for_status()
    ran.clear()


def verdicts(report):
    return [each.verdict for each in report.turns]


old, new = desk(), desk(eager)
