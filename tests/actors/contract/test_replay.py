import json

from swarmlog.events.log import read_all, session_stream
from swarmlog.events.stores.locations import open_log
from swarmlog.history.reports import recorded_request, state_report
from tests.actors.contract.test_output import Ticket
from tests.puppet import lines, script, use


async def test_replay_gives_every_request_as_the_model_saw_it(session, folder, ledger):
    earlier = len(lines(folder / "requests"))
    for number in range(25):  # past a snapshot, and far past the window
        await session.send(script(use("repeat", text="x", times=number * 3000), "", "ok"))
    await session.send(script("no", '{"priority": 1}'), output=Ticket, options={"top_p": 0.5})
    await session.send(
        "far back", settings={"keep_messages": 90, "keep_tokens": None, "max_tool_calls": 4}
    )
    await session.send(script(use("pay_approved", ledger=ledger)))
    seen = [json.loads(line) for line in lines(folder / "requests")[earlier:]]

    log = await open_log(str(folder / "log.db"), create=False)
    events = await read_all(log, session_stream(session.id))
    replayed = [await recorded_request(log, events, n + 1) for n in range(len(seen))]
    await log.close()
    assert [each.as_json() for each in replayed] == seen
    assert len(seen[-2]["messages"]) == 91

    assert state_report(session.id, events)["pending"][0]["tool"] == "pay_approved"
    started = next(event.seq for event in events if event.type == "tool-started")
    then = state_report(session.id, events[:started])
    assert (then["status"], then["turn"], then["open_calls"][0]["started"]) == ("running", 1, True)
