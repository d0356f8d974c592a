"""An agent that tells where its tool runs. Importing this does not import Ray."""

import json
import os
import sys
from pathlib import Path

from swarmlog import Agent, Runtime
from swarmlog.testing import ScriptedModel, call


def look_around() -> dict:
    import ray

    print("A tool printed this.", flush=True)
    return {
        "home": str(Path.home()),
        "folder": os.getcwd(),
        "path": sys.path,
        "colour": os.environ.get("COLOUR"),
        "cluster": ray.get_runtime_context().gcs_address,
    }


def _script(request):
    last = request.messages[-1]
    return last.text if last.role == "tool" else call(last.text)


def turn(function=look_around):
    """What the tool returns, on a new runtime."""
    agent = Agent("probe", ScriptedModel(_script), tools=[function])
    with Runtime(agent, ":memory:", session_actors=1) as runtime:
        reply = runtime.session("one").send_sync(function.__name__)
    reply.raise_for_status()
    return json.loads(reply.text)


def report(**findings):
    Path("report.json").write_text(json.dumps(findings))
