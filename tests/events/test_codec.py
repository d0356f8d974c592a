import pickle
import sys
from typing import ClassVar, Literal

import msgpack
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from swarmlog import StoreError
from swarmlog.events import codec
from swarmlog.events import types as ev
from swarmlog.events.codec import Blob, decode, encode, pack, unpack
from swarmlog.events.values import Native, TurnOptions, Usage

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

text = st.text(st.characters() | st.characters(categories=["Cs"]) | st.just("\0"), max_size=8)
integers = st.integers() | st.integers(-(2**200), 2**200)
plain = st.recursive(
    st.none() | st.booleans() | integers | st.floats(allow_nan=False) | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
    max_leaves=8,
)

MESSAGE = {"type": "message", "role": "user", "text": "hi", "agent": "a"}


@seeded
@given(text, plain)
@example("\ud83d\ude00", [2**64 - 1, 2**64, -(2**63), -(2**63) - 1, 10**400, -0.0, 1.0, 5e-324])
@example("\ud800", {"\ud800": {"\udc00": 1}})
def test_whatever_json_carries_comes_back_the_same(words, value):
    assert repr(unpack(Blob.of(value).data)) == repr(value)
    for event in [
        ev.Message(role="user", text=words, agent=words),
        ev.ToolCall(call_id="c", tool=words, arguments={words: value}, agent="a"),
        ev.TurnStarted(owner="o", agent="a", ask=TurnOptions(key=words, options={words: value})),
        ev.ModelReplied(agent="a", model="m", native=Native(provider="p", parts=(value,))),
    ]:
        stored = event.stamped(7, 1.5, 2, 3)
        assert repr(decode(encode(stored), "s", 7)) == repr(stored)


def test_what_can_be_written_can_be_read():
    event = ev.ModelReplied(agent="a", model="m", native=Native(provider="p", parts=({1: 2},)))
    assert decode(encode(event), "s", 0) == event


def test_the_bytes_are_ordinary_msgpack_without_defaults():
    event = ev.Message(role="user", text="hi", agent="a", seq=3, time=1.5)
    assert msgpack.unpackb(encode(event)) == MESSAGE | {"time": 1.5}


def test_the_commonest_fields_are_stored_without_their_names():
    event = ev.Message(role="user", text="hi", agent="a").stamped(3, 1.5, 2, 9)
    stored = {"type": "message", "role": "user", "text": "hi", "@": [1.5, 2, 9, "a"]}
    assert msgpack.unpackb(encode(event)) == stored
    assert decode(pack(MESSAGE | {"time": 1.5, "turn": 2, "commit": 9}), "s", 3) == event


def test_every_count_of_a_usage_is_stored_in_its_place():
    usage = Usage(**{name: count for count, name in enumerate(Usage.model_fields, 1)})
    event = ev.ModelReplied(agent="", model="m", usage=usage).stamped(3, 1.5, 2, 9)
    assert msgpack.unpackb(encode(event))["usage"] == [1, 2, 3, 4, 5]
    assert decode(encode(event), "s", 3) == event


def test_an_object_is_not_stored():
    with pytest.raises(TypeError, match="object is not plain data"):
        pack({"x": object()})


@pytest.mark.parametrize("change", [{"type": "from-the-future"}, {"v": 2}])
def test_an_unknown_type_or_a_newer_version_is_refused(change):
    with pytest.raises(StoreError, match=r"Event 4 of 's' .* Upgrade swarmlog"):
        decode(pack(MESSAGE | change), "s", 4)


@pytest.mark.parametrize(
    "data",
    [
        *(b"", b"\xc1", pack(MESSAGE)[:-1], pack(MESSAGE) + b"\0", b"\x91" * 5000, b"\x81\x90\0"),
        *map(pack, [None, "type", [], {}, {"type": []}, {"type": "message"}]),
        *(pack(MESSAGE | change) for change in [{"v": 0}, {"v": "1"}, {"role": 1}]),
        *(
            pack(MESSAGE | {"@": stamp})
            for stamp in [None, [1.5, 2], ["a", 2, 9], [1, 2, 9, "a", 0]]
        ),
    ],
    ids=lambda data: data[-12:].hex(),
)
def test_bytes_that_are_no_event_are_named(data):
    with pytest.raises(StoreError, match="Event 4 of 's' is damaged"):
        decode(data, "s", 4)


