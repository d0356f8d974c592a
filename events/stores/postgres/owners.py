"""Owners' locks on PostgreSQL.

The owners of one open log share a holder: a row, an advisory lock, and a thread that sends
heartbeats on the lock's connection. A free lock alone proves nothing, since a restart or a cut
connection frees it too. So a holder that seems dead is asked for a heartbeat, and is declared dead
only if none comes in time. That is recorded once, and the server then refuses the holder's appends.

A dead holder may still be running a tool. It is known to have stopped only if its process is seen
to be gone, or if it was beating until its connection closed and its lease has since run out.
"""

import os
import secrets
import select
import threading
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil  # type: ignore[import-untyped]
import psycopg

from swarmlog.events.errors import StoreError
from swarmlog.events.stores.postgres.connection import Connection, RetryingConnection, ServerAddress
from swarmlog.events.stores.sql import as_bytes


class Graces(NamedTuple):
    """The grace periods before a holder is declared dead, in seconds."""

    silence: float = 10
    """How long a holder that has its lock may go without a beat before it is asked for one."""
    cut: float = 1.5
    """How long a holder whose lock is free has to send the heartbeat that it was asked for."""
    restart: float = 10
    """How long a holder has if it has not been heard since the server started."""
    answer: float = 4
    """How long a holder has if it still has its lock."""


GRACES = Graces()
BEAT_SECONDS = 0.5
LEASE_SECONDS = 30.0
"""An expendable process ends when its last beat to be answered is so old."""
_LEASE_MARGIN = 2
_ANSWER_SECONDS = 3
_HOLDERS = (
    "SELECT id, machine, pid, has_table_privilege('beats', 'UPDATE') "
    "AND current_setting('transaction_read_only') = 'off' FROM holders WHERE died IS NULL"
)


