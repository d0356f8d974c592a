"""`actor add`, `list`, `show` and `remove`. The reader of actor files is imported on use."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from swarmlog.cli import exits, terminal
from swarmlog.cli.options import Json, registered_names
from swarmlog.definitions.providers import PROVIDERS, split_model
from swarmlog.events.errors import ConfigurationError, InvalidRequest

commands = typer.Typer()
_actor = typer.Typer(help="Manage the agents that are written in YAML.", rich_markup_mode=None)
commands.add_typer(_actor, name="actor")

Name = Annotated[
    str,
    typer.Argument(
        metavar="NAME",
        help="The actor's name, with or without local/.",
        autocompletion=registered_names,
    ),
]


@_actor.command()
def add(
    name: Annotated[
        str,
        typer.Option(
            "--name", metavar="NAME", help="The name to register it under, as local/NAME."
        ),
    ],
    config: Annotated[
        Path, typer.Option("--config", metavar="FILE", help="The actor file, in YAML or JSON.")
    ],
    unsafe: Annotated[
        bool,
        typer.Option(
            "--unsafe", help="Allow the shell, file writes, the network and running code."
        ),
    ] = False,
    update: Annotated[bool, typer.Option("--update", help="Replace an actor that exists.")] = False,
) -> None:
    """Register a copy of an actor file, and print its name."""
    from swarmlog.features.actor_files import loading, registry, schema
    from swarmlog.features.actor_files.config import Config

    full_name = registry.full_name(name)
    entry = registry.RegisteredActor(full_name, Config.read(config.expanduser()), unsafe)
    loading.check_consent(checked := schema.check(entry.config), unsafe)
    remarks = list(loading.remarks(checked, unsafe))
    if not unsafe and (danger := loading.graph_danger(checked)):
        remarks.append(f"The actor will not run until it is added with --unsafe: {danger}.")
    registry.add(entry, update)
    for remark in remarks:
        terminal.note(remark)
    terminal.out(entry.name)


@_actor.command("list")
def list_actors(as_json: Json = False) -> int:
    """List the registered actors."""
    from swarmlog.features.actor_files import registry

    names, found = registry.names(), []
    for name in names:
        try:
            found.append(_described(name))
        except (ConfigurationError, InvalidRequest) as error:
            exits.error(str(error))
    if as_json:
        terminal.out_json(found)
    elif found:
        terminal.out_table([("NAME", "MODEL", "GRAPH", "UNSAFE", "HASH"), *map(_row, found)])
    elif not names:
        terminal.note(
            "No actor is registered. `agents actor add` adds one; provider/model needs none."
        )
    return exits.DONE if len(found) == len(names) else exits.FAILED


@_actor.command()
def show(name: Name, as_json: Json = False) -> None:
    """Print an actor's hash, file and graph, with any secrets masked."""
    about = _described(name)
    if as_json:
        terminal.out_json(about)
        return
    for key, value in about.items():
        text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
        terminal.out(f"{key}: {text}")


@_actor.command()
def remove(name: Name) -> None:
    """Take an actor out of the registry. Its sessions stay."""
    from swarmlog.features.actor_files import registry

    if _is_built_in(name):
        raise InvalidRequest(f"'{name}' is built in, and so is not in the registry.")
    terminal.note(f"Removed {registry.remove(name)}.")


def _is_built_in(name: str) -> bool:
    kind, slash, _ = name.lower().partition("/")
    return bool(slash) and kind in PROVIDERS


def _described(name: str) -> dict[str, Any]:
    from swarmlog.features.actor_files import registry, schema
    from swarmlog.features.actor_files.config import Config

    if _is_built_in(name):
        provider, model = split_model(name)
        config = Config({"provider": provider, "model": model}, name)
        entry = registry.RegisteredActor(f"{provider}/{model}", config, False)
    else:
        entry = registry.get(name)
    return {
        "name": entry.name,
        "hash": entry.config.hash,
        "unsafe": entry.unsafe,
        "config": entry.config.public,
        "descriptor": schema.check(entry.config).descriptor,
    }


def _row(about: dict[str, Any]) -> tuple[str, ...]:
    config, descriptor = about["config"], about["descriptor"]
    return (
        about["name"],
        f"{config['provider']}/{config['model']}",
        descriptor["type"] if descriptor else config["graph"],
        "yes" if about["unsafe"] else "no",
        about["hash"][:12],
    )
