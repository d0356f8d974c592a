"""A connection to PostgreSQL that never waits for ever, comes back, and repeats no password."""

import os
import re
import time
import weakref
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, suppress
from functools import lru_cache
from itertools import zip_longest
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import ReadOnlySqlTransaction

from swarmlog.events.errors import ConfigurationError, Outage, StoreError
from swarmlog.events.stores.sql import Row, Sql

T = TypeVar("T")

PATIENCE = 30.0
"""The seconds for which a call is retried during an outage."""
ANSWER_SECONDS = 10.0
"""A connection that is silent for so long is replaced. Each further try gets twice as long."""
LONG_SECONDS = 600
"""How long a statement may take whose time grows with the store."""

_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
    "fallback_application_name": "swarmlog",
}
_SETTINGS = """
SET search_path = swarmlog;
SET default_transaction_isolation = 'read committed';
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_session_timeout = 0;
SET idle_in_transaction_session_timeout = '10s';
SET tcp_keepalives_idle = 20;
SET tcp_keepalives_interval = 5;
SET tcp_keepalives_count = 4;
SET tcp_user_timeout = 40000;
SET jit = off;
SET enable_seqscan = off;  -- A plan that is made while a table is small outlives that.
-- A value that the session has set stays when the server's configuration is reloaded.
SELECT set_config('synchronous_commit', CASE given WHEN 'off' THEN 'on' ELSE given END, false)
FROM current_setting('synchronous_commit') AS given;
"""
# The form shows no password and no query, since those are hidden wherever an error is shown.
_BAD_URL = (
    "The store's URL is not of the form postgresql://host:port/database, or has an unknown option. "
    "In a user, a password or an option's value, write @ as %40, / as %2F, ? as %3F, & as %26 "
    "and % as %25."
)
# Errors are matched by their text, since a refused connection has no SQLSTATE.
_WAYS_OUT = {
    'database ".*" does not exist': " Create it, as with `createdb`, or name another.",
    "permission denied for": " Grant the role that right, or connect as the store's owner.",
    "must be owner of": " Open it once as the store's owner, to migrate it to this release.",
}
_POOLER_PROBES = 8
_AWAY = ("", "08", "57")
"""The classes of SQLSTATE for no answer, a broken connection, and a server that is stopping."""


class ServerAddress:
    def __init__(self, url: str, writes: bool) -> None:
        # libpq would take part of such a password for the host or database, which messages name.
        if re.search("[@/?].*@", url.partition("://")[2], re.DOTALL):
            raise ConfigurationError(_BAD_URL)
        try:
            given = {name: str(value) for name, value in conninfo_to_dict(url).items()}
            hosts = given.get("host", "").split(",")
            for host in hosts:
                if not host.startswith("/"):
                    host.encode("idna")  # as the look-up of its name will
        except (psycopg.Error, UnicodeError):
            given = None  # Raised outside, so that the error, which quotes the URL, is not chained.
        if given is None or not re.fullmatch("[0-9,]*", given.get("port", "")):
            raise ConfigurationError(_BAD_URL)
        # libpq would settle for a standby while the primary restarts, and read old rows from it.
        role = {"target_session_attrs": "primary"} if writes or len(hosts) > 1 else {}
        self.parameters: dict[str, Any] = _DEFAULTS | role | given | {"client_encoding": "UTF8"}
        places = zip_longest(hosts, given.get("port", "").split(","), fillvalue="")
        place = ",".join(f"{host}:{port}" if port else host for host, port in places)
        self.title = f"postgresql://{place}/{given.get('dbname', '')}"
        self._is_checked = False

    def connect(self, seconds: float) -> "Connection":
        """Give a connection with our settings, which waits so long for each answer."""
        with ExitStack() as on_failure:
            db = on_failure.enter_context(closing(self._bare_connection(seconds)))
            if not self._is_checked:
                self._refuse_shared_sessions(db)
                self._is_checked = True
            db.execute(_SETTINGS)
            on_failure.pop_all()
        return db

    def _bare_connection(self, seconds: float) -> "Connection":
        db = Connection.connect(autocommit=True, **self.parameters)
        db.seconds = seconds
        return db

    def _refuse_shared_sessions(self, db: "Connection") -> None:
        """A pooler in transaction mode would pass our settings and locks on to other clients.

        It shows itself when a connection changes its server process, or two connections share one.
        These queries leave nothing behind in the pool.
        """
        if _backend(db) == db.info.backend_pid:  # A pooler makes up the id that it announces.
            return
        with closing(self._bare_connection(db.seconds)) as other:
            ours, theirs = set(), set()
            for _ in range(_POOLER_PROBES):
                ours |= {_backend(db), _backend(db)}  # A pool may hand its processes out in turn.
                theirs.add(_backend(other))
        if len(ours) > 1 or len(theirs) > 1 or ours == theirs:
            raise StoreError(
                f"The store {self.title} is behind PgBouncer, or another pooler, in transaction "
                "mode, which cannot hold a session's locks and settings. Connect to PostgreSQL "
                "directly, or through a pool with pool_mode = session."
            )

    def failure(self, verb: str, error: psycopg.Error) -> StoreError:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        way_out = "".join(text for sign, text in _WAYS_OUT.items() if re.search(sign, cause))
        state = error.sqlstate or ""
        is_away = isinstance(error, psycopg.OperationalError) and state[:2] in _AWAY
        kind = Outage if is_away or isinstance(error, ReadOnlySqlTransaction) else StoreError
        return kind(f"The store {self.title} cannot be {verb}: {cause}.{way_out}")


