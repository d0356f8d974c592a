"""PgBouncer works in session mode, and is refused in the modes that share a session."""

import socket
import subprocess
from contextlib import contextmanager, suppress

import psycopg
import pytest

from swarmlog import Agent, Runtime, StoreError
from swarmlog.events.stores.locations import open_log
from tests.events.postgres.server import sql
from tests.programs import program

STATE = (
    "SELECT current_setting('search_path'), current_setting('enable_seqscan'), "
    "(SELECT count(*) FROM pg_prepared_statements), "
    "(SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')"
)


@contextmanager
def pgbouncer(server, location, **settings):
    """Gives the URL of that database through a pooler."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    users, config = server.folder / "users.txt", server.folder / "pgbouncer.ini"
    users.write_text(f'"tester" "{server.password}"\n')
    settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": ""}
    settings |= {"auth_type": "scram-sha-256", "auth_file": users}
    lines = ["[databases]", f"* = host={server.host} port={server.port}", "[pgbouncer]"]
    config.write_text("\n".join([*lines, *(f"{k} = {v}" for k, v in settings.items()), ""]))
    command = [program("pgbouncer", "apt-get install pgbouncer"), "--quiet", config]
    with subprocess.Popen(command, **server._user) as process:
        try:
            url = server.url(location.rpartition("/")[2], port)
            while process.poll() is None:
                with suppress(psycopg.OperationalError):
                    sql(url, "SELECT 1")
                    break
            yield url
        finally:
            process.kill()


@pytest.mark.parametrize("create", [True, False])
@pytest.mark.parametrize("mode", ["transaction", "statement"])
async def test_shared_sessions_are_refused_and_the_pool_is_unchanged(
    server, location, mode, create
):
    with pgbouncer(server, location, pool_mode=mode, default_pool_size=1) as url:
        before = sql(url, STATE)
        with pytest.raises(StoreError, match=r"PgBouncer.* transaction mode.*pool_mode = session"):
            await open_log(url, create)
        assert sql(url, STATE) == before
    assert sql(location, "SELECT FROM pg_namespace WHERE nspname = 'swarmlog'") in ([], None)


async def test_a_pool_that_takes_its_connections_in_turn_is_refused(server, location):
    with pgbouncer(server, location, pool_mode="transaction", server_round_robin=1) as url:
        with psycopg.connect(url) as first, psycopg.connect(url) as second:
            first.execute("SELECT 1"), second.execute("SELECT 1")
        with pytest.raises(StoreError, match="PgBouncer"):
            await open_log(url)


async def test_session_mode_works(server, location):
    with pgbouncer(server, location, pool_mode="session") as url:
        async with Runtime(Agent("a", "mock/echo"), url, "inline") as runtime:
            assert (await runtime.session("s").send("Hello.")).status == "done"
