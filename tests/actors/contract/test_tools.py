import asyncio
import json
import os
import sys

import pytest

from swarmlog import SwarmlogError
from tests.puppet import ECHO, arrival, lines, of_type, outcomes, raw, script, stop, until, use


async def result_of(session, call, **keywords):
    assert (await session.send(script(call), **keywords)).text == "done"
    return (await of_type(session, "tool-result"))[-1]


async def test_an_unknown_tool_is_answered_with_the_real_ones(session):
    result = await result_of(session, use("get_wether"))
    assert result.outcome == "error"
    assert "'get_wether'" in result.content
    assert "look, pay" in result.content


@pytest.mark.parametrize("arguments", ["", " ", "null", "{}", '"{}"'])
async def test_no_arguments_however_written_mean_none(session, arguments):
    assert (await result_of(session, raw("nothing", arguments))).content == "ran"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ('{"text": "a"}', "'times': Field required"),
        ('{"text": "a", "times": "many"}', "valid integer"),
        ('{"text": "a", "times": 1, "tims": 2}', "Unknown argument 'tims'"),
        ("[1]", "not a JSON object"),
        ("{'text': 1}", "not a JSON object"),
        ('{"text":' + "[" * 64 + "]" * 64 + "}", "more than 64 deep"),
        ("[" * 100_000, "more than 64 deep"),
    ],
    ids=range(7),
)
async def test_wrong_arguments_are_explained_and_nothing_starts(session, arguments, words):
    assert words in (await result_of(session, raw("repeat", arguments))).content
    assert await of_type(session, "tool-started") == []


async def test_max_nesting_is_a_setting(session):
    result = await result_of(session, use("echo", value=[[1]]), settings={"max_nesting": 2})
    assert "more than 2 deep" in result.content


@pytest.mark.parametrize("arguments", ['{"path": "a.t', "{}"])
async def test_a_call_cut_by_the_output_cap_does_not_run(session, arguments):
    result = await result_of(session, stop("length", raw("nothing", arguments)))
    assert (result.outcome, "was cut" in result.content) == ("error", True)


@pytest.mark.parametrize(("retries", "status"), [(None, "failed"), (3, "done")])
async def test_invalid_replies_get_so_many_more_tries(session, retries, status):
    settings = retries and {"retries": retries}
    reply = await session.send(
        script(use("nope"), "", use("repeat"), "", "Right."), settings=settings
    )
    assert reply.status == status
    assert len(await of_type(session, "model-replied")) == (4 if status == "failed" else 5)


async def test_a_valid_reply_gives_the_tries_back(session):
    wrong = [use("nope"), use("nope")]
    assert (await session.send(script(*wrong, use("look"), *wrong))).status == "done"


async def test_calls_past_the_cap_are_told_to_ask_again(session, ledger):
    await session.send(script([use("pay", ledger=ledger), use("pay", ledger=ledger)]))
    results = {each.outcome: each.content for each in await of_type(session, "tool-result")}
    assert results["ok"] == "paid"
    assert "Ask for it again" in results["error"]
    assert len(lines(ledger)) == 1


async def test_calls_run_side_by_side_and_each_result_is_stored_as_it_comes(session, gate):
    slow = use("look", gate=gate)
    await session.start(script([slow, slow, use("nothing")]), settings={"max_tool_calls": 3})
    await arrival(gate, 2)
    assert await until(lambda: outcomes(session)) == ["ok"]
    gate.touch()
    assert (await session.wait()).status == "done"


@pytest.mark.parametrize(
    ("kind_of_value", "content"),
    [
        ("datetime", '"2026-01-02T03:04:00"'),
        ("decimal", '{"sum": "0.10"}'),
        ("dataclass", '{"x": 1}'),
        ("model", '{"amount": "2.50"}'),
        ("array", '{"rows": [[1, 2]], "mean": 0.5}'),
        ("nan", '["nan"]'),
        ("keys", '{"1": null, "2026-01-02": [true]}'),
        ("file", '"[Not shown: an unread TextIOWrapper.]"'),
        ("object", '"[Not shown: an instance of object, which has no JSON or text form.]"'),
    ],
)
async def test_results_are_stored_as_plain_data(session, kind_of_value, content):
    result = await result_of(session, use("odd", kind=kind_of_value))
    assert (result.outcome, result.content) == ("ok", content)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (use("odd", kind="raise"), "ZeroDivisionError"),
        (use("odd", kind="exit"), "SystemExit"),
        (use("odd", kind="stop"), "StopIteration"),
        (use("exit_async"), "SystemExit: 3"),
    ],
)
async def test_a_tool_that_goes_wrong_costs_only_its_call(session, call, words):
    result = await result_of(session, call)
    assert result.outcome == "error"
    assert words in result.content


@pytest.mark.parametrize(
    "value", ["\ud83d", "a\0b", "\U0001f600\u2028", 2**64, -(10**300), 1e308, {"": [None]}]
)
async def test_whatever_json_carries_is_kept(session, value):
    result = await result_of(session, use("echo", value=[value]))
    assert json.loads(result.content) == [value]
    assert (await of_type(session, "tool-call"))[0].arguments == {"value": [value]}
    reply = await session.send(f"{value}!")
    assert reply.text == f"heard {value}!"
    assert json.loads(reply.model_dump_json())["status"] == "done"


