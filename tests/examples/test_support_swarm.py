from pathlib import Path

from swarmlog import Runtime
from swarmlog.cli.targets import load_app

APP = Path(__file__).parents[2] / "examples" / "support" / "app.py"


async def test_the_faq_the_policy_the_approval_and_the_operator(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with Runtime(load_app(f"{APP}:swarm"), runtime="inline") as runtime:
        session = runtime.session("s")
        assert (await session.send("Can you ship it abroad?")).text.startswith("Yes, to the whole")
        assert (await session.send("My card is 4111 1111 1111 1111")).status == "refused"

        (pending,) = (await session.send("Refund order 1044, please.")).pending
        reply = await session.approve(pending.call_id, by="manager")
        assert (reply.agent, "$320.00" in reply.text) == ("billing", True)

        (pending,) = (await session.send("Now I want a person.")).pending
        assert (await session.answer(pending.call_id, "Hello.")).agent == "operator"
        assert await session.stack() == ["operator"]
