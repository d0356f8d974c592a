"""Every use of Ray's private names, and the two patches of its functions.

Check this file against Ray's source before allowing a new minor version of Ray.
"""

import ctypes
import inspect
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import ray
from ray import _raylet
from ray._private import ray_constants, services, state, worker
from ray._private.runtime_env.py_modules import upload_py_modules_if_needed
from ray._private.runtime_env.working_dir import upload_working_dir_if_needed
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]
from ray.experimental import internal_kv

kv_put = internal_kv._internal_kv_put
kv_get = internal_kv._internal_kv_get
kv_delete = internal_kv._internal_kv_del


def listen_on_loopback_only() -> None:
    """Ray reads this switch from the environment on import, which may have happened already."""
    ray_constants.ENABLE_RAY_CLUSTER = False


def set_uv_run_upload(is_wanted: bool) -> None:
    """Ray reads this switch from the environment on import, which may have happened already."""
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = is_wanted


def reread_authentication() -> None:
    """Ray remembers the mode and the token that it first saw, which may be another cluster's."""
    if not ray.is_initialized():
        Config.initialize("")
        AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def patch_raylet_start(decorator: Callable[[Any], Any]) -> Iterator[None]:
    start = services.start_raylet
    services.start_raylet = decorator(start)
    try:
        yield
    finally:
        services.start_raylet = start


def without_waiting_for_agents(start_raylet: Callable[..., Any]) -> Callable[..., Any]:
    """A raylet ends if its two agents take over 15 s to name their ports, so it is told them.

    A private cluster has no use for the dashboard agent's ports, and -1 says that there are none.
    """

    def start(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(start_raylet).bind(*args, **kwargs).arguments
        raylet: Any = _raylet
        for port in ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN"):
            name = getattr(raylet, f"{port}_PORT_NAME")
            raylet.persist_port(given["session_dir"], given["node_id"], name, -1)
        return start_raylet(**given | {"runtime_env_agent_port": _reserved_port()})

    return start


def _reserved_port() -> int:
    """A closed connection keeps the system from giving its port to others for about a minute."""
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()),
    ):
        server.accept()[0].close()
        return int(server.getsockname()[1])


def wait_for_dashboard(seconds: int) -> None:
    """Ray reads this limit from the environment on import, which may have happened already."""
    ray_constants.RAY_DASHBOARD_STARTUP_TIMEOUT_S = seconds


def dead_actor_count() -> int:
    """The public way to ask needs Ray's dashboard."""
    return len(state.actors(actor_state_name="DEAD"))


@cache
def patch_prints_to_stderr() -> None:
    """Ray prints its notices, and what actors print, where a program's answers go."""
    relay = worker.print_to_stdstream

    def to_stderr(data: dict[str, Any], ignore_prefix: bool) -> None:
        relay(data | {"is_err": True}, ignore_prefix)

    worker.print_to_stdstream = to_stderr


def upload_folders(runtime_env: dict[str, Any], scratch: str) -> dict[str, Any]:
    for upload in (upload_working_dir_if_needed, upload_py_modules_if_needed):
        runtime_env = upload(runtime_env, include_gitignore=True, scratch_dir=scratch)
    return runtime_env


def session_folder() -> str:
    """The folder in which Ray keeps its own files on this node."""
    node: Any = worker._global_node
    return str(node.get_session_dir_path())


def shut_down_at_exit() -> None:
    ray.shutdown(wait_for_processes=True, _exiting_interpreter=True)


def skip_destructors() -> None:
    """Ray's C++ objects would crash a forked child at exit, by joining threads that it lacks."""
    for holder in worker.global_worker, state.state:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))
    if hasattr(libc := ctypes.CDLL(None), "on_exit"):
        libc.fflush(None)
        libc.on_exit(libc._exit, None)  # It runs before static destructors, with the exit status.
