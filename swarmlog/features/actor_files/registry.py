"""The user's actors: one JSON file each, in a folder that only its owner can read."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from swarmlog.events.errors import ConfigurationError, InvalidRequest, suggestion
from swarmlog.events.stores.sqlite.locks import exclusively
from swarmlog.features.actor_files.config import Config
from swarmlog.tools.atomic_write import write_atomically
from swarmlog.tools.workspace import ACTOR_SUFFIXES, registry_folder

PREFIX = "local/"


class RegisteredActor(NamedTuple):
    name: str
    """The name includes the prefix."""
    config: Config
    unsafe: bool
    """Whether it was added with consent. Nothing else gives that."""


def full_name(name: str) -> str:
    """Return the name with its prefix, in lower case, since some file systems ignore case."""
    short = name.lower().removeprefix(PREFIX)
    if not re.fullmatch(r"\w[\w.-]{0,59}", short) or short.endswith(ACTOR_SUFFIXES):
        raise InvalidRequest(
            f"{name!r} cannot name an actor. Use up to 60 letters, digits, '_', '.' and '-', "
            "starting with a letter or a digit, and no file suffix."
        )
    return PREFIX + short


def names() -> list[str]:
    return sorted(PREFIX + each.stem for each in registry_folder().glob("*.json"))


def get(name: str) -> RegisteredActor:
    name = _known(name)
    with suppress(ValueError, KeyError, TypeError):
        record = json.loads(_file(name).read_bytes())
        config = Config(record["config"], name)
        if config.hash == record["hash"]:
            return RegisteredActor(name, config, record["unsafe"] is True)
    raise ConfigurationError(
        f"Actor '{name}' has been changed or damaged in {registry_folder()}. "
        "Add it again with --update, or remove it."
    )


def add(entry: RegisteredActor, update: bool) -> None:
    folder = registry_folder()
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    folder.chmod(0o700)
    with exclusively(folder):
        if update or entry.name not in names():
            config = entry.config
            record = {"hash": config.hash, "unsafe": entry.unsafe, "config": config.values}
            write_atomically(_file(entry.name), json.dumps(record, indent=2).encode(), 0o600)
        elif (old := get(entry.name)).config.hash != entry.config.hash:
            raise InvalidRequest(
                f"Actor '{entry.name}' exists with other content. Add --update to replace it."
            )
        elif old.unsafe != entry.unsafe:
            raise InvalidRequest(
                f"Actor '{entry.name}' was added {'with' if old.unsafe else 'without'} --unsafe. "
                "Add --update to change that."
            )


def remove(name: str) -> str:
    _file(name := _known(name)).unlink()
    return name


def _known(name: str) -> str:
    if (name := full_name(name)) in (known := names()):
        return name
    shorts = [each.removeprefix(PREFIX) for each in known]
    near = (
        suggestion(name.removeprefix(PREFIX), shorts) if known else "`agents actor add` adds one."
    )
    raise InvalidRequest(f"There is no actor '{name}'. {near}")


def _file(name: str) -> Path:
    return registry_folder() / f"{name.removeprefix(PREFIX)}.json"
