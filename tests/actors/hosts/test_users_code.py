"""Wherever a swarm is written, its actors can run it."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

from swarmlog import Agent, ConfigurationError, Runtime
from tests.actors.hosts.probes import gone, noted, result_of
from tests.puppet import Puppet, lines, use

APP = """
from __future__ import annotations

import os
import pydantic
from swarmlog import Agent, ToolContext, tool
from tests.puppet import Puppet

class Order(pydantic.BaseModel):
    count: int

PRICE = 3

@tool(approval=lambda order: order.count > 9)
def total(ctx: ToolContext, order: Order) -> int:
    assert isinstance(order, Order) and isinstance(ctx.deps, Order)
    return (order.count + ctx.deps.count) * PRICE

def multiplier(factor):
    def times(number: int) -> int:
        return number * factor
    return times

def make(**more):
    return Agent("app", Puppet(), tools=[total, multiplier(7)], **more)
"""

SCRIPT = """
from swarmlog import Runtime
from tests.actors.hosts.probes import noted_lifespan
from tests.puppet import held, script, use
import asyncio, sys

runtime = Runtime(make(lifespan=noted_lifespan("ledger")), "log.db", sys.argv[1], drain=1000)
session = runtime.session("a")
print(session.send_sync(script(use("total", order={"count": 2})), deps=Order(count=1)).text)
print([event.content for event in asyncio.run(session.events()) if event.type == "tool-result"])
asyncio.run(session.start(script(held("never"))))
"""

UNGUARDED = """
from swarmlog import Runtime

def greet() -> str: ...

Runtime(make(instructions=greet), ":memory:", session_actors=1).session("a").send_sync("hello")
"""


def load(path, name, monkeypatch=None):
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    if monkeypatch:
        monkeypatch.setitem(sys.modules, name, module)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("registered", [True, False])
@pytest.mark.ray
async def test_a_module_loaded_by_path_runs(registered, store, tmp_path, monkeypatch):
    (tmp_path / "my app.py").write_text(APP)
    app = load(tmp_path / "my app.py", "by_path", registered and monkeypatch)
    async with Runtime(app.make(), store, session_actors=1) as runtime:
        session, call = runtime.session("a"), use("total", order={"count": 2})
        assert await result_of(session, call, deps=app.Order(count=1)) == "9"
        assert await result_of(session, use("times", number=6)) == "42"


@pytest.mark.ray
async def test_a_module_that_exits_in_an_actor_is_one_error(store, tmp_path, monkeypatch):
    (path := tmp_path / "app.py").write_text("def greet() -> str: ...")
    agent = Agent("app", Puppet(), tools=[load(path, "exits", monkeypatch).greet])
    path.write_text("raise SystemExit(2)")
    with pytest.raises(ConfigurationError, match="could not load the swarm: SystemExit: 2"):
        await Runtime(agent, store, session_actors=1).start()


@pytest.mark.parametrize("by_path", [True, False])
@pytest.mark.ray
def test_a_module_that_starts_its_runtime_on_import_is_told_so(by_path, tmp_path, monkeypatch):
    (path := tmp_path / "unguarded.py").write_text(APP + UNGUARDED)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ConfigurationError, match="if __name__"):
        load(path, "unguarded", monkeypatch) if by_path else importlib.import_module("unguarded")


async def test_a_script_that_never_closes_exits_cleanly_in_mid_turn(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))
    (folder := tmp_path / "app").mkdir()
    (folder / "main.py").write_text(APP + SCRIPT)
    command = [sys.executable, "main.py", kind]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=150)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "done\n['9']\n", "")
    assert len(lines(folder / "ledger")) == 2
    await gone(*noted(folder / "ledger", "close"))
