"""Importing the swarm or function that an option names."""

import importlib
import os
import sys
import sysconfig
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

import swarmlog
from swarmlog.cli import terminal
from swarmlog.cli.exits import UsageError
from swarmlog.definitions.agent import AgentDefinition
from swarmlog.definitions.swarm import Swarm
from swarmlog.events.errors import ConfigurationError, describe, suggestion

_LIBRARIES = (
    "<",
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib")),
    os.path.dirname(swarmlog.__file__) + os.sep,
)


def load_app(reference: str) -> Swarm:
    place, module, name = _module_of(reference, "--app", "Swarm or Agent")
    if not hasattr(module, name):
        fitting = [
            key for key, value in vars(module).items() if isinstance(value, Swarm | AgentDefinition)
        ]
        raise ConfigurationError(f"{place} has no '{name}'. {suggestion(name, fitting)}")
    if not isinstance(found := getattr(module, name), Swarm | AgentDefinition):
        raise ConfigurationError(
            f"{reference} is of type {type(found).__name__}, not a Swarm or an Agent."
        )
    return Swarm.of(found)


def load_function(reference: str, flag: str) -> Any:
    place, module, name = _module_of(reference, flag, "function")
    if not callable(function := getattr(module, name, None)):
        raise ConfigurationError(f"{place} has no function '{name}'.")
    return function


def _module_of(reference: str, flag: str, holds: str) -> tuple[str, ModuleType, str]:
    place, _, name = reference.rpartition(":")
    if not (place and name):
        raise UsageError(
            f"{flag} takes module:name or file.py:name, not '{reference}'. "
            f"The name is that of the variable which holds the {holds}."
        )
    _search_first(Path.cwd())
    is_file = place.endswith(".py") or os.sep in place
    with terminal.only_answers():
        return place, _import_file(place) if is_file else _import(place, place), name


def _search_first(folder: Path) -> None:
    sys.path[:] = [str(folder), *(each for each in sys.path if each != str(folder))]
    importlib.invalidate_caches()


def _import_file(place: str) -> ModuleType:
    """By name and through `sys.path`, because that is how Ray's actors will find it."""
    file = Path(place).expanduser().resolve()
    if not file.is_file() or file.suffix != ".py":
        raise ConfigurationError(f"There is no Python file {file}.")
    root, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    _search_first(root)
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    _search_first(root)
    if "." in file.stem:
        raise ConfigurationError(f"{place} cannot be imported with a dot in its name. Rename it.")
    module = _import(".".join(parts), place)
    if Path(getattr(module, "__file__", None) or "").resolve() != file:
        raise ConfigurationError(
            f"{place} cannot be imported, for another module is named '{module.__name__}'. "
            "Rename it."
        )
    return module


def _import(name: str, place: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except SyntaxError as error:
        cause = f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        own = [each for each in frames if not each.filename.startswith(_LIBRARIES)]
        blamed = own or [each for each in frames if each.name == "<module>"]
        where = f"{blamed[-1].filename}, line {blamed[-1].lineno}: " if blamed else ""
        cause = where + describe(error)
    raise ConfigurationError(f"{place} cannot be imported: {cause}")
