"""Programs that get a private cluster. Each runs in a namespace, and leaves a report."""

import os
import subprocess
import sys
import time
from pathlib import Path

from tests.actors.cluster.probe import report, turn

KNOCK = """
import sys
from ray._raylet import GcsClient
GcsClient(address=sys.argv[1]).internal_kv_keys(b"", None, timeout=30)
"""


class Watched:
    """Standard error, with a memory."""

    text = ""

    def write(self, text):
        self.text += text
        return sys.__stderr__.write(text)

    def __getattr__(self, name):
        return getattr(sys.__stderr__, name)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def ray_folder():
    import ray

    return Path(ray._private.worker._global_node.get_session_dir_path())


def until_the_head_has_looked_around():
    """It logs this right after the point at which it would ask which cloud it is on."""
    log = ray_folder() / "logs" / "dashboard.log"
    until(lambda: log.exists() and "Usage reporting is disabled" in log.read_text())


def knock(address, **environment):
    command = [sys.executable, "-c", KNOCK, address]
    settings = {"RAY_py_gcs_connect_timeout_s": "5", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    done = subprocess.run(
        command, env=os.environ | settings | environment, capture_output=True, text=True
    )
    return done.stderr if done.returncode else "admitted"


def swarmlog_first():
    assert "ray" not in sys.modules
    turn()
    until_the_head_has_looked_around()


def ray_first():
    import ray

    assert not ray.is_initialized()
    address = turn()["cluster"]
    until_the_head_has_looked_around()
    token = ray_folder().parents[1] / "token"
    stranger = knock(address, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN="0" * 64)
    anonymous = knock(address, RAY_AUTH_MODE="disabled")
    owner = knock(address, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN_PATH=str(token))
    mode = token.parent.stat().st_mode & 0o777
    report(stranger=stranger, anonymous=anonymous, owner=owner, mode=mode)


def whole_life():
    before, sys.stderr = dict(os.environ), Watched()
    first, second = turn(), turn()
    import ray

    folders = [str(ray_folder())]
    task_home = ray.get(ray.remote(lambda: os.environ["HOME"]).remote())
    ray.remote(max_retries=0)(lambda: os._exit(1)).remote()
    until(lambda: "A worker died" in sys.stderr.text and "A tool printed" in sys.stderr.text)
    ray.shutdown()
    third = turn()
    folders.append(str(ray_folder()))
    changed = [name for name in before if os.environ.get(name) != before[name]]
    added = [name for name in os.environ if name not in before]
    turns = [first, second, third]
    report(turns=turns, folders=folders, changed=changed, added=added, task_home=task_home)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
