"""Subscriptions: users' functions and webhooks to which a swarm's events are delivered."""

from collections.abc import Callable, Iterable
from typing import Any, Literal
from urllib.parse import urlsplit

from swarmlog.definitions.checks import check_line, check_seconds, signature_of
from swarmlog.events.errors import ConfigurationError, check_choice
from swarmlog.events.feed import FeedItem, TypeFilter

Start = Literal["now", "beginning"]
_MAX_NAME_CHARS = 200


class Subscriber:
    """What a subscription and a webhook have in common."""

    def __init__(
        self, name: str, types: Iterable[str] | None, start: Start, timeout: float
    ) -> None:
        self.name = check_line(name, "a subscription")
        if len(name) > _MAX_NAME_CHARS:
            raise ConfigurationError(
                f"A subscription's name can have at most {_MAX_NAME_CHARS} characters."
            )
        check_choice(start, ("now", "beginning"), "start", ConfigurationError)
        check_seconds(timeout, f"The timeout of subscription '{name}'")
        self.picks = TypeFilter(types, ConfigurationError)
        self.start, self.timeout = start, timeout

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class Subscription(Subscriber):
    """Calls a function of yours with each event, at least once and in its session's order.

    See `docs/guides/delivering-events.md`.

    Args:
        name: The name under which swarmlog remembers how far the subscription has got. If you
            change it, you have a new subscription.
        handler: A sync or async function of a `FeedItem`. If it raises, it is called again with the
            same item.
        types: Which events to deliver: event types, names of custom events, and "reply". By
            default, all of them.
        start: Whether a new subscription gets only the events from "now" on, or all events from the
            "beginning".
        timeout: The seconds after which an async handler is cancelled and tried again. A sync
            handler cannot be cancelled, so that session's later events wait until it returns.
    """

    def __init__(
        self,
        name: str,
        handler: Callable[[FeedItem], Any],
        types: Iterable[str] | None = None,
        start: Start = "now",
        timeout: float = 300,
    ) -> None:
        super().__init__(name, types, start, timeout)
        if not _takes_an_item(handler):
            raise ConfigurationError(
                f"The handler of subscription '{name}' must be a function that takes a FeedItem."
            )
        self.handler = handler


class Webhook(Subscriber):
    """Posts each event to a URL as JSON, signed as the Standard Webhooks specification says.

    `name`, `types` and `start` mean the same as for a `Subscription`.

    Args:
        secret: The signing key: "whsec_" followed by the key in base64, or the key's bytes. It is
            never stored.
        timeout: The seconds that the receiver has to answer.
    """

    def __init__(
        self,
        name: str,
        url: str,
        secret: str | bytes,
        types: Iterable[str] | None = None,
        start: Start = "now",
        timeout: float = 30,
    ) -> None:
        from standardwebhooks import webhooks

        super().__init__(name, types, start, timeout)
        if not _is_web_address(url):  # The error leaves it out, since it may hold a token.
            raise ConfigurationError(
                f"The url of webhook '{name}' must be like https://example.com/hook."
            )
        self.url = url.strip()
        try:
            self.signer = webhooks.Webhook(secret)
        except (ValueError, RuntimeError, webhooks.EmptyWebhookSecretError):
            raise ConfigurationError(
                f"The secret of webhook '{name}' must be whsec_ and a key in base64. "
                'To make one, run: echo "whsec_$(openssl rand -base64 32)"'
            ) from None


def _takes_an_item(handler: Callable[..., Any]) -> bool:
    try:
        signature_of(handler).bind(None)
    except ValueError:  # Some built-in functions have no signature.
        return True
    except TypeError:
        return False
    return True


def _is_web_address(url: object) -> bool:
    if not isinstance(url, str) or len(url.split()) != 1:
        return False
    try:
        parts = urlsplit(url.strip())
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