class Connection(psycopg.Connection[Row]):
    seconds = ANSWER_SECONDS

    def rows(self, query: str, *values: object) -> list[Row]:
        cursor = psycopg.RawCursor(self).execute(query, values, binary=True)
        return cursor.fetchall() if cursor.rownumber is not None else []

    def wait(self, gen: Generator[Any, Any, T], *args: Any, **kwargs: Any) -> T:
        return super().wait(self._timed(gen), *args, **kwargs)

    def _timed(self, steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        """Keep-alives are not enough: a frozen server's kernel answers them, as does a proxy."""
        heard, ready = time.monotonic(), None
        try:
            while True:
                if ready := (yield steps.send(ready)):
                    heard = time.monotonic()
                elif time.monotonic() - heard > self.seconds:
                    raise _Silence(f"the server has not answered for {self.seconds:g} s")
        except StopIteration as end:
            result: T = end.value
            return result


def _backend(db: Connection) -> int:
    return int(db.execute("SELECT pg_backend_pid()", prepare=False).fetchall()[0][0])


class _Silence(psycopg.OperationalError):
    pass


class RetryingConnection:
    """A connection that is made when needed, and again once lost. It is not thread-safe."""

    def __init__(self, address: ServerAddress) -> None:
        self._address = address
        self.connection: Connection | None = None
        self.is_closing = False
        """Any thread may set this, to stop the retries."""
        self._failure: tuple[float, psycopg.Error] | None = None
        _open_connections.add(self)

    def once(self, work: Callable[[Connection], T], seconds: float) -> T:
        """If it raises and leaves no `connection`, the work may or may not have been done."""
        try:
            db = self.connection = self.connection or self._address.connect(seconds)
            db.seconds = seconds
            return work(db)
        except psycopg.Error as error:
            # A server that has become a standby after a failover refuses to write.
            is_useless = isinstance(error, _Silence | ReadOnlySqlTransaction)
            if self.connection and (is_useless or self.connection.closed):
                self.close()
            raise

    def call_with_retry(
        self, work: Callable[[Connection], T], until: float = 0, seconds: float | None = None
    ) -> T:
        """Do work that is safe to repeat, on one connection after another."""
        until = until or time.monotonic() + PATIENCE
        if self._failure and not self.connection and (self.is_closing or until <= self._failure[0]):
            raise self._failure[1].with_traceback(None)  # This call was queued while those failed.
        pause, seconds = 0.0, seconds or ANSWER_SECONDS
        while True:
            try:
                return self.once(work, seconds)
            except (psycopg.OperationalError, ReadOnlySqlTransaction) as error:
                if self.connection:
                    raise
                if self.is_closing or time.monotonic() >= until:
                    self._failure = time.monotonic(), error
                    raise
                seconds *= 2 if isinstance(error, _Silence) else 1
            time.sleep(pause)
            pause = min(pause + 0.05, 0.25)

    def close(self) -> None:
        connection, self.connection = self.connection, None
        if connection:
            connection.close()


_open_connections: weakref.WeakSet[RetryingConnection] = weakref.WeakSet()


def _drop_inherited() -> None:
    """A child that a tool forks must not keep its dead parent's locks, nor speak for it."""
    for server in list(_open_connections):
        if server.connection:
            with suppress(psycopg.Error), open(os.devnull, "wb") as nothing:
                os.dup2(nothing.fileno(), server.connection.fileno(), inheritable=False)


os.register_at_fork(after_in_child=_drop_inherited)


@lru_cache(64)
def numbered(query: str) -> str:
    first, *rest = query.split("?")
    return first + "".join(f"${number}{text}" for number, text in enumerate(rest, 1))


def sql_of(db: Connection) -> Sql:
    return lambda query, *values: db.rows(numbered(query), *values)
