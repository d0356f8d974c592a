"""Joining a Ray cluster, or starting a private one that talks to nothing but loopback."""

import atexit
import ctypes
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
from typing import Any
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants, services, state, worker
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

from swarmlog.events.errors import ConfigurationError, describe

_starting = threading.Lock()
_is_inherited = threading.Event()
JOIN_SECONDS = 5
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
    }
    ray_constants.ENABLE_RAY_CLUSTER = False  # read from the environment when Ray was imported
    with _workers_at(os.environ.get("HOME")), _environment(changes):
        _reread_authentication()
        yield


@contextmanager
def _workers_at(home: str | None) -> Iterator[None]:
    """Only the head asks. Workers, which run users' code, inherit their HOME from the raylet."""
    start = services.start_raylet
    services.start_raylet = _environment({"HOME": home})(start)
    try:
        yield
    finally:
        services.start_raylet = start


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


def _reread_authentication() -> None:
    """Ray remembers the mode and the token that it first saw, which may be another cluster's."""
    if not ray.is_initialized():
        Config.initialize("")
        AuthenticationTokenLoader.instance().reset_cache()


@cache
def _private_folder() -> Path:
    """Ray's HOME, logs and sockets. It is locked while this process lives, and goes with it."""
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
    """Ray goes first: a head that was still starting would find no configuration, and ask."""
    if os.getpid() == owner:
        ray.shutdown(wait_for_processes=True, _exiting_interpreter=True)
        shutil.rmtree(home, ignore_errors=True)


def _disown_connection() -> None:
    """A forked child has Ray's sockets but not its threads, and must not close them as it exits."""
    if ray.is_initialized() or _starting.locked():
        _is_inherited.set()
        atexit.unregister(ray.shutdown)
        atexit.register(_skip_destructors)


def _skip_destructors() -> None:
    """Ray's C++ objects would crash an exiting child, by joining threads that it has not got."""
    for holder in worker.global_worker, state.state:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))
    if hasattr(libc := ctypes.CDLL(None), "on_exit"):
        libc.fflush(None)
        libc.on_exit(libc._exit, None)  # It runs before static destructors, with the exit status.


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
    _keep_off_stdout()
    # Under `uv run`, Ray would upload the working folder, `.env` too, and install it all again.
    # The variable is read when Ray is imported, which the program may have done already.
    is_wanted = os.environ.get("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "").lower() in ("1", "true")
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = is_wanted
    if address != "local":
        _check_reachable(address)
        _reread_authentication()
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


@cache
def _keep_off_stdout() -> None:
    """Ray prints its notices, and what actors print, where a program's answers go."""
    relay = worker.print_to_stdstream

    def to_stderr(data: dict[str, Any], ignore_prefix: bool) -> None:
        relay(data | {"is_err": True}, ignore_prefix)

    worker.print_to_stdstream = to_stderr
