import json
from pathlib import Path

import pytest

from swarmlog import Agent
from swarmlog.cli.reading import opened
from swarmlog.recording import read_recording, recording_of
from tests.history.taping import running, taped
from tests.puppet import script, use
from tests.shop import clerk

APP = "from swarmlog import Agent\nagent = Agent('a', 'mock/echo', instructions={!r})\n"


@pytest.fixture
def kept(agents):
    assert agents("tell", "Grüße", "--actor", "mock/echo", "--session", "s").status == 0
    assert agents("export", "s", "--to", "kept.jsonl") == (0, "", "Wrote kept.jsonl.\n")
    return Path("kept.jsonl")


async def test_any_value_comes_back_as_it_was_with_the_children(store):
    boss = Agent("boss", clerk().model, tools=[clerk().as_tool()])
    odd = ["\ud83d", "\ud83d\ude00", "a\r\nb\u2028\x85\0\ufeff", 2**80, 1.0, -0.0]
    async with running(boss, store) as runtime:
        session = runtime.session("s")
        await session.send(
            script(use("clerk", input=script(use("echo", value=odd), use("receipt"))))
        )
        for text in odd[:3]:
            await session.send(text)
    recording = read_recording(await taped(store))
    async with opened(str(store)) as log:
        assert repr(recording) == repr(await recording_of(log, "s"))
    assert (len(recording.sessions), b"%%" in map(recording.value, recording.blobs)) == (2, True)


@pytest.mark.parametrize(
    "command", [["log"], ["log", "--json"], ["replay", "--to", 3], ["replay", "--request", 1]]
)
def test_a_recording_stands_in_for_its_session(agents, kept, command):
    expected = agents(*command, "s")
    assert agents(*command, kept) == expected and "Gr" in expected.out
    Path(".swarmlog").rename("elsewhere")
    assert agents(*command, kept) == expected
    assert not Path(".swarmlog").exists()


def test_exporting_twice_gives_the_same_readable_text(agents, kept):
    agents("export", "s", "--to", "again")
    assert Path("again").read_bytes() == kept.read_bytes()
    assert '"text": "Grüße"' in kept.read_text()
    assert agents("log", "again", "--follow").out == agents("log", "s").out


def test_a_session_comes_before_a_file_of_its_name(agents, kept):
    Path("s").write_text("Something else.")
    assert agents("log", "s").status == 0
    assert "not a recording" in agents("log", "./s").error()
    assert "gone.jsonl cannot be read: No such file" in agents("log", "gone.jsonl").error()


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.rstrip(),
        lambda data: data.replace(b"\n", b" \n\n"),
    ],
)
def test_it_survives_git_and_editors(kept, saved):
    before = read_recording(kept)
    kept.write_bytes(saved(kept.read_bytes()))
    assert read_recording(kept) == before


@pytest.mark.parametrize(
    ("line", "change", "error"),
    [
        (3, lambda text: text[:30], "Event 3 of 'session/s' is damaged, in line 4"),
        (3, lambda text: text.replace("Gr", "Br"), "Event 3 of 'session/s' is damaged: line 4"),
        (3, lambda text: "", "Event 3 of 'session/s' is missing"),
        (3, lambda text: "<<<<<<< HEAD", "Event 3 of 'session/s' is damaged"),
        (3, lambda text: "[]", "Event 3 of 'session/s' is damaged"),
        (3, lambda text: text.replace('"message"', '"song"'), "'session/s' has type 'song'"),
        (3, lambda text: text.replace("{", '{"v": 2, '), "Event 3 of 'session/s' has type"),
        (-1, lambda text: text.replace("15", "16"), "Event 4 of 'session/s' names blob"),
        (-1, lambda text: text[:90], "Event 4 of 'session/s' names blob"),
        (0, lambda text: text.replace(": 2,", ": 3,"), "format 3, which is newer"),
        (0, lambda text: text.replace("8]", "7]"), "Line 9 holds an event"),
        (0, lambda text: "", "is not a recording"),
    ],
)
def test_damage_is_named(agents, kept, line, change, error):
    lines = kept.read_text().splitlines()
    lines[line] = change(lines[line])
    kept.write_text("\n".join(lines))
    assert error in agents("replay", kept, "--check").error()


def test_a_file_cut_short_is_never_taken_for_whole(agents, kept):
    lines = kept.read_text().splitlines()
    for count in range(1, len(lines)):
        kept.write_text("\n".join(lines[:count]))
        assert "of 'session/s'" in agents("log", kept).error()


def test_a_line_without_its_checksum_can_be_edited(agents, kept):
    lines = [json.loads(each) for each in kept.read_text().splitlines()]
    del lines[3]["crc"]
    lines[3]["text"] = "[removed]"
    kept.write_text("\n".join(map(json.dumps, lines)))
    assert "user: [removed]" in agents("log", kept).out
    assert agents("replay", kept, "--check").status == 0
    del lines[2]["crc"], lines[2]["ask"]
    kept.write_text("\n".join(map(json.dumps, lines)))
    assert "Event 2 of 'session/s' is damaged" in agents("replay", kept, "--check").error()


def test_the_check_exits_1_with_a_diff(agents):
    Path("old.py").write_text(APP.format("Be kind."))
    Path("new.py").write_text(APP.format("Be \x1b[31mbrief."))
    agents("tell", "hi", "--app", "old:agent", "--session", "s")
    assert agents("replay", "s", "--check", "--app", "old:agent") == (
        0,
        "No difference in 8 events.\n",
        "",
    )
    check = "replay", "s", "--check", "--app", "new:agent"
    status, out, _ = agents(*check)
    assert (status, "event 4 " in out, "-Be kind.\n+Be " in out, "\x1b" in out) == (
        1,
        True,
        True,
        False,
    )
    assert agents(*check, "--json").json["difference"]["changes"][0]["recorded"] == "Be kind."
    assert agents(*check, "--ignore", "tools, Instructions").status == 0
    assert "'prompt'" in agents(*check, "--ignore", "prompt").error(2)
    assert "--app" in agents("replay", "s", "--check").error(2)
    assert "for --check" in agents("replay", "s", "--ignore", "tools").error(2)
    assert "without --to" in agents(*check, "--to", 3).error(2)


def test_export_refuses_and_leaves_nothing(agents, kept):
    assert "one session" in agents("export", "--to", "all.jsonl").error(2)
    assert "the store itself" in agents("export", "s", "--to", ".swarmlog/log.db").error(2)
    assert "cannot be written" in agents("export", "s", "--to", "no/folder.jsonl").error()
    for path in ("t.jsonl", "t.parquet"):
        assert "no session 't'" in agents("export", "t", "--to", path).error()
        assert not Path(path).exists()


def test_parquet_holds_one_session_or_all(agents, kept):
    import pyarrow.parquet

    agents("tell", "hi", "--actor", "mock/echo", "--session", "t")
    for which, rows in ([["s"], 8], [[], 16]):
        assert agents("export", *which, "--to", "events.PARQUET", "--force").status == 0
        assert pyarrow.parquet.read_table("events.PARQUET").num_rows == rows
