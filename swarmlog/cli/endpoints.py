"""Keeps a conversation with the `base_url` that it was sent to, unless the user names another."""

from collections.abc import Iterable, Mapping
from typing import Any

from swarmlog import blocking
from swarmlog.cli import reading, terminal
from swarmlog.cli.exits import UsageError
from swarmlog.definitions.options import without_secrets
from swarmlog.events import types as ev
from swarmlog.events.log import read_pages, session_stream
from swarmlog.events.values import TurnOptions
from swarmlog.projections.state import SessionState


def url_of(ask: TurnOptions | None) -> str | None:
    return ask.options.get("base_url") if ask and ask.options else None


def for_session(
    store: str | None, session: str, state: SessionState, given: Mapping[str, Any], is_named: bool
) -> dict[str, Any]:
    """The options, with the `base_url` of the session's last message if they name none.

    A store can come with somebody else's project, so it chooses the address only for a session
    that the user has named, and never for a key.
    """
    if "base_url" in given or not (url := url_of(blocking.run(_last_ask(store, session, state)))):
        return _less_empty_url(given)
    if not is_named or without_secrets(given) != given:
        raise _unnamed(f"Session '{session}' was", url, " Or start another session with --new.")
    terminal.note(f"The session goes on with base_url={terminal.line(url)}.")
    return {**given, "base_url": url}


def for_build(urls: Iterable[str | None], given: Mapping[str, Any]) -> dict[str, Any]:
    """The options for a build. `urls` holds the `base_url` that each instruction was sent to."""
    if "base_url" not in given and (url := next(filter(None, urls), None)):
        raise _unnamed("An instruction was", url)
    return _less_empty_url(given)


def _less_empty_url(given: Mapping[str, Any]) -> dict[str, Any]:
    """An empty `base_url` stands for the agent's own."""
    return {name: value for name, value in given.items() if name != "base_url" or value.strip()}


def _unnamed(subject: str, url: str, more: str = "") -> UsageError:
    return UsageError(
        f"{subject} sent to a base_url of its own. To go on there, pass --option "
        f"{terminal.shell_word(f'base_url={url}')}. To send it all to the agent's usual provider, "
        f"pass --option base_url= with no value.{more}"
    )


async def _last_ask(store: str | None, session: str, state: SessionState) -> TurnOptions | None:
    """The options of the last message. A direct tool call is skipped, since it asks no model."""
    found = state.queue[-1].ask if state.queue else state.turn.ask
    if not found.errand:
        return found
    last = None
    async with reading.opened(store) as log:
        async for page in read_pages(log, session_stream(session)):
            for event in page:
                if isinstance(event, ev.TurnStarted | ev.MessageQueued) and event.ask:
                    last = last if event.ask.errand else event.ask
    return last
