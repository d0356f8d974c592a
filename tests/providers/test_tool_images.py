"""A model sees the images that its tools give."""

import base64
import json
import subprocess
import sys
from io import BytesIO

import pytest
from PIL import Image

from swarmlog import Agent, Limits, Runtime, ToolContext, tool
from swarmlog.definitions.agent import WorkflowTool
from swarmlog.testing import ScriptedModel, assert_replays
from swarmlog.testing import call as scripted
from tests.providers.server import Fail, Say, call
from tests.puppet import of_type


def png(size=(8, 8), colour="red"):
    Image.new("RGB", size, colour).save(data := BytesIO(), "PNG")
    return data.getvalue()


@tool(read_only=True)
def draw(how: str, ctx: ToolContext):
    if how in ("attached", "private", "failed"):
        ctx.attach("chart.png", png(), show=how != "private")
    if how == "failed":
        raise ValueError("No ink.")
    return {
        "bytes": png(),
        "nested": {"title": "Sales", "chart": Image.new("RGB", (8, 8), "red")},
        "large": png((3000, 10)),
        "damaged": png()[:40],
    }.get(how, "Drawn.")


def drawing(server, protocol, monkeypatch):
    given = server.model(protocol, monkeypatch)
    agent = Agent("a", **given, tools=[draw], settings={"max_tool_calls": 4})
    return Runtime(agent, ":memory:", "inline")


async def test_every_protocol_carries_them(server, protocol, monkeypatch):
    calls = [call("draw", how=how) for how in ("bytes", "large", "text", "failed")]
    server.script(Say("", calls), "Red.", "Still red.")
    async with drawing(server, protocol, monkeypatch) as runtime:
        assert (await runtime.session("s").send("Draw.")).text == "Red."
        assert (await runtime.session("s").send("Sure?")).text == "Still red."
    for body in map(json.dumps, server.bodies[1:]):
        assert body.count(base64.b64encode(png()).decode()) == body.count("image/jpeg") == 1
        assert "scaled down from 3,000" in body


async def test_a_model_that_takes_no_images_still_answers(server, protocol, monkeypatch):
    server.script(call("draw", how="bytes"), Fail(400, "This model takes no images."), "Drawn.")
    async with drawing(server, protocol, monkeypatch) as runtime:
        assert (await runtime.session("s").send("Draw.")).text == "Drawn."
    last = json.dumps(server.bodies[-1])
    assert "image/png" not in last and "Left out" in last


@pytest.mark.parametrize(
    ("how", "text", "seen", "delivered"),
    [
        ("bytes", "[image-1.png]", ["image-1.png"], []),
        ("nested", '"chart": "[image-1.png]"', ["image-1.png"], []),
        ("attached", "Drawn.", ["chart.png"], ["chart.png"]),
        ("private", "Drawn.", [], ["chart.png"]),
        ("damaged", "You are not shown 'image-1.png'", [], []),
    ],
)
async def test_who_gets_an_image(tmp_path, how, text, seen, delivered):
    asked = []
    model = ScriptedModel(
        lambda r: asked.append(r) or (asked[1:] and "Ok.") or scripted("draw", how=how)
    )
    agent = Agent("a", model, tools=[draw])
    async with Runtime(agent, tmp_path / "log.db", "inline") as runtime:
        reply = await runtime.session("s").send("Draw.")
    result = asked[-1].messages[-1]
    assert result.outcome == "ok" and text in result.text
    assert [each.name for each in result.files] == seen
    assert [each.name for each in reply.files] == delivered
    if how == "nested":
        export = ["export", "s", "--to", tmp_path / "s.jsonl", "--store", tmp_path / "log.db"]
        subprocess.run([sys.executable, "-m", "swarmlog.cli", *export], check=True)
        await assert_replays(agent, tmp_path / "s.jsonl")


@pytest.mark.parametrize(("padding", "shown"), [(0, 1), (2000, 0)])
async def test_a_sandboxed_tool_gives_an_image_that_is_within_its_output(padding, shown):
    data = png() + bytes(padding)
    limits = Limits(output_kb=1, timeout_ms=60_000)
    chart = tool(lambda: {"total": 3, "chart": data}, name="chart", sandbox=limits)
    agent = Agent("a", ScriptedModel([scripted("chart"), "Ok."]), tools=[chart])
    async with Runtime(agent, ":memory:", "inline") as runtime:
        await runtime.session("s").send("Draw.")
        (result,) = await of_type(runtime.session("s"), "tool-result")
    assert len(result.files) == shown and result.content.startswith('{"total": 3, "chart": "[')


async def test_an_image_that_is_not_shown_is_marked():
    async def steps(flow, _):
        return [await flow.call("draw", {"how": "nested"}), png()]

    both = WorkflowTool("both", "Draws twice.", {"type": "object"}, steps)
    model = ScriptedModel([scripted("both"), scripted("draw", how="failed"), "Ok."])
    async with Runtime(Agent("a", model, tools=[draw, both]), ":memory:", "inline") as runtime:
        await runtime.session("s").send("Draw.")
        _, composed, failed = await of_type(runtime.session("s"), "tool-result")
    assert composed.content.count("[image-1.png: this image is not shown]") == 2
    assert "You are not shown this call's images." in failed.content