@seeded
@given(st.integers(0, len(pack(MESSAGE)) - 1), st.binary(max_size=4))
def test_no_damage_raises_anything_but_a_store_error(place, noise):
    data = pack(MESSAGE)
    try:
        event = decode(data[:place] + noise + data[place + 1 :], "s", 4)
    except StoreError as error:
        assert "Event 4 of 's'" in str(error)
    else:
        assert event.seq == 4


def test_old_versions_are_upcast_one_step_at_a_time(monkeypatch):
    class Paid(ev.Event):
        version: ClassVar[int] = 3
        type: Literal["paid"] = "paid"
        cents: int
        currency: str

    def in_cents(fields):
        return {"cents": fields.pop("euros") * 100, **fields}

    monkeypatch.setitem(codec.TYPES, "paid", Paid)
    monkeypatch.setitem(codec.UPCASTS, ("paid", 1), in_cents)
    monkeypatch.setitem(codec.UPCASTS, ("paid", 2), lambda fields: fields | {"currency": "EUR"})
    today = Paid(seq=1, cents=200, currency="EUR")
    assert decode(pack({"type": "paid", "euros": 2}), "s", 1) == today
    assert decode(pack({"type": "paid", "v": 2, "cents": 200}), "s", 1) == today
    assert decode(encode(today), "s", 1) == today


def test_every_older_version_has_its_upcast():
    older = {(name, v) for name, kind in codec.TYPES.items() for v in range(1, kind.version)}
    assert set(codec.UPCASTS) == older


def test_a_value_that_names_a_class_imports_and_runs_nothing(tmp_path, monkeypatch):
    (tmp_path / "bait.py").write_text("class Bait: ...")
    monkeypatch.syspath_prepend(tmp_path)
    pickled = b"cbait\nBait\n)R."
    named = {"__class__": "bait.Bait", "py/object": "bait.Bait", "type": "bait.Bait", "p": pickled}
    call = {"type": "tool-call", "call_id": "c", "tool": "t", "agent": "a"}
    assert decode(pack(call | {"arguments": named}), "s", 1).arguments == named
    extension = msgpack.ExtType(5, pickled)
    for data in (pickled, pack(named), pack(call | {"arguments": {"x": extension}})):
        with pytest.raises(StoreError):
            decode(data, "s", 1)
    assert "bait" not in sys.modules
    assert type(pickle.loads(pickled)).__name__ == "Bait"  # The bait would have worked.
    del sys.modules["bait"]


def test_every_event_class_is_in_the_union_that_the_matches_cover():
    classes = [e for e in vars(ev).values() if isinstance(e, type) and issubclass(e, ev.Event)]
    tagged = {each for each in classes if not each.model_fields["type"].is_required()}
    assert tagged == set(codec.TYPES.values())


@pytest.mark.parametrize("kind", ["stop-requested", "turn-ended"])
@pytest.mark.parametrize(
    ("error", "code"),
    [
        ("The turn was resumed 3 times without progress, so it was given up.", "stalled"),
        ("The turn's api_key is not stored, and this process lacks it. Go on.", "values_lost"),
        ("The hook rescue took over 0.5 s.", "timeout"),
        ("The actor of agent 'a' died 10 times.", "actor_lost"),
        ("The ban adapter's get raised KeyError: 1", "adapter"),
        ("The hook map_tool_calls must return a list of calls.", "mapper"),
        ("The turn has used 9 tokens, and its budget is 5 (turn_token_budget).", "budget"),
        ("Its budget is 5 (client_token_budget).", "client_budget"),
        ("The answer does not fit the output schema. It is not JSON.", "output_schema"),
        ("The provider is down.", "other"),
    ],
)
def test_a_failure_of_version_1_gets_its_code_from_its_words(kind, error, code):
    old = {"type": kind, "status": "failed", "error": error}
    assert decode(pack(old), "s", 1).code == code
    assert decode(pack(old | {"status": "refused"}), "s", 1).code is None
    assert decode(pack(old | {"v": 2, "code": "other"}), "s", 1).code == "other"


@pytest.mark.parametrize(
    ("reason", "code"),
    [
        ("Your reply was empty. Answer the last message.", "empty"),
        ("Your answer does not fit the schema. It is not JSON.", "output_schema"),
        ("Your answer cannot be used. Write another.", None),
    ],
)
def test_a_rejection_of_version_1_gets_its_code_from_its_words(reason, code):
    old = {"type": "reply-rejected", "agent": "a", "text": "", "reason": reason}
    assert decode(pack(old), "s", 1).code == code
