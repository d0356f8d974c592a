"""The default window, which is measured in tokens."""

import random
from itertools import pairwise

import pytest

from swarmlog import Settings
from swarmlog.projections import tokens
from swarmlog.projections.session import apply
from swarmlog.projections.snapshot import from_snapshot, to_snapshot
from swarmlog.projections.state import UNLIMITED, Horizon, SessionState
from swarmlog.projections.window import remembered, seen_by, window
from tests.projections.chatting import Chat, size_of

SMALL = {"keep_tokens": 3000}


@pytest.fixture
def chat():
    return Chat()


def is_marked(request):
    return "left out" in request.messages[0].text


async def test_a_long_conversation_that_fits_is_seen_whole(chat, store):
    async with chat.running(store) as session:
        for text in ["I am allergic to nuts.", *["fetch 900 900"] * 20]:
            await session.send(text)
    assert (chat.shown[0], len(chat.shown)) == ("I am allergic to nuts.", 121)


@pytest.mark.parametrize("text", ["word " * 80, "字" * 100, "fetch 100 100"])
async def test_the_cut_is_marked_and_moves_in_large_steps(chat, store, text):
    async with chat.running(store, settings=SMALL) as session:
        for _ in range(100):
            await session.send(text)
    full = [each for each in chat.requests if is_marked(each)]
    assert full == chat.requests[-len(full) :]
    sizes = [sum(tokens.text_tokens(m.text) + 6 for m in each.messages) for each in full]
    assert 1400 < min(sizes) < max(sizes) < 3200
    misses = sum(b.messages[: len(a.messages)] != a.messages for a, b in pairwise(full))
    assert 0 < misses < len(full) / 7


async def test_files_count(chat, store):
    async with chat.running(store, settings=SMALL) as session:
        for number in range(10):
            await session.send("Read.", files=[(f"{number}.txt", b"word " * 400)])
    assert is_marked(chat.requests[-1])
    assert 8000 < size_of(chat.requests[-1]) < 14_500


@pytest.mark.parametrize("settings", [{"keep_messages": 15}, SMALL])
async def test_a_turn_that_does_not_fit_is_kept_as_question_and_answer(chat, store, settings):
    asked = "fetch" + " 2000" * 7
    async with chat.running(store, settings=settings) as session:
        for text in "No nuts.", asked, "Yes":
            await session.send(text)
    assert chat.shown[-5:] == ["No nuts.", "OK.", asked, "Shall I order?", "Yes"]
    assert is_marked(chat.requests[-1]) == (settings is SMALL)


@pytest.mark.parametrize("settings", [{"keep_messages": 15}, SMALL])
@pytest.mark.parametrize("asked", ["fetch 1", "fetch" + " 2000" * 9])
async def test_unanswered_messages_never_push_a_result_out(chat, store, settings, asked):
    async with chat.running(store, settings=settings) as session:
        chat.is_down = lambda request: len(chat.requests) > len(asked.split()) - 1
        await session.send(asked)
        for number in range(40):
            assert (await session.send(f"Hello? {number}" + " " * 500)).status == "failed"
        chat.is_down = lambda request: False
        for text in "Back?", "Good.":
            await session.send(text)
            assert any(each.startswith("paid") for each in chat.shown)
            assert len(chat.shown) <= settings.get("keep_messages", 99) + 1


async def test_a_long_message_is_shortened_and_what_came_before_it_stays(chat, store):
    async with chat.running(store) as session:
        for text in "No nuts.", f"start {'word ' * 100_000} end", "Well?":
            await session.send(text)
    assert size_of(chat.requests[1]) > 500_000 > 128_000 > size_of(chat.requests[2]) > 60_000
    _, first, _, pasted, _, _ = chat.shown
    assert (first, pasted[:5], pasted[-3:]) == ("No nuts.", "start", "end")
    assert "characters are cut" in pasted


async def test_a_wider_window_brings_back_what_had_left_it(chat, store):
    async with chat.running(store, settings={"keep_tokens": 100}) as session:
        for number in range(50):
            await session.send(f"{number} {'.' * 100}")
        await session.send("wide", settings={"keep_tokens": None})
        assert len(chat.shown) == 101


async def test_a_request_measures_no_earlier_turn_again(chat, store, monkeypatch):
    async with chat.running(store, settings=SMALL) as session:
        for _ in range(60):
            await session.send("word " * 80)
        measured = []
        with monkeypatch.context() as patch:
            patch.setattr(tokens, "text_tokens", lambda text: measured.append(0) or len(text) // 4)
            await session.send("next")
    assert len(measured) == 2


@pytest.mark.parametrize("seed", range(3))
async def test_the_state_is_bounded_and_holds_all_that_a_window_needs(chat, store, seed):
    chance = random.Random(seed)
    async with chat.running(store, settings={"keep_tokens": 600}) as session:
        for _ in range(150):
            chat.is_down = lambda request: chance.random() < 0.15
            sizes = [chance.choice([1, 40, 400, 3000]) for _ in range(chance.randrange(3))]
            await session.send(
                chance.choice([f"fetch {' '.join(map(str, sizes))}", "a " * sum(sizes) + "b"])
            )
        events = await session.events()
    for keep in Horizon(UNLIMITED, 600), Horizon(9, 32_000):
        narrow, whole = SessionState(*keep), SessionState(UNLIMITED, UNLIMITED)
        for event in events:
            narrow, whole = apply(narrow, event), apply(whole, event)
            if event.type == "turn-started":
                a, b = (window(seen_by("a", remembered(each)), keep) for each in (narrow, whole))
                assert a == b
                assert sum(turn.tokens for turn in a.turns) <= keep.tokens
                assert sum(turn.messages for turn in a.turns) <= keep.messages
        assert len(to_snapshot(narrow).data) < len(to_snapshot(whole).data) / 4
        woken = from_snapshot(to_snapshot(narrow), *keep)
        assert window(seen_by("b", woken.past), keep) == window(seen_by("b", narrow.past), keep)


def test_the_kit_s_defaults():
    kit = Settings.kit(retries=0)
    assert (kit.keep_messages, kit.search_similarity, kit.retries) == (15, 0.65, 0)
    assert kit.disallowed_tags == ("tool_call", "toolcall", "tool")
    assert kit.disallowed_symbols == ("{", "}")
    assert Settings.kit(keep_messages=3).keep_messages == 3
