"""The `agents` command. Nothing here is public but the command line itself.

`commands/` has one module for each family of commands, and `program.py` finds them. They share:

    options, times, piped       what is typed, and piped in
    swarms, apps, actors        from --app or --actor to a swarm and its runtime
    endpoints                   keeping a conversation with the base_url that it was sent to
    reading, orphans            the log, without a runtime
    turns, downloads            running a turn, and saving its files
    view, markdown, flow        a turn on a terminal, and in a pipe
    transcript                  events, states and requests as text
    plans, building,
    instructions                `build` and `apply`
    terminal, exits             every write to standard output and error; exit statuses

Every module is imported for `--help`, so each imports what is slow (Rich, Ray, an SDK) on use.
"""

from swarmlog.cli.program import main

__all__ = ["main"]
