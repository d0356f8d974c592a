"""`diagram`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from swarmlog.cli import terminal
from swarmlog.cli.exits import UsageError
from swarmlog.cli.options import Actor, App, Force
from swarmlog.cli.targets import RunTarget
from swarmlog.diagram import Format, draw, render
from swarmlog.saving import saving

commands = typer.Typer()


@commands.command()
def diagram(
    format: Annotated[
        Format, typer.Option(case_sensitive=False, help="The diagram's language.")
    ] = "plantuml",
    to: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Write the diagram to this file.")
    ] = None,
    force: Force = False,
    app: App = None,
    actor: Actor = None,
) -> None:
    """Draw a swarm as a diagram. The hook render_plantuml, if set, renders PlantUML."""
    with terminal.only_answers():
        swarm = RunTarget(app, actor).swarm()
        picture = asyncio.run(render(swarm) if format == "plantuml" else draw(swarm, format))
    if to:
        with saving(to.expanduser(), swarm.in_force.settings, force=force) as file:
            file.write(picture.encode() if isinstance(picture, str) else picture)
    elif isinstance(picture, bytes):
        raise UsageError("The hook render_plantuml gave bytes. Name a file for them with --to.")
    else:
        terminal.out(picture)
