from tests.inspector.samples import say
from tests.inspector.test_routes import serving


async def test_the_inspector_follows_a_database(location):
    await say(location, "parent", "ask")
    async with serving(location) as site:
        version, before = await site.get("version", ""), await site.get("outline", "parent")
        assert await site.get("version", "") == version
        await say(location, "parent", "A late word")
        assert await site.get("version", "") != version
        after = await site.get("outline", "parent", after=before["events"])
        assert after["since"] == before["through"]
        assert (await site.get("find", "parent", q="LATE"))["match"] == "late"
