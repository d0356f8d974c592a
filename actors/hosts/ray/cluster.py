"""Joining a Ray cluster, or starting a private one that talks to nothing but loopback."""

import atexit
import fcntl
import logging
import os
import shutil
import site
import socket
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import ray

from swarmlog.actors.hosts.ray import internals
from swarmlog.events.errors import ConfigurationError, describe

_starting = threading.Lock()
_is_inherited = threading.Event()
JOIN_SECONDS = 5
_START_SECONDS = 600
"""How long each of Ray's processes may take to start. A busy machine exceeds Ray's own limits."""
_PREFIX = "swarmlog-ray."
_MAX_TMPDIR_BYTES = 11
"""A socket's path has room for 103 bytes. The private folder takes 22, and Ray 70 below it."""
_ABANDONED_SECONDS = 600
"""Ray's processes outlive a killed driver for a minute, and need their HOME until they end."""


@contextmanager
def private_environment() -> Iterator[None]:
    """What Ray's processes must inherit in order to keep to this machine.

    Left alone, Ray listens on every interface and asks cloud metadata services where it is, even
    with usage statistics off. It skips the asking if its HOME holds a cluster configuration.
    """
    home = _private_folder()
    # Written for every start, since a long-lived process may have had its /tmp tidied.
    home.mkdir(0o700, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    if not (home / "token").exists():
        (home / "token").write_text(os.urandom(32).hex())
    changes = {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),  # `pip install --user` puts Ray under the real HOME
        "RAY_TMPDIR": os.environ.get("RAY_TMPDIR") or str(home),  # a user's own keeps Ray's logs
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name: loopback only
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off",
        "RAY_AUTH_MODE": "token",  # so that other users of this machine cannot submit work
        "RAY_AUTH_TOKEN_PATH": str(home / "token"),
        "RAY_worker_niceness": "0",  # At Ray's 15, busy callers starve the actors that they call.
        "RAY_event_stats": "0",  # Ray would time each step of each call, only for its debug logs.
        "RAY_gcs_server_port_wait_time_s": str(_START_SECONDS),
        "RAY_worker_register_timeout_seconds": str(_START_SECONDS),
        "RAY_agent_register_timeout_ms": str(_START_SECONDS * 1000),
    }
    internals.listen_on_loopback_only()
    internals.wait_for_dashboard(_START_SECONDS)
    # Only the head asks. Workers, which run users' code, inherit the real HOME from the raylet.
    real_home = _environment({"HOME": os.environ.get("HOME")})
    with (
        internals.patch_raylet_start(real_home),
        internals.patch_raylet_start(internals.without_waiting_for_agents),
        _environment(changes),
    ):
        internals.reread_authentication()
        yield


@contextmanager
def _environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    def put(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in changes}
    put(changes)
    try:
        yield
    finally:
        put(before)


@cache
def _private_folder() -> Path:
    """The folder for Ray's HOME, logs and sockets. It is locked, and removed at exit."""
    parent = tempfile.gettempdir()
    if len(os.fsencode(parent)) > _MAX_TMPDIR_BYTES:
        parent = "/tmp"
    for folder in Path(parent).glob(f"{_PREFIX}*"):
        _remove_if_abandoned(folder)
    home = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    fcntl.flock(os.open(home, os.O_RDONLY), fcntl.LOCK_SH)
    atexit.register(_shut_down, home, os.getpid())
    return home


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(OSError):  # It is in use, or another user's.
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            about = os.fstat(descriptor)
            if about.st_uid == os.getuid() and time.time() - about.st_mtime > _ABANDONED_SECONDS:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
        finally:
            os.close(descriptor)


def _shut_down(home: Path, owner: int) -> None:
    """Stop Ray first: a starting head that found no configuration would ask metadata services."""
    if os.getpid() == owner:
        internals.shut_down_at_exit()
        shutil.rmtree(home, ignore_errors=True)


def _disown_connection() -> None:
    """A forked child has Ray's sockets but not its threads, and must not close them as it exits."""
    if ray.is_initialized() or _starting.locked():
        _is_inherited.set()
        atexit.unregister(ray.shutdown)
        atexit.register(internals.skip_destructors)


os.register_at_fork(after_in_child=_disown_connection)


def check_not_inherited() -> None:
    if _is_inherited.is_set():
        raise ConfigurationError(
            "This process was forked from one that uses Ray, and Ray does not survive a fork. "
            "Start Ray only after the fork, or use multiprocessing's start method 'spawn'."
        )


def connect() -> None:
    """Every start of Ray goes through here. A private cluster lasts as long as the process."""
    check_not_inherited()
    with _starting:
        if ray.is_initialized():
            return
        connected: Future[None] = Future()
        threading.Thread(
            target=_init_and_wait, args=(connected,), name="swarmlog-ray", daemon=True
        ).start()
        connected.result()


def _init_and_wait(connected: Future[None]) -> None:
    """A cluster dies with the thread that starts it, and on the main one Ray takes SIGTERM."""
    try:
        _init(os.environ.get("RAY_ADDRESS", "").strip() or "local")
    except ConfigurationError as error:
        connected.set_exception(error)
    except Exception as error:
        connected.set_exception(ConfigurationError(f"Ray did not start: {describe(error)}"))
    else:
        connected.set_result(None)
        threading.Event().wait()


def _init(address: str) -> None:
    internals.patch_prints_to_stderr()
    # Under `uv run`, Ray would upload the working folder, `.env` too, and install it all again.
    is_wanted = os.environ.get("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "").lower() in ("1", "true")
    internals.set_uv_run_upload(is_wanted)
    if address != "local":
        _check_reachable(address)
        internals.reread_authentication()
        ray.init(address=address, logging_level=logging.ERROR)
        return
    with private_environment():
        ray.init(address="local", include_dashboard=False, logging_level=logging.ERROR)


def _check_reachable(address: str) -> None:
    """Ray itself tries a dead address for over half a minute."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port if parts.scheme in ("", "ray") else None
    except ValueError:
        host = port = None
    if not (host and port):
        raise ConfigurationError(
            f"RAY_ADDRESS={address!r} is not the address of a cluster's head. "
            "Give HOST:PORT, as `ray start --head` prints it, or auto."
        )
    try:
        socket.create_connection((host, port), JOIN_SECONDS).close()
    except OSError as error:
        raise ConfigurationError(
            f"Nothing answers at RAY_ADDRESS={address} ({error}). "
            "Start that cluster, or unset the variable to get a private one."
        ) from None
