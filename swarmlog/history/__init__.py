"""Recordings, and holding today's code against one.

`recording` is a session with all that it names, and `files` its form as text. `check` has `rerun`,
a `Driver`, take the recorded steps again: `tape` says who wrote each event, `stand_ins` answer for
all that is outside the session, and `differences` compares. This file imports none of them, since
reading a recording must not cost the import of the loop.
"""
