"""Which code a run may import: what is installed and, for a user's function, the app's modules."""

import os
import sys
from collections.abc import Iterator
from importlib.machinery import all_suffixes
from types import ModuleType
from typing import Any

_SUFFIXES = tuple(all_suffixes())


def import_path() -> list[str]:
    return [os.path.abspath(each) for each in sys.path]


def installed_path() -> list[str]:
    """The folders that installers fill. Others on sys.path, such as a project's, hold more."""
    names = ("site-packages", "dist-packages")
    return [each for each in import_path() if os.path.basename(each) in names]


def attributes(module: object) -> dict[str, Any]:
    """The attributes of an entry of `sys.modules`, which may be lazy or only pose as a module."""
    is_module = issubclass(type(module), ModuleType)
    return object.__getattribute__(module, "__dict__") if is_module else {}


def own_modules() -> dict[str, str | None]:
    """The files of the imported modules that are not installed, and of their whole packages."""
    installed = tuple(each + os.sep for each in (*installed_path(), os.path.dirname(os.__file__)))
    found: dict[str, str | None] = {}
    for name, module in list(sys.modules.items()):
        about = attributes(module)
        file = about.get("__file__")
        if name == "__main__" or name in found:
            continue
        if not isinstance(file, str):
            if "__path__" in about and about.get("__spec__"):
                found[name] = None
        elif file.endswith(_SUFFIXES) and not file.startswith(installed):
            found[name] = file = os.path.abspath(file)
            if "__path__" in about:
                found.update(_submodules(name, os.path.dirname(file)))
    return found


def _submodules(package: str, folder: str) -> Iterator[tuple[str, str]]:
    for entry in os.listdir(folder) if os.path.isdir(folder) else ():
        name, path = entry.partition(".")[0], os.path.join(folder, entry)
        if entry.removeprefix(name) in _SUFFIXES and name != "__init__":
            yield f"{package}.{name}", path
        elif entry.isidentifier() and os.path.isfile(start := os.path.join(path, "__init__.py")):
            yield f"{package}.{name}", start
            yield from _submodules(f"{package}.{name}", path)
