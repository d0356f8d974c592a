"""Running code that is not trusted, under limits.

Callers use `runs`, `limits`, `errors` and `checks`. A run is a `job`, which `dispatch` takes to a
`monitor`: a small process that outlives its caller long enough to clear up. The monitor runs the
job in the `interpreter` or in a child `process`, which `confinement` and `seccomp` restrict and
`process_group` and `disk` measure. A Python child starts in `entrypoint`.
`causes` and `display` describe a tool's error and result, both in that child and outside it.

This folder may import `events`, and nothing else of swarmlog.
"""
