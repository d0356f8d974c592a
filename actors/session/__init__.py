"""A session's actor: it takes requests, commits what the core decides, and starts the effects.

`host` makes commands of callers' requests, `cache` holds a `driver` for each session in memory, and
`streaming` serves those who wait. This folder may import `turn` and all below it, but not Ray.
"""
