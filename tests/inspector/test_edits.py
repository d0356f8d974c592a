from swarmlog import Agent, Runtime
from tests.inspector.test_routes import serving


async def test_edits_and_ratings_are_shown_and_select_sessions(store):
    async with Runtime(Agent("a", "mock/chat"), store, "inline") as runtime:
        for name, score in [("low", 0.2), ("high", 1), ("later", 1)]:
            session = runtime.session(name)
            await session.send("one")
            await session.send("two")
            await session.feedback(2, score, by="qa")
            await session.edit(1, "three")
    async with serving(store) as site:
        assert await site.ids(feedback_below=0.5, limit=1) == ["low"]
        assert await site.seq("low", "qa rated turn 2: 0.2")
        assert await site.seq("low", "Replaces turns 1 to 2")
