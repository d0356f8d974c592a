"""The benchmarks check every turn themselves. Here they run at a tiny scale, untimed."""

import asyncio
import importlib
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

FOLDER = Path(__file__).parents[2] / "benchmarks"


def run(script, *arguments):
    command = [sys.executable, FOLDER / script, *arguments, "--runtime", "inline"]
    return json.loads(subprocess.check_output(command))


@pytest.mark.parametrize(
    ("command", "turns", "field"),
    [
        ("turns.py throughput", 20, "turns_per_s"),
        ("turns.py crowd", 40, "turns_per_s"),
        ("turns.py latency", 4, "p50_ms"),
        ("turns.py long", 20, "bytes_per_turn"),
        ("turns.py support", 20, "turns_per_s"),
        ("wire.py", 10, "turns_per_s"),
    ],
)
def test_a_workload_runs_its_turns(command, turns, field):
    result = run(*command.split(), "--scale", "0.02")
    assert (result["count"], result[field] > 0) == (turns, True)


def test_cpu_time_is_counted_for_each_process():
    result = run("cpu.py", "wire", "--scale", "0.04")
    assert result["turns"] == 24 and 0 < result["caller_ms"] <= result["cpu_ms"]


@pytest.mark.parametrize("how", ["typed", "raw"])
def test_the_bare_sdk_reads_the_servers_replies(how):
    command = [sys.executable, FOLDER / "wire_floor.py", how, "--scale", "0.02"]
    assert json.loads(subprocess.check_output(command))["count"] == 10


def test_each_flat_cost_is_measured_at_both_sizes():
    found = json.loads(
        subprocess.check_output([sys.executable, FOLDER / "flat.py", "--scale=0.01"])
    )
    assert len(found) == 5 and all(each["ratio"] > 0 for each in found.values())


def test_tenants_are_measured_side_by_side_and_under_a_flood():
    sizes = "--tenants=20 --flood=20 --samples=1 --model-seconds=0.05 --max-tenant-turns=1"
    result = run("tenants.py", *sizes.split())
    assert result["kept"] > 0 and result["flood_turns"] > 0 and result["slowdown"] > 0


def test_the_killed_tool_runs_once():
    result = run("crash.py")
    assert result["effects"] == ["start"]
    assert result["message_kept"] and result["turn_finished"]


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module


def rates(ours, best):
    figures = {"swarmlog": ours, "openai-agents": best / 2, "langgraph-prune": best}
    return {who: {"turns_per_s": rate, "count": 100} for who, rate in figures.items()}


def test_targets_go_by_the_best_peer(load):
    text = load("report").markdown({"throughput": rates(1000, 100), "crowd": rates(990, 100)})
    assert "turns/s | 1,000 | 50 | 100 | 10 times the best peer: met (10.00) |" in text
    assert "turns/s | 990 | 50 | 100 | 10 times the best peer: **missed** (9.90) |" in text


@pytest.mark.parametrize("workload", ["crowd", "latency"])
async def test_each_run_lasts_its_seconds_and_repeats_no_turn(load, workload):
    timing, turns = load("timing"), []

    async def turn(conversation, number):
        turns.append((conversation, number))
        await asyncio.sleep(0)

    runs = (await timing.measure(turn, workload, timing.Size(0.01, 0.02, 3)))["runs"]
    assert [each["seconds"] >= 0.02 for each in runs] == [True] * 3
    assert sum(each["count"] for each in runs) <= len(turns) == len(set(turns))


def test_the_charts_bars_are_to_scale(load):
    svg = ElementTree.fromstring(load("chart").draw({"crowd": rates(400, 100)}, "A <machine>"))
    _page, *bars = [float(each.get("width")) for each in svg.findall("{*}rect")]
    assert [each / bars[0] for each in bars] == pytest.approx([1, 0.125, 0.25], abs=0.001)


def test_repeats_give_their_median(load):
    assert load("timing").medians([{"p50_ms": ms} for ms in (9, 1, 2)])["p50_ms"] == 2
