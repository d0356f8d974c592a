from datetime import datetime

import pytest

from swarmlog.cli.exits import UsageError
from swarmlog.cli.times import parse_since
from tests.cli.apps import CLERK, ECHO
from tests.puppet import script, use

NOW = datetime(2026, 3, 10, 12, 0)


@pytest.fixture
def history(agents):
    agents("tell", "one\n   9  forged", *CLERK, "--session", "order-42", "--client", "ann")
    agents("tell", script(use("repeat", text="ab", times=30_000)), *CLERK)
    agents("tell", script(use("pay_approved", ledger="l")), *CLERK, "--session", "other")


def test_the_log_as_json_is_flat_numbered_and_whole(agents, history):
    events = agents("log", "order-42", "--json").events
    assert [each["seq"] for each in events] == list(range(1, len(events) + 1))
    assert all(datetime.fromisoformat(each["time"]).tzinfo for each in events)
    assert next(each["content"] for each in events if "outcome" in each) == "ab" * 30_000
    assert events[-1].items() >= {"type": "turn-ended", "status": "done", "turn": 2}.items()


def test_no_text_can_pass_for_a_line_of_the_log(agents, history):
    starts = [line[:4].strip() for line in agents("log", "order-42").out.splitlines()]
    events = agents("log", "order-42", "--json").events
    assert [int(each) for each in starts if each] == [each["seq"] for each in events]


def test_replay_gives_the_state_at_an_event(agents, history):
    early = agents("replay", "order-42", "--to", 3, "--json").json
    assert (early["seq"], early["status"], len(early["history"])) == (3, "running", 1)
    assert "status:     waiting" in agents("replay", "other").out
    for to in (0, 999):
        assert f"no event {to}" in agents("replay", "order-42", "--to", to).error()


def test_replay_gives_a_request_as_the_model_saw_it(agents, history):
    request = agents("replay", "order-42", "--request", 3, "--json").json
    roles = [each["role"] for each in request["messages"]]
    assert roles == ["user", "assistant", "user", "assistant", "tool"]
    assert 'repeat {"text": "ab"' in agents("replay", "order-42", "--request", 3).out
    assert "has 3" in agents("replay", "order-42", "--request", 4).error()


def test_sessions_are_filtered(agents, history):
    def ids(*filters):
        return [each["id"] for each in agents("sessions", "--json", *filters).json]

    assert ids() == ids("--since", "1h") == ["other", "order-42"]
    assert ids("--client", "ann") == ["order-42"]
    assert ids("--status", "Waiting") == ["other"]
    assert ids("--since", "2999-01-01") == []
    assert agents("sessions").out.splitlines()[2].split()[:4] == [
        "order-42",
        "clerk",
        "ann",
        "done",
    ]
    assert "Did you mean 'cancelled'?" in agents("sessions", "--status", "canceled").error(2)


@pytest.mark.parametrize("command", ["log", "replay", "cancel", "resume"])
def test_an_unknown_session_gets_the_nearest(agents, command):
    agents("tell", "hi", *ECHO, "--session", "order-42-of-ann")
    for typed in ("ordr-42-of-ann", "ord"):
        assert "Did you mean 'order-42-of-ann'?" in agents(command, typed).error()
    assert "agents sessions" in agents(command, "zzz").error()


@pytest.mark.parametrize("command", [("sessions",), ("log", "s"), ("replay", "s"), ("resume",)])
def test_reading_creates_no_store(agents, folder, command):
    assert "There is no store" in agents(*command).error()
    assert not (folder / ".swarmlog").exists()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("90m", "2026-03-10 10:30"),
        ("1h 30min", "2026-03-10 10:30"),
        ("1.5H", "2026-03-10 10:30"),
        ("an hour ago", "2026-03-10 11:00"),
        ("1 day", "2026-03-09 12:00"),
        ("today", "2026-03-10"),
        ("Yesterday 3pm", "2026-03-09 15:00"),
        ("9:15", "2026-03-10 09:15"),
        ("23:00", "2026-03-09 23:00"),
        ("2026-1-5", "2026-01-05"),
        ("20260105", "2026-01-05"),
        ("2026/01/05 14:30", "2026-01-05 14:30"),
        ("2026-01-05T14:30:00.5+02:00", "2026-01-05 12:30:00.5Z"),
        ("2026-01-05T14:30:00z", "2026-01-05 14:30Z"),
        ("2026-01-05 14:30 UTC", "2026-01-05 14:30Z"),
        ("Jan 5, 2026", "2026-01-05"),
        ("5 January", "2026-01-05"),
        ("Dec 24", "2025-12-24"),
    ],
)
def test_since_reads_what_people_type(typed, meant):
    assert parse_since(typed, NOW) == datetime.fromisoformat(meant).timestamp()


@pytest.mark.parametrize("typed", ["", "7", "soon", "3 parsecs", "2026-02-30", "01/02/2026"])
def test_since_does_not_guess(typed):
    with pytest.raises(UsageError, match="month" if "/" in typed else "no date or age"):
        parse_since(typed, NOW)
