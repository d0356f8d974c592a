from swarmlog import Agent, Runtime
from swarmlog.testing import FakeClock
from tests.inspector.test_routes import TABS, serving


async def test_a_burst_and_a_timer_have_rows_and_details(store):
    clock = FakeClock(0)
    async with Runtime(Agent("desk", "mock/echo"), store, "inline", clock=clock) as runtime:
        session = runtime.session("s")
        await session.schedule("Follow up.", after=60, key="k")
        for text in "AB":
            await session.start(text, debounce=1)
        await clock.advance(60)
    async with serving(store) as site:
        titles = "Timer k set", "Timer k fired", "Notice received"
        seqs = [await site.seq("s", each) for each in (*titles, "Message to be merged")]
        for seq in seqs:
            for tab in TABS:
                await site.get(tab, "s", at=seq)
        assert (await site.get("state", "s", at=seqs[-1]))["queued"] == ["A", "B"]
