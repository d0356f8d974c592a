"""What `--actor` can name: a registered actor, an actor file, or `provider/model`.

The swarm and its agent are both named `local/NAME`, `file/ABSOLUTE/PATH` or `provider/model`. Only
the first two need the reader of actor files, which is imported on use.
"""

import os
from pathlib import Path

from swarmlog.cli import terminal
from swarmlog.definitions.agent import AgentDefinition
from swarmlog.definitions.providers import PROVIDERS, split_model
from swarmlog.definitions.swarm import Swarm
from swarmlog.tools.workspace import ACTOR_SUFFIXES

LOCAL, FILE = "local", "file"


def load_actor(name: str) -> Swarm:
    kind, slash, _ = name.strip().lower().partition("/")
    path, has_suffix = Path(os.path.expanduser(name)), name.lower().endswith(ACTOR_SUFFIXES)
    if slash and kind in PROVIDERS and not (has_suffix and os.path.isfile(path)):
        return _built_in(name)
    if has_suffix or name.startswith(("/", "./", "../", "~")):
        return _from_file(path)
    return _registered(name.strip()) if kind == LOCAL or not slash else _built_in(name)


def is_actor(swarm_name: str) -> bool:
    """Whether a swarm of this name came from `--actor`."""
    kind, _, rest = swarm_name.partition("/")
    return bool(rest) and kind in (LOCAL, FILE, *PROVIDERS)


def file_of(name: str) -> Path | None:
    return Path(name.removeprefix(FILE)) if name.startswith(f"{FILE}/") else None


def actor_named(name: str) -> str | None:
    """The `--actor` for a name in the log, unless the user must give it.

    A store can come with somebody else's project, so it cannot choose where a variable is sent.
    """
    if not (path := file_of(name)):
        return name if is_actor(name) else None
    from swarmlog.features.actor_files.config import Config

    return str(path) if path.is_file() and not Config.read(path).sends_a_variable else None


def _built_in(name: str) -> Swarm:
    model = "/".join(split_model(name))
    return Swarm.of(AgentDefinition(model, model))


def _from_file(path: Path) -> Swarm:
    from swarmlog.features.actor_files.assembly import assemble
    from swarmlog.features.actor_files.config import Config

    adding = f"agents actor add --name NAME --config {terminal.shell_word(str(path))} --unsafe"
    way_out = f"Such an actor runs only by its name, after `{adding}`."
    name = FILE + os.path.realpath(path)
    name = name if name.isprintable() else ascii(name)[1:-1]
    with terminal.only_answers():  # An installed tool may print as it is imported.
        return Swarm.of(assemble(AgentDefinition, Config.read(path), name, False, way_out))


def _registered(name: str) -> Swarm:
    from swarmlog.features.actor_files import registry
    from swarmlog.features.actor_files.assembly import assemble

    entry, way_out = registry.get(name), "Add the actor again with --unsafe --update."
    with terminal.only_answers():
        return Swarm.of(assemble(AgentDefinition, entry.config, entry.name, entry.unsafe, way_out))
