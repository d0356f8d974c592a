"""The `agents` command. Nothing here is public but the command line itself.

`commands/` has one module for each group of commands, and `program.py` finds them. They share:

    options, times      parsing options and times
    targets             from --app or --actor to a swarm and its runtime
    reading             the log, without a runtime
    conversation        running a turn at the right base_url, and saving its files
    view, markdown      showing a turn on a terminal or in a pipe
    builds              `build` and `apply`
    terminal, exits     standard input, output and error; exit statuses

It may import any other part of swarmlog. `--help` imports every command, so each imports what is
slow (Rich, Ray, an SDK) on use.
"""

from swarmlog.cli.program import main

__all__ = ["main"]
