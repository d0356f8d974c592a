"""What needs a browser or another address, each in a network namespace of its own."""

import pytest

from tests.actors.cluster.namespace import isolated
from tests.programs import program

BEYOND_LOOPBACK = """
import subprocess, sys, httpx2
command = [sys.executable, "-m", "swarmlog.cli", "serve", "--actor=mock/echo", "--runtime=inline"]
with subprocess.Popen([*command, "--host=0.0.0.0"], stderr=subprocess.PIPE) as server:
    server.stderr.readline()
    for headers in ({}, {"Authorization": "Bearer s3cret"}):
        client = httpx2.Client(headers=headers, trust_env=False)
        print(client.get("http://127.0.0.1:8000/sessions", headers={"Host": "h"}).status_code)
    server.terminate()
"""


@pytest.mark.browser
def test_a_browsers_event_source_outlives_a_server_and_stops_at_the_end(tmp_path):
    chromium = program("chromium", "apt-get install chromium")
    ran = isolated(tmp_path, "-m", "tests.server.browsing", chromium)
    assert ran.stdout.strip() == ascii("Kept 🙂. \n\nFound.")


def test_with_a_token_it_listens_on_any_address(tmp_path):
    ran = isolated(tmp_path, "-c", BEYOND_LOOPBACK, AGENTS_TOKEN="s3cret")
    assert (ran.stdout.split(), ran.left) == (["401", "200"], [])
