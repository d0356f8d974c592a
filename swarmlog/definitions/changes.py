"""What `Runtime.configure` is given, in our spelling or in agent-swarm-kit's."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from swarmlog.definitions.compat import CC_KEYS, SHAPES
from swarmlog.definitions.hooks import Hooks, method
from swarmlog.definitions.settings import Settings
from swarmlog.events.errors import ConfigurationError, suggestion


class Configuration(NamedTuple):
    """A swarm's own layer."""

    settings: Settings
    hooks: Hooks

    def changed(self, changes: Mapping[str, Any]) -> "Configuration":
        settings: dict[str, Any] = {}
        hooks: dict[str, Any] = {}
        for key, value in changes.items():
            name, _, half = CC_KEYS.get(key, key).partition(".")
            if half:
                hooks[name] = _with_half(hooks.get(name, getattr(self.hooks, name)), half, value)
            elif name in Settings.model_fields and not _means_the_hook(key, value):
                settings[name] = value
            elif name in Hooks.model_fields:
                hooks[name] = SHAPES[key](value) if key in SHAPES and callable(value) else value
            else:
                known = [*Settings.model_fields, *Hooks.model_fields, *CC_KEYS]
                raise ConfigurationError(
                    f"Unknown setting or hook '{key}'. {suggestion(key, known)}"
                )
        return Configuration(
            self.settings.under(Settings(**settings)), self.hooks.under(Hooks(**hooks))
        )


def _means_the_hook(key: str, value: object) -> bool:
    """`rescue` names both a setting and a hook."""
    if key == "rescue":
        return value is None or callable(value)
    return key == "CC_TOOL_CALL_EXCEPTION_CUSTOM_FUNCTION"


def _with_half(adapter: object, half: str, function: object) -> object:
    if function is not None and not callable(function):
        raise ConfigurationError(f"An adapter's {half} must be a function.")
    halves = {name: method(adapter, name) for name in ("get", "set")} | {half: function}
    return SimpleNamespace(**halves) if any(halves.values()) else None
