"""Lending a project's installed packages to its copy, as links through which it can only read."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_CACHES = (".cache", ".tmp", ".vite", ".vite-temp")


class Lent(NamedTuple):
    readable: list[str]
    """What the links lead to."""
    programs: list[str]
    """The folders for the start of PATH."""


def lend(root: Path, copy: Path, files: Iterable[str]) -> Lent:
    """The virtual environments and `node_modules` that lie beside any of these files."""
    lent = Lent([], [])
    for folder in sorted({Path(), *(each for file in files for each in Path(file).parents)}):
        for found in sorted((root / folder).iterdir()):
            if found.is_symlink() or os.path.lexists(link := copy / folder / found.name):
                continue
            if found.name == "node_modules" and found.is_dir():
                _mirror(found, link)
                programs = link / ".bin"
            elif os.path.isfile(found / "pyvenv.cfg"):
                link.symlink_to(found)
                python = Path(os.path.realpath(found / "bin" / "python"))
                if python.name.startswith(("python", "pypy")) and python.parent.name == "bin":
                    lent.readable.extend([str(python), str(python.parent.with_name("lib"))])
                programs = found / "bin"
            else:
                continue
            lent.readable.append(str(found))
            if folder == Path():
                lent.programs.append(str(programs))
    return lent


def _mirror(packages: Path, copy: Path) -> None:
    """A real folder, so that caches can be written, and a workspace's links lead into the copy."""
    copy.mkdir()
    for each in packages.iterdir():
        if each.is_symlink():
            (copy / each.name).symlink_to(each.readlink())
        elif each.is_dir() and (each.name == ".bin" or each.name.startswith("@")):
            _mirror(each, copy / each.name)
        elif each.name not in _CACHES:
            (copy / each.name).symlink_to(each)
