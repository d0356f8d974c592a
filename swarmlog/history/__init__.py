"""Recordings, and comparing today's code with one.

`recording` is a session with all that it names, and `files` its form as text. `check` has `rerun`
take the recorded steps again: `tape` says who wrote each event, `replay_executor` answers for all
that is outside the session, and `comparing` and `differences` compare. This file imports none of
them, since reading a recording must not cost the import of the loop.
"""
