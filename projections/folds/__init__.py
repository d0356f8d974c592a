"""The cases of the session's fold."""

from swarmlog.projections.folds import (
    calls,
    forging,
    lifecycle,
    models,
    navigation,
    scope_state,
    turns,
    workflows,
)

__all__ = [
    "calls",
    "forging",
    "lifecycle",
    "models",
    "navigation",
    "scope_state",
    "turns",
    "workflows",
]
