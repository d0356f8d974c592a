"""The pure core: `decide(state, command, env)` gives the events to store and the effects to start.

Read `decide` first. Its inputs are in `commands` and `env`, and its outputs in `changes` and
`effects`. `steps` says what a turn needs next, and `planning` what each step comes to. Nothing here
waits, reads a log or a clock, draws a random number, or changes its arguments.
"""
