"""The `support` workload: the turn of `turns.py`, with what a swarm in front of customers has.

A policy checks each message, and a function writes the instructions before each model call. In a
conversation's first turn, one agent hands off to another. The window is the default one.
"""

from collections import Counter

from model_server import answer
from timing import Turn, question

from swarmlog import Agent, Policy, Runtime, Swarm, TurnContext
from swarmlog.testing import ModelRequest, ScriptedModel, call


def build_swarm() -> Swarm:
    runs: Counter[tuple[int, int]] = Counter()

    async def add(a: int, b: int) -> int:
        """Add two integers."""
        runs[a, b] += 1
        return a + b if runs[a, b] == 1 else -1  # A second run spoils the answer.

    async def is_civil(text: str) -> bool:
        return "darn" not in text

    async def instructions(ctx: TurnContext) -> str:
        return f"You serve client {ctx.client}"

    def script(request: ModelRequest) -> object:
        asked, last = (
            [each for each in request.messages if each.role == "user"],
            request.messages[-1],
        )
        a, b, _ = asked[-1].text.split()
        if last.role == "tool" and request.messages[-2].calls[0].tool == "add":
            return answer(f"{last.text} {request.system.split()[3]}", len(asked))
        return call("add", a=int(a), b=int(b))

    triage = Agent("triage", ScriptedModel(lambda _: call("transfer_to_desk")), handoffs=["desk"])
    desk = Agent("desk", ScriptedModel(script), instructions=instructions, tools=[add])
    return Swarm("bench", [triage, desk], policies=[Policy("manners", check_input=is_civil)])


def turn_of(runtime: Runtime) -> Turn:
    async def turn(conversation: int, number: int) -> None:
        reply = await runtime.session(str(conversation)).send(question(conversation, number))
        if reply.text != answer(f"{conversation + number} {conversation}", number + 1):
            raise AssertionError(f"turn {conversation}/{number}: {reply}")

    return turn
