"""Subscriptions on any store, through the public names."""

import asyncio
import json
import threading

import pytest

from swarmlog import Subscription
from swarmlog.actors.feed import consumer
from tests.actors.feed.waiting import caught_up, status_when
from tests.puppet import until


class Inbox:
    """Takes replies, except for the sessions in `refuses`."""

    def __init__(self, *refuses):
        self.refuses, self.got = set(refuses), []

    async def __call__(self, item):
        if item.session in self.refuses:
            raise ConnectionError(f"No line to {item.client}.")
        self.got.append((item.session, item.event.text.removeprefix("You said: ")))

    def subscription(self, name="inbox", **more):
        return Subscription(name, self, types=["reply"], **more)


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_subscription_gets_what_the_feed_has_in_each_sessions_order(start, is_async):
    got = []

    async def handler(item):
        got.append(item)

    runtime = await start(Subscription("all", handler if is_async else got.append))
    other = await start(name="other")
    await other.session("theirs").send("hi")
    await asyncio.gather(*(runtime.session(id).send(text) for id in "abc" for text in "12"))
    await runtime.session("a").emit("refund-paid", {"amount": 49})
    await runtime.ban("zed")
    await caught_up(runtime)
    feed = [item async for item in runtime.feed()]
    assert sorted(got, key=lambda item: item.stream) == sorted(feed, key=lambda item: item.stream)
    (status,) = await runtime.subscriptions()
    assert (status.name, status.position, status.held_up) == ("all", feed[-1].position, [])


async def test_a_name_starts_where_it_is_first_seen_and_then_misses_nothing(start):
    plain, now, beginning = await start(), Inbox(), Inbox()
    await plain.session("s").send("before")
    both = now.subscription("now"), beginning.subscription("beginning", start="beginning")
    first = await start(*both, drain=30)
    await first.session("s").send("during")
    await first.close()
    assert now.got == [("s", "during")]
    await plain.session("s").send("between")
    await caught_up(await start(*both))
    assert [text for _, text in now.got] == ["during", "between"]
    assert [text for _, text in beginning.got] == ["before", "during", "between"]


async def test_a_handler_that_raises_holds_up_only_that_session(start, caplog):
    inbox, other = Inbox("bad"), Inbox()
    runtime = await start(inbox.subscription(), other.subscription("other"))
    for id, text in ("bad", "1"), ("bad", "2"), ("good", "3"):
        await runtime.session(id, client=f"{id} client").send(text)
    await until(lambda: len(other.got) == 3 and inbox.got)
    status = await status_when(
        runtime, lambda s: s.lag == 2 and any(each.attempts > 2 for each in s.held_up)
    )
    (held,) = status.held_up
    assert (status.name, held.session, inbox.got) == ("inbox", "bad", [("good", "3")])
    assert "ConnectionError: No line to bad client." in held.error and held.error in caplog.text
    first = await anext(runtime.feed(types=["reply"]))
    assert (status.position, held.seq) == (first.position - 1, first.event.seq)
    inbox.refuses.clear()
    await caught_up(runtime)
    assert inbox.got == [("good", "3"), ("bad", "1"), ("bad", "2")]


async def test_handlers_that_hang_show_as_held_up_and_leave_room(start, monkeypatch):
    monkeypatch.setattr(consumer, "AT_ONCE", 2)
    free, begun = threading.Event(), []

    def handler(item):
        begun.append(item.session)
        if item.session != "good":
            free.wait(60)

    runtime = await start(Subscription("slow", handler, ["reply"], timeout=0.01))
    for id in "a", "a", "b", "c", "good":
        await runtime.session(id).send("hi")
    await until(lambda: "good" in begun)
    status = await status_when(runtime, lambda s: s.held_up_count == 3 and s.lag == 4)
    assert {each.error for each in status.held_up} == {"The receiver has not answered."}
    assert sorted(begun) == ["a", "b", "c", "good"]  # No second thread runs beside one that hangs.
    free.set()
    await caught_up(runtime)
    assert sorted(begun) == ["a", "a", "b", "c", "good"]


async def test_an_async_handler_is_cancelled_at_its_timeout_and_tried_again(start):
    async def handler(item):
        await asyncio.Event().wait()

    runtime = await start(Subscription("slow", handler, ["reply"], timeout=0.01))
    await runtime.session("s").send("hi")
    status = await status_when(runtime, lambda s: s.held_up and s.held_up[0].attempts > 1)
    assert status.held_up[0].error == "The handler of 'slow' took over 0.01 s."