async def test_numbers_too_large_for_python_stay_as_written(session):
    huge = "9" * (sys.get_int_max_str_digits() + 1)
    result = await result_of(session, raw("echo", f'{{"value": [1e999, {huge}]}}'))
    assert json.loads(result.content) == ["1e999", huge]


async def test_the_model_sees_the_start_of_a_long_result_and_the_log_has_all(session):
    reply = await session.send(script(use("repeat", text="ab", times=30_000), ECHO))
    seen = json.loads(reply.text)["messages"][-1]["text"]
    assert seen == "ab" * 25_000 + "\n[10,000 more characters not shown]"
    assert (await of_type(session, "tool-result"))[0].content == "ab" * 30_000


async def test_the_limits_on_results_are_settings(session):
    call = use("repeat", text="x", times=10)
    over = await result_of(session, call, settings={"max_result_bytes": 9})
    assert (over.outcome, "over 9 bytes" in over.content) == ("ok", True)
    reply = await session.send(script(call, ECHO), settings={"shown_result_chars": 2})
    assert json.loads(reply.text)["messages"][-1]["text"].startswith("xx\n[8 more")


async def test_tools_get_deps_and_resources_and_the_store_gets_no_secret(session, folder):
    keywords = {"deps": {"token": "deps-marker"}, "options": {"api_key": "key-marker"}}
    result = await result_of(session, use("who"), **keywords)
    assert json.loads(result.content) == {
        "session": session.id,
        "client": session.id,
        "token": len("deps-marker"),
        "resources": "the pool",
        "home": os.environ["HOME"],
    }
    assert json.loads((await result_of(session, use("who"))).content)["token"] is None
    stored = await asyncio.create_subprocess_exec(
        "grep", "-rlaE", "(deps|key)-marker", *folder.glob("log.db*")
    )
    assert await stored.wait() == 1


async def test_a_payment_that_times_out_is_unknown_and_the_next_waits(session, gate, ledger):
    stuck = use("pay_stuck", ledger=ledger, before=gate)
    reply = await session.send(script(stuck, stuck))
    assert await outcomes(session) == ["unknown"]  # Its thread goes on, so nothing reconciles it.
    assert (reply.status, reply.pending[0].kind) == ("waiting", "approval")
    assert (await session.deny(reply.pending[0].call_id)).status == "done"
    gate.touch()
    assert len(await until(lambda: lines(ledger))) == 1


@pytest.mark.parametrize(
    ("where", "outcome", "words"),
    [("after", "ok", "ledger shows"), ("before", "unknown", "may not")],
)
async def test_only_a_result_from_reconcile_settles_a_call_that_timed_out(
    session, gate, ledger, where, outcome, words
):
    result = await result_of(session, use("pay_hurried", ledger=ledger, **{where: gate}))
    assert result.outcome == outcome
    assert words in result.content


async def test_a_read_only_tool_that_times_out_is_an_error(session, gate):
    result = await result_of(session, use("look", gate=gate), settings={"tool_timeout": 0.1})
    assert (result.outcome, result.content) == ("error", "The call timed out at 0.1 s.")


async def test_sleeping_sync_tools_hold_up_nobody(runtime, session, gate, ledger):
    sleepers = [runtime.session(f"{session.id}-{number}") for number in range(80)]
    for each in sleepers:
        await each.start(script(use("pay_blocking", ledger=ledger, before=gate)))
    await arrival(gate, len(sleepers))
    assert (await result_of(session, use("nothing"))).content == "ran"
    gate.touch()
    assert {(await each.wait()).status for each in sleepers} == {"done"}


async def test_a_tool_can_say_that_its_outcome_is_unknown(session):
    reply = await session.send(script(use("pay_unsure"), use("pay_unsure")))
    (result,) = await of_type(session, "tool-result")
    assert (reply.status, result.outcome) == ("waiting", "unknown")
    assert "the bank did not answer" in result.content


async def test_a_rollup_answers_with_no_model_call(session):
    assert (await session.send(script(use("rows", count=3)))).text == "3 rows."
    assert len(await of_type(session, "model-replied")) == 1
    assert (await session.send(script(use("rows", count=0), "None."))).text == "None."


async def test_a_tool_gives_the_client_a_file(session):
    (file,) = (await session.send(script(use("receipt")))).files
    assert (file.name, file.media_type, await file.read()) == (
        "receipt.pdf",
        "application/pdf",
        b"%%",
    )
    reply = await session.send(script(use("receipt", size=9)), settings={"max_file_bytes": 8})
    assert (reply.files, await outcomes(session)) == ([], ["ok", "ok"])
    assert "max_file_bytes" in (await of_type(session, "tool-result"))[-1].content


async def test_code_calls_a_tool_under_the_same_rules(session, ledger):
    assert await session.call_tool("echo", {"value": {"a": [1]}}) == {"a": [1]}
    with pytest.raises(SwarmlogError, match="Did you mean 'echo'"):
        await session.call_tool("ecko")
    with pytest.raises(SwarmlogError, match="waits behind call"):
        await session.call_tool("pay_approved", {"ledger": str(ledger)})
    assert (await session.approve((await session.wait()).pending[0].call_id)).text == "paid"
    assert len(json.loads((await session.send(script(ECHO))).text)["messages"]) == 1
