"""One attempt to hand an item to a subscription's function, or to post it to a webhook."""

import asyncio
import json
import time
from concurrent.futures import Future
from datetime import UTC, datetime
from functools import partial
from inspect import isawaitable
from typing import Any, Protocol

from swarmlog.definitions.subscription import Subscriber, Subscription, Webhook
from swarmlog.events.errors import SwarmlogError, describe
from swarmlog.events.feed import FeedItem
from swarmlog.tools import user_code

_MAX_ANSWER_BYTES = 65_536


class Undelivered(SwarmlogError):
    pass


class Unsubscribed(Undelivered):
    """The receiver wants no more events."""


class Receiver(Protocol):
    async def send(self, item: FeedItem) -> None: ...

    async def close(self) -> None: ...


def receiver_of(subscriber: Subscriber) -> Receiver:
    if isinstance(subscriber, Webhook):
        return _Endpoint(subscriber)
    assert isinstance(subscriber, Subscription)
    return _Handler(subscriber)


class _Handler:
    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription

    async def send(self, item: FeedItem) -> None:
        of, threads = self._subscription, list[Future[Any]]()
        title = f"The handler of '{of.name}'"
        try:
            async with asyncio.timeout(of.timeout):
                _, error = await user_code.run(
                    partial(of.handler, item), threads.append, of.timeout
                )
        except TimeoutError:
            if not threads or (threads[0].done() and isawaitable(threads[0].result()[0])):
                raise Undelivered(f"{title} took over {of.timeout:g} s.") from None
            # A thread cannot be cancelled, and a second one beside it would break the order.
            value, error = await asyncio.wrap_future(threads[0])
            if error is None:
                _, error = await user_code.run(lambda: value)  # It may have given a coroutine.
        if error is not None:
            raise Undelivered(f"{title} raised {describe(error)}") from error

    async def close(self) -> None:
        pass


class _Endpoint:
    def __init__(self, webhook: Webhook) -> None:
        import httpx2  # It is slow to import.

        self._webhook = webhook
        # Requests that hang must not make the others wait for a connection.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
        self._client = httpx2.AsyncClient(timeout=None, limits=limits, follow_redirects=False)

    async def send(self, item: FeedItem) -> None:
        title, seconds = f"The receiver of '{self._webhook.name}'", self._webhook.timeout
        try:
            async with asyncio.timeout(seconds):
                status = await self._post(item)
        except TimeoutError:
            raise Undelivered(f"{title} did not answer in {seconds:g} s.") from None
        except Exception as error:
            raise Undelivered(f"{title} cannot be reached: {describe(error)}") from None
        if status == 410:
            raise Unsubscribed(f"{title} answered 410 Gone.")
        if 300 <= status < 400:
            raise Undelivered(
                f"{title} answered {status}. No redirect is followed: change the url."
            )
        if not 200 <= status < 300:
            raise Undelivered(f"{title} answered {status}.")

    async def close(self) -> None:
        await self._client.aclose()

    async def _post(self, item: FeedItem) -> int:
        body = json.dumps(item.as_json()).encode()
        now = int(time.time())  # The receiver checks it against the real time, even in a test.
        signature = self._webhook.signer.sign(item.id, datetime.fromtimestamp(now, UTC), body)
        headers = {
            "content-type": "application/json",
            "webhook-id": item.id,
            "webhook-timestamp": str(now),
            "webhook-signature": signature,
        }
        posting = self._client.stream("POST", self._webhook.url, content=body, headers=headers)
        async with posting as response:
            # Only the status counts. A short answer is read, so that its connection serves again.
            length = response.headers.get("content-length", "")
            if response.status_code == 204 or (
                length.isdigit() and int(length) <= _MAX_ANSWER_BYTES
            ):
                async for _ in response.aiter_raw():
                    pass
            return response.status_code