async def test_more_held_up_sessions_than_fit_in_memory_all_recover(start, monkeypatch):
    monkeypatch.setattr(consumer, "MAX_WORKERS", 4)
    ids = [str(number) for number in range(20)]
    inbox = Inbox(*ids)
    runtime = await start(inbox.subscription())
    await asyncio.gather(*(runtime.session(id).send("hi") for id in [*ids, "good"]))
    await status_when(runtime, lambda s: s.held_up_count == 20 and inbox.got)
    inbox.refuses.clear()
    await caught_up(runtime)
    assert sorted(id for id, _ in inbox.got) == sorted([*ids, "good"])


async def test_one_runtime_delivers_and_another_takes_over_with_what_is_held_up(start):
    one, two = Inbox("late"), Inbox()
    first = await start(one.subscription())
    await first.session("late").send("0")
    await status_when(first, lambda s: s.held_up)
    second = await start(two.subscription())
    await second.session("s").send("1")
    await until(lambda: one.got)
    await first.close()
    await second.session("s").send("2")
    await caught_up(second)
    assert (one.got, sorted(two.got)) == ([("s", "1")], [("late", "0"), ("s", "2")])


async def test_a_runtime_that_closes_at_once_delivers_what_another_has_left(start, monkeypatch):
    monkeypatch.setattr(consumer, "FIRST_PAUSE", 60)
    first, mended = await start(Inbox("s").subscription()), Inbox()
    await first.session("s").send("hi")
    await status_when(first, lambda s: s.held_up and s.held_up[0].attempts)
    await first.close()
    await (await start(mended.subscription(), drain=30)).close()
    assert mended.got == [("s", "hi")]


async def test_an_operator_skips_and_rewinds(start, command):
    inbox = Inbox("bad")
    runtime = await start(inbox.subscription())
    await runtime.session("bad").send("1")
    await status_when(runtime, lambda s: s.held_up and s.lag == 1)
    status, out, _ = await command()
    assert status == 0 and "No line to bad." in out and out.split("\n")[1].startswith("inbox")
    (shown,) = json.loads((await command("--json"))[1])
    assert (shown["lag"], shown["held_up"][0]["session"]) == (1, "bad")
    assert "is not held up" in (await command("inbox", "--skip", "good"))[2]
    assert "'inbox'" in (await command("inbx", "--skip", "bad"))[2]
    assert (await command("inbox", "--skip", "bad"))[0] == 0
    inbox.refuses.clear()
    await runtime.session("bad").send("2")
    await caught_up(runtime)
    assert inbox.got == [("bad", "2")]
    assert "cannot go back" in (await command("inbox", "--rewind", "9999"))[2]
    assert (await command("inbox", "--rewind", "0"))[0] == 0
    await caught_up(runtime)
    assert [text for _, text in inbox.got] == ["2", "1", "2"]
    await runtime.close()
    assert (await command("inbox", "--remove"))[0] == 0
    assert json.loads((await command("--json"))[1]) == []


async def test_a_skip_cancels_an_attempt_that_hangs(start, command):
    got = []

    async def handler(item):
        if "hang" in item.event.text:
            await asyncio.Event().wait()
        got.append(item.event.text)

    runtime = await start(Subscription("slow", handler, ["reply"]))
    for text in "hang", "go":
        await runtime.session("s").send(text)
    await status_when(runtime, lambda s: s.held_up)
    await command("slow", "--skip", "s")
    await caught_up(runtime)
    assert got == ["You said: go"]


async def test_an_erased_client_is_no_longer_held_up_or_delivered(start):
    inbox = Inbox("s")
    runtime = await start(inbox.subscription())
    await runtime.session("s", client="ann").send("old")
    await status_when(runtime, lambda s: s.held_up)
    await runtime.erase("ann")
    assert (await runtime.subscriptions())[0].held_up == []
    inbox.refuses.clear()
    await runtime.session("s", client="ann").send("new")
    await caught_up(runtime)
    assert inbox.got == [("s", "new")]


async def test_an_attempt_that_is_cut_off_twice_waits_while_the_others_go_on(start, command):
    begun = []

    async def hanging(item):
        begun.append(item.session)
        await asyncio.Event().wait()

    for attempt in 1, 2:
        runtime = await start(Subscription("inbox", hanging, ["reply"]))
        if attempt == 1:
            await runtime.session("bad").send("1")
        await until(lambda attempt=attempt: len(begun) == attempt)
        await status_when(runtime, lambda s: s.held_up)
        await runtime.close()
    runtime = await start((inbox := Inbox()).subscription())
    await status_when(runtime, lambda s: s.held_up and "process ended" in s.held_up[0].error)
    await runtime.session("good").send("2")
    await command("inbox", "--resume")
    await caught_up(runtime)
    assert sorted(inbox.got) == [("bad", "1"), ("good", "2")]
