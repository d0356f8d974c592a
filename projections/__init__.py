"""Pure folds of events: none does I/O, reads a clock, draws a number or calls users' code.

`session` folds a stream into the `state`, with `past`, `scope_state` and features' own folds.
`window` and `tokens` choose what the model sees, `request` renders that, and `reply` is what the
caller gets. Only `loading` reads a log, from a `snapshot` on. This folder imports only `events`.
"""
