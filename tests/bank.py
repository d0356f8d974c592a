"""Tools that pay and then lose their answer, and agents that can reach them by several paths."""

from swarmlog import Agent, OutcomeUnknown, ToolContext, tool
from tests.puppet import Puppet, lines, note, pass_gate, script, use


async def _refund(ctx: ToolContext, ledger: str, amount: float = 5, gate: str = "") -> str:
    """The first payment in a ledger gets no answer: it waits at the gate, or else raises."""
    note(ledger, ctx.call_id)
    if len(lines(ledger)) > 1:
        return "paid"
    if gate:
        await pass_gate(gate)
        return "paid"
    raise OutcomeUnknown("the bank did not answer")


def _statement(ledger, call_id):
    """The bank's statement shows a payment only once a test has published it."""
    return "paid, says the bank" if call_id in lines(f"{ledger}.published") else None


def _set_limit(ledger: str) -> str:
    note(ledger, "set")
    raise OutcomeUnknown("the bank did not answer")


def _balance(ctx: ToolContext, ledger: str = "") -> str:
    if ledger:
        raise OutcomeUnknown("the bank did not answer")
    return "100"


refund = tool(_refund, name="refund")
TOOLS = [
    refund,
    tool(_refund, name="refund_keyed", idempotent=True),
    tool(_refund, name="refund_checked", approval=lambda amount: amount > 100),
    tool(_refund, name="refund_reconciled", reconcile=_statement),
    tool(_set_limit, name="set_limit", idempotent=True),
    tool(_balance, name="balance", read_only=True),
]


def teller(tools=TOOLS, **more):
    junior = Agent("junior", Puppet(), tools=tools)
    senior = Agent("senior", Puppet(), tools=[*tools, junior.as_tool()])
    children = [senior.as_tool(), junior.as_tool()]
    return Agent("teller", Puppet(), tools=[*tools, *children], **more)


def through(path, *replies):
    """The call that has the last agent of the path give these replies."""
    for agent in reversed(path.split()):
        replies = (use(agent, input=script(*replies)),)
    return replies[0]
