"""The one loop, and the two classes that hosts give a host: `SessionHost` and `AgentHost`.

`steps` says what a turn needs next. `driver` has each step performed, by `policies`, `model` or
`calls`, and stores the resulting events through `journal`. `stage` runs abilities' routines.
`commands` and `steering` turn callers' wishes into events, and `following` serves those who wait.
Nothing here knows of Ray.
"""
