import io
import json
import sys
from datetime import datetime

import pyarrow
import pytest
from pyarrow import parquet

from swarmlog import Runtime
from swarmlog.events.codec import event_json
from swarmlog.events.errors import ConfigurationError, InvalidRequest, StoreError
from swarmlog.events.log import Append
from swarmlog.events.types import ChildEnded, StackChanged, StateChanged, TraitChanged
from swarmlog.history import parquet as tables
from swarmlog.history.parquet import write_parquet
from tests.events.samples import note
from tests.events.test_sqlite import sql
from tests.puppet import script, use
from tests.shop import clerk


async def exported(log, sessions=None):
    count = await write_parquet(log, sessions, file := io.BytesIO())
    table = parquet.read_table(file)
    assert count == table.num_rows
    return table


async def test_rows_say_what_the_log_says(store, log):
    async with Runtime(clerk(), store, "inline") as runtime:
        calls = use("echo", value={"é": 2**70}), use("repeat", text="x", times=60_000)
        await runtime.session("s").send(script(*calls, use("receipt")))
        await runtime.session("other").send("hello")
        await runtime.ban("s")
        events = await runtime.session("s").events()
    table = await exported(log, ["s"])
    assert table.column_names[:5] == ["session", "seq", "type", "time", "turn"]
    assert table.schema.field("seq").type == pyarrow.int64()
    assert table.schema.field("idempotent").type == pyarrow.bool_()
    assert table.schema.field("usage").type.field("input_tokens").type == pyarrow.int64()
    for row, event in zip(table.to_pylist(), events, strict=True):
        fields = json.loads(json.dumps(event_json(event)))
        late = row.pop("time") - datetime.fromisoformat(fields.pop("time"))
        assert abs(late.total_seconds()) < 2e-6
        assert row.pop("session") == "s"
        for name, cell in row.items():
            is_json = isinstance(cell, str) and not isinstance(fields[name], str)
            assert (json.loads(cell) if is_json else cell) == fields.get(name), name
    assert set((await exported(log))["session"].to_pylist()) == {"s", "other"}


async def test_an_event_that_names_another_session_stays_in_its_own(log):
    await log.append(Append("session/parent", 0, [note(), ChildEnded(session="child")]))
    table = (await exported(log)).to_pydict()
    assert (table["session"], table["event_session"]) == (["parent", "parent"], [None, "child"])


async def test_any_text_and_any_value_has_a_cell(log):
    events = [
        note("a\0\ud800"),
        StateChanged(name="n", value="5"),
        StateChanged(name="n", value=["\udc00"]),
        TraitChanged(agent="a", trait="t", delta=0.5, value=0.25),
        StackChanged(stack=["a", "b"]),
    ]
    await log.append(Append("session/\ud800", 0, events))
    table = (await exported(log)).to_pydict()
    assert (table["session"][0], table["text"][0]) == ("\ufffd", "a\0\ufffd")
    assert table["value"] == [None, '"5"', '["\ufffd"]', "0.25", None]
    assert (table["delta"][3], table["stack"][4]) == (0.5, ["a", "b"])


async def test_batches_are_bounded_in_rows_and_in_size(log, monkeypatch, tmp_path):
    monkeypatch.setattr(tables, "BATCH_ROWS", 4)
    monkeypatch.setattr(tables, "BATCH_CHARACTERS", 1000)
    await log.append(Append("session/s", 0, [note("x" * 1000), *[note()] * 5]))
    await write_parquet(log, None, path := tmp_path / "out.parquet")
    groups = parquet.read_metadata(path).to_dict()["row_groups"]
    assert [each["num_rows"] for each in groups] == [1, 4, 1]


async def test_a_damaged_session_is_named_and_the_others_are_written(store, log):
    await log.append(*(Append(f"session/{id}", 0, [note(), note()]) for id in "abc"))
    sql(store, "UPDATE events SET crc = 0 WHERE stream = 2 AND seq = 2")
    with pytest.raises(StoreError, match=r"Session 'b' .* Event 2 of 'session/b' is damaged"):
        await write_parquet(log, None, file := io.BytesIO())
    assert parquet.read_table(file)["session"].to_pylist() == list("aacc")


async def test_what_is_missing_is_named(log, monkeypatch):
    assert (await exported(log)).num_rows == 0
    with pytest.raises(InvalidRequest, match="no session 'x'"):
        await exported(log, ["x"])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ConfigurationError, match=r"pip install .*\[parquet\]"):
        await exported(log)
