from tests.cli.apps import ECHO


def test_a_notice_is_answered_once_and_shows_in_the_log(agents):
    for _ in "12":
        ran = agents("notify", "s", "Delivered", "--key", "k", *ECHO, "--json")
        assert (ran.status, ran.json["turn"]) == (0, 1)
    assert "notice: Delivered" in agents("log", "s").out


def test_timers_are_set_listed_and_cancelled(agents):
    assert agents("schedule", "s", "Ask", "--after", "1h30m", "--key", "a", *ECHO).status == 0
    timer = agents("schedule", "s", "Greet", "--at", "2099-01-01 10:00+01:00", "--json").json
    assert timer["due"] == "2099-01-01T09:00:00Z"
    assert [each["text"] for each in agents("timers", "s", "--json").json] == ["Ask", "Greet"]
    assert agents("unschedule", "s", "a").status == 0
    assert "has no timer 'a'" in agents("unschedule", "s", "a").error()
    assert agents("timers", "s").out.endswith("Greet\n")
    assert "timer-set" in agents("log", "s").out
    assert agents("replay", "s", "--check").status == 0


def test_a_timer_in_the_past_is_answered_at_once(agents):
    assert "Now" in agents("schedule", "s", "Now", "--after", "0", *ECHO).out.splitlines()[-1]
    assert agents("sessions", "--json").json[0]["status"] == "done"


def test_a_bad_time_makes_no_store(agents, folder):
    assert "no time zone" in agents("schedule", "s", "Hi", "--at", "2099-01-01", *ECHO).error()
    assert "no span" in agents("schedule", "s", "Hi", "--after", "soon", *ECHO).error(2)
    assert not (folder / ".swarmlog").exists()


def test_a_message_can_be_merged_and_debounced(agents):
    assert "One" in agents("tell", "One", "--debounce", "0.01", "--session", "s", *ECHO).out
    assert "Two" in agents("tell", "Two", "--merge", "--session", "s").out
    assert "message-queued" in agents("log", "s").out
