"""Puts the groups of commands together, and runs a command line."""

import gc
import os
import pkgutil
import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Annotated, NoReturn, cast

import typer
from typer.completion import shell_complete
from typer.core import TyperGroup

from swarmlog import __version__
from swarmlog.cli import commands, exits, terminal

_FIRST = ("chat", "turns", "history")
_QUICK = {
    "--version": "actor",
    "tell": "chat",
    "actor": "actor",
    "subscriptions": "subscriptions",
    "usage": "usage",
    "pending": "pending",
    "feed": "feed",
    "tools": "forged_tools",
    **dict.fromkeys(("sessions", "log", "replay"), "history"),
}
"""The module of each command that must start at once, and so imports no other command."""
_COMPLETING = "_AGENTS_COMPLETE"


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"swarmlog {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    pass


@cache
def _program(module: str | None) -> TyperGroup:
    """The commands of one module, or of all."""
    program = typer.Typer(
        help="Run LLM agents on a log that loses nothing.",
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    program.callback()(_options)
    found = (each.name for each in pkgutil.iter_modules(commands.__path__))
    for name in [module] if module else dict.fromkeys([*_FIRST, *found]):
        program.add_typer(import_module(f"{commands.__name__}.{name}").commands)
    return cast(TyperGroup, typer.main.get_command(program))


def run(arguments: Sequence[str]) -> int:
    """Carry out a command line, and give its exit status."""
    command = _program(_QUICK.get(arguments[0]) if arguments else None)
    if asked := os.environ.get(_COMPLETING):
        return shell_complete(command, {}, "agents", _COMPLETING, asked)
    try:
        with terminal.in_use(), command.make_context("agents", [*arguments] or ["-h"]) as context:
            return command.invoke(context) or exits.DONE
    except (Exception, KeyboardInterrupt) as error:
        return exits.report(error)


def main() -> NoReturn:
    # Most objects come from imports and stay, so collecting garbage often only wastes time.
    gc.set_threshold(50_000)
    sys.exit(run(sys.argv[1:]))
