import json
import os
from pathlib import Path

from swarmlog import Agent, Limits, Runtime, ToolContext, tool
from tests.puppet import Puppet, of_type, script, use


@tool(sandbox=Limits(timeout_ms=60_000))
def confined(ctx: ToolContext, path: str = "") -> dict:
    return {"text": path and Path(path).read_text(), "deps": ctx.deps, "key": os.getenv("SHOP_KEY")}


@tool(sandbox=Limits(timeout_ms=60_000, memory_mb=100))
def greedy() -> int:
    return len(b"x" * 2**30)


async def test_a_sandboxed_tool_gets_no_secret_and_a_breach_costs_its_call(
    kind, tmp_path, monkeypatch
):
    monkeypatch.setenv("SHOP_KEY", "k")
    (tmp_path / "secret").write_text("s")
    agent = Agent("a", Puppet(), tools=[confined, greedy])
    async with Runtime(agent, ":memory:", kind, session_actors=1) as runtime:
        session = runtime.session("s")
        calls = use("greedy"), use("confined", path=tmp_path / "secret"), use("confined")
        assert (await session.send(script(*calls), deps="token")).status == "done"
        big, reading, plain = await of_type(session, "tool-result")
    assert (big.outcome, reading.outcome) == ("error", "error")
    assert "memory limit" in big.content
    assert "PermissionError" in reading.content
    assert json.loads(plain.content) == {"text": "", "deps": None, "key": None}
