import asyncio


async def status_when(runtime, condition):
    """The first status of a subscription, hook or adapter that meets the condition."""
    async with asyncio.timeout(60):
        while not (found := [each for each in await runtime.subscriptions() if condition(each)]):
            await asyncio.sleep(0.01)
    return found[0]


async def caught_up(runtime):
    async with asyncio.timeout(60):
        while any(each.lag for each in await runtime.subscriptions()):
            await asyncio.sleep(0.01)
