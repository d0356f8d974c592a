"""Recordings, and comparing today's code with one.

`recording` is a session with all that it names. `check` takes the recorded steps again: `tape` says
who wrote each event, `replay_executor` answers for all that is outside the session, and
`differences` says how two events differ. This file imports none of them, since reading a recording
must not cost the import of the loop.
"""
