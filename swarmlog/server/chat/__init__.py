"""The routes for chat UIs. Each translates its protocol to a session.

completions.py   OpenAI's Chat Completions
repeats.py       telling a retry of such a request from a new one
ag_ui.py         AG-UI's runs
ag_ui_events.py  a turn's chunks as AG-UI's events
messages.py      reading the messages that a UI sends
comparison.py    comparing those with the log, to tell a new message from an edit
sessions.py      what both protocols do with a session
notes.py         what a text must say, where a protocol has no other place for it
"""
