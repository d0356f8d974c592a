from tests.actors.swarms.test_what_leaves import ban_at_once


async def test_runtimes_that_ban_at_once_lose_no_client(location):
    await ban_at_once(location)
