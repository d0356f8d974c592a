import asyncio
import subprocess
import sys

import pytest

from tests.puppet import script, use

CONFIG = """
[[operations]]
include-name = "POST /sessions/{{session}}/messages"
parameters = {{ session = "chat" }}

[[operations]]
include-path-regex = "/calls/"
parameters = {{ session = "s", call_id = "{call_id}" }}

[[operations]]
include-path-regex = "/turns/|/files/"
parameters = {{ session = "s" }}
"""
ENDLESS = """
[[operations]]
include-path = "/feed"
enabled = false

[[operations]]
include-path = "/sessions/{session}/stream"
enabled = false
"""
CHECKS = "not_a_server_error,content_type_conformance,response_schema_conformance"


@pytest.mark.parametrize(("user", "phases"), [("alice", "coverage,fuzzing"), ("boss", "fuzzing")])
async def test_a_run_over_the_document_gets_no_server_error(alice, user, phases, tmp_path):
    """The client's run is held to a real session and call, and the operator's invents its own."""
    text = script(use("receipt"), use("ask_browser", question="?"))
    reply = (await alice.post("/sessions/s/messages", json={"text": text})).json()
    config = CONFIG.format(**reply["pending"][0]) if user == "alice" else ""
    (tmp_path / "schemathesis.toml").write_text(config + ENDLESS)
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{alice.base_url}/openapi.json"]
    command += ["--seed=7", "--max-examples=10", f"--phases={phases}", f"--checks={CHECKS}"]
    command += ["--generation-database=none", f"--header=X-User: {user}"]
    ran = await asyncio.to_thread(
        subprocess.run, command, cwd=tmp_path, capture_output=True, text=True
    )
    assert ran.returncode == 0 and "Tested: 30" in ran.stdout, ran.stdout + ran.stderr


async def test_no_page_is_served(alice):
    for path in ("/docs", "/redoc", "/"):
        assert (await alice.get(path)).status_code == 404
