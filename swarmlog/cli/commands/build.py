"""`build` and `apply`."""

from typing import Annotated

import typer

from swarmlog import blocking
from swarmlog.cli import exits, terminal
from swarmlog.cli.options import Actor, Json, ModelOptions, RuntimeKind, Store, model_options
from swarmlog.cli.targets import RunTarget

commands = typer.Typer()

Discard = Annotated[
    bool, typer.Option("--discard", help="Drop unbuilt requests and any unapplied plan.")
]
Undo = Annotated[bool, typer.Option("--undo", help="Revert the last plan that was applied.")]


@commands.command()
def build(
    option: ModelOptions = None,
    discard: Discard = False,
    as_json: Json = False,
    actor: Actor = None,
    store: Store = None,
    runtime: RuntimeKind = None,
) -> int:
    """Plan the code changes that you asked for, and show the diff."""
    from swarmlog.cli import builds

    if not discard:
        return builds.build(RunTarget(None, actor, store, runtime), model_options(option), as_json)
    count = blocking.run(builds.discard(store))
    if as_json:
        terminal.out_json({"discarded": count})
    else:
        terminal.note(f"Instructions dropped: {count}.")
    return exits.DONE


@commands.command()
def apply(undo: Undo = False, as_json: Json = False, store: Store = None) -> None:
    """Write the latest plan to your files, all or nothing."""
    from swarmlog.cli import builds

    (builds.undo if undo else builds.apply)(store, as_json)
