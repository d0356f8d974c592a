"""A turn: the pure `core`, which decides, and the effects that it asks for.

`executor` performs each effect, through `policies`, `model` or `calls`, with what `step_context`
lets it reach. `flow` runs workflows, and `journal` is a session's stream with its state. This
folder may import the agents' actors and all below them, but neither `session` nor Ray.
"""