class Holder:
    def __init__(self, address: ServerAddress, expendable: bool) -> None:
        self.id = secrets.randbits(63)
        self.has_held = False
        self.lost: Future[StoreError] = Future()
        self._address, self._expendable = address, expendable
        self._server = RetryingConnection(address)
        self._locked_on: Connection | None = None
        self._server_lock = threading.Lock()
        self._held: set[str] = set()
        self._released: list[str] = []  # The server has yet to be told of these.
        self._confirmed = time.monotonic()
        self._closing = False
        self._ended = threading.Event()

    def hold(self, owner: str) -> "OwnerLock":
        def work(db: Connection) -> bool:
            if is_alive := self._beat(db):
                self._register(db, owner)
            return is_alive

        with self._server_lock:
            if self.lost.done() or not self._server.call_with_retry(work):
                raise self.give_up()
            self._held.add(owner)
            if not self.has_held:
                self.has_held = True
                for duty in (self._keep_beating, self._watch_lease)[: 1 + self._expendable]:
                    threading.Thread(target=duty, name="swarmlog-lock", daemon=True).start()
        return OwnerLock(self, owner)

    def is_still_alive(self, until: float) -> bool:
        """Beat now, which introduces the holder to a server that has taken another's place."""
        with self._server_lock:
            return not self._ended.is_set() and self._server.call_with_retry(self._beat, until)

    def release(self, owner: str) -> None:
        self._released.append(owner)
        self._held.discard(owner)
        self._tell()

    def close(self) -> None:
        """Owners that are still held, such as one whose tool will not stop, stay alive."""
        self._closing = True
        self._tell()

    def give_up(self) -> StoreError:
        error = StoreError(
            f"This process was out of touch with {self._address.title} for so long that others "
            "took it for dead, and may have taken over its turns. Start a new runtime."
        )
        if self._expendable:
            os._exit(1)
        with suppress(InvalidStateError):
            self.lost.set_result(error)
        return error

    def _tell(self) -> None:
        """Report releases to the server now if it is connected. The caller never waits for it."""
        if self._server.connection and self._server_lock.acquire(timeout=1):
            try:
                if self._server.connection:
                    self._confirm()
            finally:
                self._server_lock.release()

    def _keep_beating(self) -> None:
        while not self._ended.is_set():
            with self._server_lock:
                if not self._ended.is_set():
                    self._confirm()
                db = self._server.connection
                socket = db and db.fileno()
            waiting = select.poll()
            if socket:  # An idle connection is readable only when it ends.
                waiting.register(socket, select.POLLIN)
            waiting.poll(BEAT_SECONDS * 1000 if socket else 100)

    def _confirm(self) -> None:
        is_over = self._closing and not self._held
        with suppress(psycopg.Error):
            if not self._server.once(self._leave if is_over else self._beat, _ANSWER_SECONDS):
                self.give_up()
        if is_over:
            self._ended.set()
            self._server.close()

    def _beat(self, db: Connection) -> bool:
        asked = time.monotonic()
        if self._locked_on is not db:  # Shared, as the server may not yet have missed the old one.
            db.rows("SELECT pg_advisory_lock_shared($1)", self.id)
            # After a failover the server may never have heard of this holder, or of an owner.
            db.rows(
                "INSERT INTO holders VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
                *(self.id, _machine(), os.getpid()),
                LEASE_SECONDS + _LEASE_MARGIN if self._expendable else None,
            )
            for owner in list(self._held):
                self._register(db, owner)
            self._locked_on = db
        while self._released:
            query = "DELETE FROM owners WHERE name = $1 AND holder = $2"
            db.rows(query, as_bytes(self._released[0]), self.id)
            del self._released[0]
        if is_alive := bool(db.rows("SELECT beat($1)", self.id)[0][0]):
            self._confirmed = asked
        return is_alive

    def _register(self, db: Connection, owner: str) -> None:
        db.rows(
            "INSERT INTO owners VALUES ($1, $2) "
            "ON CONFLICT (name) DO UPDATE SET holder = excluded.holder",
            *(as_bytes(owner), self.id),
        )

    def _leave(self, db: Connection) -> bool:
        db.rows("DELETE FROM holders WHERE id = $1", self.id)
        db.rows("DELETE FROM beats WHERE holder = $1", self.id)
        return True

    def _watch_lease(self) -> None:
        """End the process once its lease runs out. This has its own thread: connecting may hang."""
        while not self._ended.wait(left := self._confirmed + LEASE_SECONDS - time.monotonic()):
            if left <= 0:
                self.give_up()


class OwnerLock(NamedTuple):
    holder: Holder
    owner: str

    def release(self) -> None:
        self.holder.release(self.owner)


def verdict(db: Connection, owner: str) -> str:
    """`alive`, `dead`, or `doubtful` while a holder still has time to take its lock again."""
    query = f"{_HOLDERS} AND id = (SELECT holder FROM owners WHERE name = $1)"
    rows = db.rows(query, as_bytes(owner))
    return _judge(db, *rows[0]) if rows else "dead"


def verdicts(db: Connection) -> set[str]:
    """The verdicts on all holders that are not yet known to be dead."""
    return {_judge(db, *row) for row in db.rows(_HOLDERS)}


def _judge(db: Connection, holder: int, machine: str | None, pid: int, may_write: bool) -> str:
    if not may_write:  # A death counts only once it is recorded.
        return "alive"
    query = "SELECT judge($1, $2, $3, $4, $5, $6)"
    return str(db.rows(query, holder, _is_gone(machine, pid), *GRACES)[0][0])


def stops_in(db: Connection, owner: str) -> float | None:
    """The seconds until a dead owner has surely stopped, or None if that cannot be known."""
    rows = db.rows(
        "SELECT extract(epoch FROM stopped - clock_timestamp())::float8, machine, pid "
        "FROM owners JOIN holders ON id = holder WHERE name = $1",
        as_bytes(owner),
    )
    return 0 if not rows or _is_gone(*rows[0][1:]) else rows[0][0]


def _machine() -> str | None:
    """An id that is equal for processes that see the same process ids. Only Linux has one."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/pid')} {os.getuid()}"
    except OSError:
        return None


def _is_gone(machine: str | None, pid: int) -> bool:
    if machine is None or machine != _machine():
        return False
    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
