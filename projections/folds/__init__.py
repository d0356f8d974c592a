"""The cases of the session's fold."""

from swarmlog.projections.folds import lifecycle, scope_state, workflows

__all__ = ["calls", "custody", "forging", "kept", "models", "navigation", "routines", "turns"]
