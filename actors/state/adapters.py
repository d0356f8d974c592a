"""Calls to users' state and storage adapters, which give starting values and hear of changes."""

import copy

from swarmlog.definitions.hooks import Hooks, method
from swarmlog.definitions.state import State, Storage, is_built_in
from swarmlog.definitions.state_handles import StateBounds, checked_items
from swarmlog.events import types as ev
from swarmlog.events.failures import failing_as
from swarmlog.projections.scope_state import ScopeState
from swarmlog.tools.hook_calls import HookCaller


async def starting_value(
    hooks: Hooks, caller: HookCaller, of: State | Storage, bounds: StateBounds
) -> ev.StateChanged | ev.ItemsUpserted | None:
    who = {"client": caller.context.client, "name": of.name}
    subject = f"What the adapter gave '{of.name}'"
    if isinstance(of, Storage):
        if not (get := method(hooks.storage_adapter, "get")):
            return None
        with failing_as("adapter"):
            items = await caller.ask("The storage adapter's get", get, **who, default=[])
        items = checked_items(bounds.upsert.taken(items or [], subject), of.name)
        return ev.ItemsUpserted(name=of.name, items=items, loaded=True)
    if is_built_in(of.name) or not (get := method(hooks.state_adapter, "get")):
        return None
    default = copy.deepcopy(of.default)
    with failing_as("adapter"):
        value = await caller.ask("The state adapter's get", get, **who, default=default)
    bounds.value.check(value, subject)
    value = of.default if value is None else of.plain(value, subject)
    return ev.StateChanged(name=of.name, value=value, loaded=True)


def adapter_for(hooks: Hooks, change: ev.Change) -> str | None:
    """The name of the adapter whose `set` is to hear of the change, if there is one."""
    name = "state_adapter" if isinstance(change, ev.StateChanged) else "storage_adapter"
    is_told = method(getattr(hooks, name), "set") and not (
        change.loaded or is_built_in(change.name)
    )
    return name if is_told else None


async def tell_adapter(
    hooks: Hooks, caller: HookCaller, change: ev.Change, current: ScopeState, is_stored: bool = True
) -> None:
    """The failure to tell of a stored change raises, since it can be tried again."""
    if not (adapter := adapter_for(hooks, change)):
        return
    tell, call = getattr(hooks, adapter).set, caller.deliver if is_stored else caller.notify
    who = {"client": caller.context.client, "name": change.name}
    if isinstance(change, ev.StateChanged):
        await call("The state adapter's set", tell, value=copy.deepcopy(change.value), **who)
    else:
        items = copy.deepcopy([each.fields for each in current.items(change.name).values()])
        await call("The storage adapter's set", tell, items=items, **who)
