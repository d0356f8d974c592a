"""An app on a cluster whose worker has another host name, and cannot see the app's folder."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

from ray._private import services
from ray.cluster_utils import Cluster

from swarmlog.actors.hosts.ray.cluster import private_environment
from tests.actors.cluster.probe import report
from tests.events.postgres.server import Server

SECRETS = {"OPENAI_API_KEY": "sk-kept-from-the-logs", "CRM_TOKEN": "crm-kept-from-the-logs"}
APP = {
    ".env": "OPENAI_API_KEY=another",
    ".git/hooks/hook.py": "",
    ".swarmlog/log.db": "",
    "venv/pyvenv.cfg": "",
    "venv/bin/activate_this.py": "",
    "notes.txt": "Be kind.",
    "late.py": "WORD = 'late'",
    "plugins/by-path.py": "def plugged():\n    return __name__",
    "shop/__init__.py": "",
    "shop/deep/__init__.py": "WORD = 'deep'",
    "shop/tools.py": """
import os, socket
from swarmlog import Limits, tool

def look():
    import late
    from shop import deep
    files = [os.path.join(at, name) for at, _, names in os.walk(".") for name in names]
    return {
        "machine": socket.gethostname(),
        "sees_the_app": os.path.exists(os.environ["APP"]),
        "words": [late.WORD, deep.WORD],
        "files": sorted(name[2:] for name in files if "__pycache__" not in name),
        "environment": dict(os.environ),
    }

@tool(sandbox=Limits(timeout_ms=60_000))
def confined():
    return __name__
""",
    "job.py": """
from swarmlog import Agent, Runtime
from swarmlog.blocking import run
from swarmlog.testing import ScriptedModel

def notes():
    import late, socket
    return f"{socket.gethostname()} {late.WORD} {open('notes.txt').read()}"

with Runtime(Agent("job", ScriptedModel([]), tools=[notes]), session_actors=1) as runtime:
    print(run(runtime.session("job").call_tool("notes")))
""",
    "main.py": """
import importlib.util, json, sys
import ray
from ray._private.state import state
from shop.tools import confined, look
from swarmlog import Agent, Runtime
from swarmlog.testing import ScriptedModel

spec = importlib.util.spec_from_file_location("plugin", "plugins/by-path.py")
plugin = sys.modules["plugin"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(plugin)

agent = Agent("shop", ScriptedModel([]), tools=[look, confined, plugin.plugged])
with Runtime(agent, session_actors=1) as runtime:
    from swarmlog.blocking import run
    session = runtime.session("one")
    found = {name: run(session.call_tool(name)) for name in ("look", "confined", "plugged")}
    machines = {node["NodeID"]: node["NodeManagerHostname"] for node in ray.nodes()}
    found["actors"] = {
        actor["ActorClassName"]: machines[actor["Address"]["NodeID"]]
        for actor in ray._private.state.actors().values()
    }
    tables = state._connect_and_get_accessor()
    with open(sys.argv[1], "wb") as file:
        file.writelines([*tables.get_job_table(), *tables.get_actor_table(None, None)])
        file.writelines(tables.get_task_events())
print(json.dumps(found))
""",
}


def add_far_node(cluster, hidden):
    start = services.start_ray_process
    moving = 'hostname far && mount -t tmpfs none "$0" && exec "$@"'

    def start_far(command, kind, *arguments, **keywords):
        if kind == "raylet":
            command = ["unshare", "--uts", "--mount", "sh", "-c", moving, str(hidden), *command]
        return start(command, kind, *arguments, **keywords)

    with mock.patch.object(services, "start_ray_process", start_far):
        cluster.add_node(num_cpus=2)


def main(database):
    app = Path("app").resolve()
    for name, text in APP.items():
        (app / name).parent.mkdir(parents=True, exist_ok=True)
        (app / name).write_text(text)
    with private_environment():
        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0})
        add_far_node(cluster, app)
        settings = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
    own = {
        "RAY_ADDRESS": cluster.address,
        "AGENTS_STORE": database.database().replace(f":{database.password}", ""),
        "PGPASSWORD": database.password,
        "OPENAI_BASE_URL": "http://127.0.0.1:7000/v1",
        "AGENTS_SEND_ENV": "CRM_TOKEN, APP",
        "APP": str(app / "main.py"),
        "UNNAMED": "stays",
        "HOME": str(app),
        "PATH": f"{app}:{os.environ['PATH']}",
    }
    command = [sys.executable, "main.py", Path("tables").resolve()]
    environment = os.environ | settings | own | SECRETS
    output = subprocess.check_output(command, cwd=app, env=environment)
    # This is how `ray job submit` gives a driver its runtime_env.
    environment["RAY_JOB_CONFIG_JSON_ENV_VAR"] = json.dumps({"runtime_env": {"working_dir": "."}})
    job = subprocess.check_output([sys.executable, "job.py"], cwd=app, env=environment, text=True)
    logs = Path(cluster.head_node.get_logs_dir_path()).rglob("*")
    kept = {path.name: path.read_bytes() for path in [Path("tables"), *logs] if path.is_file()}
    secrets = [each.encode() for each in (*SECRETS.values(), database.password)]
    leaks = [name for name, data in kept.items() if any(each in data for each in secrets)]
    report(leaks=leaks, searched=list(kept), job=job, **json.loads(output))
    cluster.shutdown()


if __name__ == "__main__":
    with Server() as server:
        main(server)
