"""A PostgreSQL server of a test's own: `with Server() as server: url = server.database()`.

`python -m tests.events.postgres.server COMMAND…` runs a command with one, named by AGENTS_STORE.
"""

import itertools
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

from tests.markers import check_postgres_marker
from tests.programs import missing


def binaries():
    check_postgres_marker()
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda p: p.parts[-3])
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb or missing("PostgreSQL", "apt-get install postgresql")).resolve().parent


def sql(url, query, *values):
    with psycopg.connect(url, autocommit=True, connect_timeout=10) as db:
        cursor = db.execute(query, values or None)
        return cursor.fetchall() if cursor.description else None


class Server:
    """`host` is an address of this machine to listen on, and `settings` are the server's."""

    def __init__(self, host="127.0.0.1", **settings):
        self._bin = binaries()
        self.host, self.password = host, f"SECRET{secrets.token_hex(8)}"
        self._settings = {"shared_buffers": "64MB", "unix_socket_directories": ""} | settings
        self._names = (f"db{number}" for number in itertools.count())
        self.process = None
        self._user = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="swarmlog-postgres-"))
        try:
            self._create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)

    def url(self, database="postgres", port=None):
        return f"postgresql://tester:{self.password}@{self.host}:{port or self.port}/{database}"

    def database(self):
        """The URL of a new, empty database."""
        sql(self.url(), f"CREATE DATABASE {(name := next(self._names))}")
        return self.url(name)

    def start(self):
        """Returns once it takes connections. The port is the same every time."""
        settings = {"listen_addresses": self.host, "port": self.port} | self._settings
        flags = [f"--{name}={value}" for name, value in settings.items()]
        with (self.folder / "server.log").open("a") as log:
            self.process = subprocess.Popen(
                [self._bin / "postgres", "-D", "data", *flags],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                **self._user,
            )
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(psycopg.OperationalError):
                return sql(self.url(), "SELECT 1")
            time.sleep(0.02)
        raise RuntimeError(f"PostgreSQL did not start:\n{(self.folder / 'server.log').read_text()}")

    def stop(self):
        """A clean shutdown, which ends every connection."""
        self.process.send_signal(signal.SIGINT)
        self.process.wait(60)

    def kill(self):
        """A crash, after which `start` has to recover."""
        if self.process and self.process.poll() is None:
            family = self.signal(signal.SIGKILL)
            self.process.wait()
            while any(map(_runs, family)):
                time.sleep(0.01)

    def restart(self, crash=False):
        if crash:
            self.kill()
        else:
            # A shutdown would sync every earlier test's database, and could outlast the retries.
            with suppress(psycopg.OperationalError):
                sql(self.url(), "CHECKPOINT")
            self.stop()
        self.start()

    def signal(self, number):
        """Send it to all of the server's processes: SIGSTOP freezes it and SIGCONT wakes it."""
        first = psutil.Process(self.process.pid)
        first.suspend()  # so that it starts no more
        family = [*first.children(), first]
        for each in family:
            with suppress(psutil.NoSuchProcess):
                each.send_signal(number)
        return family

    def _create(self):
        (self.folder / "password").write_text(self.password)
        if self._user:
            for path in (self.folder, self.folder / "password"):
                os.chown(path, self._user["user"], self._user["group"])
        options = "-D data -U tester --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N"
        command = [self._bin / "initdb", *options.split()]
        subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.PIPE, **self._user)
        (self.folder / "data/pg_hba.conf").write_text("host all all all scram-sha-256\n")
        with socket.create_server((self.host, 0)) as free:
            self.port = free.getsockname()[1]


def _runs(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


if __name__ == "__main__":
    with Server() as server:
        status = subprocess.call(sys.argv[1:], env=os.environ | {"AGENTS_STORE": server.database()})
    sys.exit(status)
