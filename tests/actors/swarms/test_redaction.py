"""The hook `transform_input`. After each test, the card is in no byte of the store or the log."""

import asyncio
import logging
from types import SimpleNamespace

import pytest

from swarmlog import Agent, Hooks, InvalidRequest, Swarm
from swarmlog.actors.session import intake
from tests.actors.swarms.desk import texts
from tests.puppet import Puppet, arrival, said, script, use

CARD = "4111111111111111"


def hide(text):
    return text.replace(CARD, "[card]")


def fail(text):
    raise ValueError(f"cannot read {text}")


@pytest.fixture(autouse=True)
def no_trace(request, tmp_path, caplog):
    is_shared = "runtime" in request.fixturenames
    folder = request.getfixturevalue("folder") if is_shared else tmp_path
    caplog.set_level(logging.DEBUG)
    yield
    assert list(folder.glob("*.db"))
    assert not [e for e in folder.iterdir() if e.is_file() and CARD.encode() in e.read_bytes()]
    assert not [each for each in caplog.get_records("call") if CARD in caplog.handler.format(each)]


@pytest.fixture
async def session(runtime, session):
    await runtime.configure(transform_input=hide, log_debug=True)
    return session


async def test_every_kind_of_message_is_transformed(session, gate):
    await session.send(f"sent {CARD}")
    await session.edit(1, f"edited {CARD}")
    assert [each async for each in session.stream(f"streamed {CARD}")]
    await session.send(f"debounced {CARD}", debounce=0.01)
    await session.start(waiting := script(use("look", gate=gate)))
    await arrival(gate)
    await session.start(f"merged {CARD}", on_busy="merge")
    await session.start(f"queued {CARD}")
    gate.touch()
    await session.wait()
    await session.feedback(2, 0, comment=f"not {CARD}")
    ways = "edited", "streamed", "debounced", "merged", "queued"
    asked = [text for role, text in await said(session) if role == "user" and text != waiting]
    assert asked == [f"{way} [card]" for way in ways]


async def test_a_changed_file_is_kept_only_as_its_text(runtime, session, seen):
    files = [
        (f"{CARD}.html", f"<p>Card <b>{CARD}</b></p>".encode()),
        ("wide.txt", f"Card {CARD}".encode("utf-16")),
        ("long.txt", f"{'x' * 95}{CARD} and {CARD}".encode()),
        ("clean.html", b"<p>Tea</p>" * 50),
        ("form.html", f"<p>Pay</p><!-- {CARD} -->".encode()),
    ]
    await session.send("Read.", files=files, settings={"shown_file_chars": 100})
    kept = (await session.history())[0].files
    assert [(each.name, each.media_type) for each in kept[:4]] == [
        *(("[card].html", "text/plain"), ("wide.txt", "text/plain")),
        *(("long.txt", "text/plain"), ("clean.html", "text/html")),
    ]
    assert await session._file(kept[4].data) == b"Pay"
    assert await session._file(kept[1].data) == b"Card [card]"
    assert await session._file(kept[3].data) == files[3][1]
    (shown,) = texts(seen.last)
    assert "4111" not in shown and shown.count("more characters not shown") == 2


async def test_a_recording_whose_transcript_changes_is_not_kept(start, monkeypatch):
    monkeypatch.setattr(intake, "_transcript", lambda *_: asyncio.sleep(0, f"It is {CARD}."))
    session = (await start(hooks=Hooks(transform_input=hide))).session("s")
    await session.send("", files=[("note.wav", b"RIFF\0\0\0\0WAVEfmt " + CARD.encode())])
    (file,) = (await session.history())[0].files
    assert (await session._file(file.data)).endswith(b"It is [card].")


@pytest.mark.parametrize(
    ("hook", "why"),
    [(fail, "raised ValueError"), (len, "must return text"), (lambda _: "", "left")],
)
async def test_if_the_hook_fails_nothing_is_stored(runtime, session, hook, why):
    await runtime.configure(transform_input=hook)
    with pytest.raises(InvalidRequest, match=f"transform_input {why}.* Nothing was stored"):
        await session.send(CARD)
    assert await session.events() == []


async def test_the_hook_runs_once_for_a_message_and_keeps_the_order(start):
    async def mark(text):
        await asyncio.sleep(0.02 * (text == "one"))
        return f"{text}!"

    session = (await start(hooks=Hooks(transform_input=mark))).session("s")
    replies = await asyncio.gather(session.send("one", key="k"), session.send("two"))
    assert await session.send("one", key="k") == replies[0]
    await session.regenerate()
    assert [text for _, text in await said(session)][::2] == ["one!", "two!"]


async def test_a_new_session_gets_the_hook_of_the_agent_that_it_starts_at(start, tmp_path):
    agents = [Agent("a", Puppet()), Agent("b", Puppet(), hooks=Hooks(transform_input=hide))]
    adapter = SimpleNamespace(get=lambda: [{"role": "user", "text": f"before {CARD}"}])
    hooks = Hooks(default_agent=lambda: "b", history_adapter=adapter)
    session = (await start(Swarm("s", agents, hooks=hooks))).session("s")
    assert (await session.send(CARD)).text == "heard [card]"
    assert (await said(session))[0] == ("user", "before [card]")
