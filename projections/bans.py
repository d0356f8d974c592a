"""The bans of one client in one swarm. They have a stream of their own, which outlives `erase`."""

from collections.abc import Iterable

from swarmlog.events import types as ev

Bans = tuple[ev.Ban, ...]


def fold_bans(bans: Bans, events: Iterable[ev.Event]) -> Bans:
    for event in events:
        if isinstance(event, ev.Ban | ev.Unban):
            bans = tuple(each for each in bans if each.policy != event.policy)
        if isinstance(event, ev.Ban):
            bans = (*bans, event)
    return bans


def banning(bans: Bans, client: str, policy: str | None, reason: str | None) -> list[ev.Event]:
    """The events that ban the client. There are none if that ban is in force already."""
    if any(each.policy == policy for each in bans):
        return []
    return [ev.Ban(client=str(client), policy=policy, reason=reason)]


def unbanning(bans: Bans, policy: str | None, reason: str | None) -> list[ev.Event]:
    """The events that lift the policy's ban or, with no policy, every ban."""
    lifted = [each for each in bans if policy in (None, each.policy)]
    return [ev.Unban(client=each.client, policy=each.policy, reason=reason) for each in lifted]
