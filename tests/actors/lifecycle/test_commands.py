"""`fork`, `erase` and `verify`."""

import zlib

import pytest

from swarmlog.events.codec import encode
from swarmlog.events.types import TurnStarted
from tests.actors.lifecycle.looking import holds
from tests.events.test_sqlite import sql
from tests.features.graphs.project import REQUEST, RIGHT, make


@pytest.fixture(autouse=True)
def told(agents, store, monkeypatch):
    monkeypatch.setenv("AGENTS_STORE", str(store))
    for session in "aab":
        ran = agents("tell", f"secret of {session}", "--actor", "mock/echo", "--session", session)
        assert ran.status == 0


def ids(agents):
    return sorted(each["id"] for each in agents("sessions", "--json").json)


@pytest.mark.parametrize(("folder_name", "ignored"), [(".swarmlog", ["*\n"]), ("own", [])])
async def test_git_ignores_only_the_default_folder(connect, tmp_path, folder_name, ignored):
    await connect(tmp_path / "new" / folder_name / "log.db")
    assert [each.read_text() for each in (tmp_path / "new").rglob(".gitignore")] == ignored


def test_a_fork_can_be_told_more(agents):
    assert agents("fork", "a", "f", "--at", 3) == (0, "", "Forked 'a' at event 3 as 'f'.\n")
    kinds = [each["type"] for each in agents("log", "f", "--json").events]
    assert kinds[3:] == ["forked", "turn-ended"]
    assert "more" in agents("tell", "more", "--actor", "mock/echo", "--session", "f").out
    assert "'f' already" in agents("fork", "a", "f").error()
    assert "no event 999" in agents("fork", "a", "g", "--at", 999).error()
    assert "no session 'x'" in agents("fork", "x", "g").error()


@pytest.mark.parametrize("typed", [b"", b"\n", b"no\n"])
def test_erase_needs_a_yes(agents, typed):
    ran = agents("erase", "a", piped=typed)
    assert ran.status == 1
    assert "client 'a' for good (1 session)?" in ran.err and "Nothing was erased" in ran.err
    assert ids(agents) == ["a", "b"]


def test_erase_takes_a_client_or_a_session(agents, store):
    agents("fork", "a", "f")
    agents("fork", "a", "g")
    assert "another client" in agents("erase", "b", "--session", "g", "--yes").error()
    assert agents("erase", "--session", "g", piped=b"Y\r\n").status == 0
    assert agents("erase", "a", "--yes") == (0, "", "Erased client 'a': 2 sessions.\n")
    assert ids(agents) == ["b"]
    assert holds(store, "secret of b") and not holds(store, "secret of a")
    assert "nothing of client 'a'" in agents("erase", "a", "--yes").error()
    assert "Name a CLIENT" in agents("erase").error(2)
    assert agents("verify").status == 0


def test_a_build_goes_with_the_instructions_that_it_copied(
    agents, store, server, monkeypatch, tmp_path
):
    monkeypatch.chdir(make(tmp_path / "project"))
    agents("tell", REQUEST, "--actor", "mock/echo", "--session", "b")
    server.script(RIGHT)
    assert agents("build", "--actor", server.model("chat", monkeypatch)["model"]).status == 0
    agents("tell", "too late for it", "--actor", "mock/echo", "--session", "c")
    assert agents("verify").status == 0
    assert agents("erase", "c", "--yes").err.endswith(": 1 session.\n")
    assert agents("erase", "a", "--yes").err.endswith(": 2 sessions.\n")
    assert ids(agents) == ["b"]
    assert not holds(store, "secret of a")
    assert "erased" in agents("apply").err


def test_a_damaged_session_can_be_erased_and_forked_before_the_damage(agents, store):
    sql(store, "UPDATE events SET crc = 0 WHERE stream = 1 AND seq = 6")
    assert "Event 6 of 'session/a'" in agents("fork", "a", "f").error()
    assert agents("fork", "a", "f", "--at", 5).status == 0
    assert agents("erase", "--session", "a", "--yes").status == 0
    assert agents("verify").status == 0


def test_a_whole_store_has_no_faults(agents, store):
    ((count,),) = sql(store, "SELECT count(*) FROM events")
    assert agents("verify") == (0, f"No faults in {count} events of 2 streams.\n", "")
    assert agents("verify", "--json").json == {"faults": [], "streams": 2, "events": count}
    assert "no store" in agents("verify", "--store", "none.db").error()


_STRAY = encode(TurnStarted(owner="o", agent="a"))
_SYSTEM = "(SELECT min(digest) FROM blob_uses WHERE stream = 1)"


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        ("DELETE FROM events WHERE stream = 1 AND seq IN (3, 9)", "a3 a9 missing"),
        ("UPDATE events SET data = 'x' WHERE seq IN (1, 5)", "a1 a5 b1 b5 damaged"),
        ("DELETE FROM events WHERE stream = 2 AND seq > 4", "b5 missing"),
        ("UPDATE streams SET head = 4 WHERE id = 2", "b5 ends"),
        (f"DELETE FROM blobs WHERE digest = {_SYSTEM}", "a4 b4 Blob"),
        (f"UPDATE blobs SET data = 'x' WHERE digest = {_SYSTEM}", "a4 b4 Blob"),
        (f"DELETE FROM blob_uses WHERE stream = 2 AND digest = {_SYSTEM}", "b4 kept"),
        ("DELETE FROM keys WHERE stream = 2", "b2 key"),
        ("UPDATE keys SET seq = 1 WHERE stream = 2", "b2 key"),
        ("INSERT INTO keys VALUES (2, x'00', 3)", "b8 keys"),
        ("UPDATE streams SET status = 'waiting', tokens = 1 WHERE id = 2", "b8 b8 summary"),
        (
            f"UPDATE events SET data = x'{_STRAY.hex()}', crc = {zlib.crc32(_STRAY)} "
            "WHERE stream = 2 AND seq = 3",
            "b3 follow",
        ),
    ],
)
def test_verify_names_each_fault_and_goes_on(agents, store, damage, expected):
    sql(store, damage)
    *places, word = expected.split()
    ran = agents("verify", "--json")
    assert (ran.status, ran.json["streams"]) == (1, 2)
    assert [f"{each['stream'][-1]}{each['seq']}" for each in ran.json["faults"]] == places
    assert all(word in each["problem"] for each in ran.json["faults"])
    assert agents("verify").out.startswith(f"session/{places[0][0]}, event {places[0][1:]}: ")


def test_verify_finds_damage_to_the_file_itself(agents, store):
    sql(store, "DELETE FROM streams WHERE id = 2")
    assert "8 events belong to a stream that is lost" in agents("verify").out
    ((page,),) = sql(store, "SELECT rootpage FROM sqlite_master WHERE name = 'blobs'")
    with store.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    ran = agents("verify", "--json")
    assert ran.status == 1
    assert {each["stream"] for each in ran.json["faults"]} == {None, "session/a"}
