"""The protocols' own clients, against `agents serve`."""

import asyncio
import os
import subprocess
from pathlib import Path

import openai
import pytest

from tests.cli.conftest import ROOT
from tests.programs import missing, program
from tests.puppet import arrival, held, lines, script, use
from tests.server.chat.clients import PICK, Thread, answer, assistant, sdk, streamed
from tests.server.test_command import start  # noqa: F401

SHOP = "--app=tests.server.chat.clients:swarm", "--identify=tests.server.chat.clients:identify"


@pytest.mark.node
async def test_ag_uis_own_client(start, tmp_path):  # noqa: F811
    node, modules = program("node", "apt install nodejs"), ROOT / ".cache/ag-ui-client/node_modules"
    if not modules.exists():
        missing("@ag-ui/client", ".ci/ag-ui-client")
    _, http = await start(*SHOP, "--runtime=inline")
    command = [node, Path(__file__).with_name("front_end.cjs"), str(http.base_url).rstrip("/")]
    ran = await asyncio.to_thread(
        subprocess.run,
        [*command, tmp_path],
        env=os.environ | {"NODE_PATH": str(modules)},
        capture_output=True,
        text=True,
    )
    assert (ran.returncode, ran.stdout) == (0, "passed\n"), ran.stderr
    history = await http.get("/sessions/text/messages", headers={"Authorization": "Bearer alice"})
    said = [each["text"] for each in history.json()["messages"][1:]]
    assert said == ["Looking.", "Right", "Edited", "heard Edited"]
    assert len(lines(tmp_path / "ledger")) == 1


@pytest.mark.parametrize("kind", [pytest.param("inline", marks=pytest.mark.slow), "ray"])
async def test_turns_outlive_a_killed_server(start, kind, gate, ledger):  # noqa: F811
    child, http = await start(*SHOP, f"--runtime={kind}")
    thread = Thread(http, "alice@a", tools=[PICK])
    await thread.say(script(use("pick_color"), use("pick_color"), "Nice."))
    paying = "One", assistant("Sure"), script(use("refund", ledger=ledger, amount=5), held(gate))
    async with sdk(http.base_url, "alice@a") as client:
        assert (await streamed(client, "Hi", session="s"))[0] == "heard Hi"
        asking = asyncio.create_task(answer(client, *paying))
        await arrival(gate)
        child.kill()
        with pytest.raises(openai.APIConnectionError):
            await asking
    gate.touch()

    _, thread.http = await start(*SHOP, "--runtime=inline")
    async with sdk(thread.http.base_url, "alice@a") as client:
        assert await answer(client, *paying, headers={"x-stainless-retry-count": "1"}) == "done"
    assert len(lines(ledger)) == 1
    for _ in range(2):
        thread.add("tool", "red", toolCallId=thread.calls[-1]["id"])
        await thread.run()
    assert thread.said == ["Nice."]
