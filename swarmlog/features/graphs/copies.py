"""The copy of a project that a check runs in. It has the files that git ignores too."""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from swarmlog.events.errors import SwarmlogError
from swarmlog.features.graphs.plans import Plan
from swarmlog.features.graphs.texts import Text
from swarmlog.tools.atomic_write import write_atomically
from swarmlog.tools.workspace import Workspace

_MAX_COPY_BYTES, _MAX_IGNORED_BYTES, _MAX_TEXT_BYTES = 2**30, 2**28, 2**20
_CACHES = (".cache", ".tmp", ".vite", ".vite-temp")
_REPORT = re.compile(r"\s*(?:<\?xml[^>]*>\s*)?<testsuite")
_SECRET = re.compile(r"(?i)pass(?:w|phrase)|pwd|secret|token|key|credential")
_QUOTED = re.compile(r"""["'>]([^\s"'<>]{8,200})["'<]|[=:] *([^\s"']{8,200})$""")
_WITHHELD = "[text of a file that git ignores]"


class ProjectCopy(NamedTuple):
    folder: Path
    readable: list[str]
    """The paths that its links lead to."""
    programs: list[str]
    """The folders for the start of PATH."""
    listed: list[Path]
    ignored: list[Path]
    """The project's files that the model may see, and those that it may not."""


def make_copy(folder: str, home: Path, plan: Plan | None) -> ProjectCopy:
    space, size = Workspace(folder), 0
    (top := home.resolve() / (space.root.name or "project")).mkdir()
    copy, listed = ProjectCopy(top, [], [], [], []), set(space.files())
    for path in listed:
        if (size := size + (space.root / path).stat().st_size) > _MAX_COPY_BYTES:
            raise SwarmlogError("The folder is over 1 GB. Put large files in .gitignore.")
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(space.root / path, top / path)
        copy.listed.append(space.root / path)
    folders, links = _copy_rest(space, copy, listed)
    for change in plan.changes if plan else ():
        if change.after is None:
            (top / change.path).unlink(missing_ok=True)
        else:
            write_atomically(top / change.path, change.after)
    # The links come last, so that nothing is written through one.
    for link, target in links.items():
        with suppress(FileExistsError):
            link.symlink_to(target)
    _link_packages(space.root, copy, folders)
    return copy


def _copy_rest(
    space: Workspace, copy: ProjectCopy, listed: set[str]
) -> tuple[list[Path], dict[Path, Path]]:
    """Copy empty folders and ignored files. Return the folders, and the links still to make."""
    folders, links, files = [Path()], {}, []
    for found in space.contents():
        path = found.relative_to(space.root)
        if path.as_posix() in listed:
            continue
        if found.is_symlink():
            real = Path(os.path.realpath(found))
            is_inside = real.is_relative_to(space.root)
            links[copy.folder / path] = copy.folder / space.relative(real) if is_inside else real
        elif found.is_dir():
            (copy.folder / path).mkdir(exist_ok=True)
            folders.append(path)
        elif os.access(found, os.R_OK):
            with suppress(FileNotFoundError):  # Ignored files come and go, as programs run.
                files.append((found.stat().st_size, found))
    room = _MAX_IGNORED_BYTES
    for size, found in sorted(files):
        target = copy.folder / space.relative(found)
        if (room := room - size) < 0:
            links[target] = found
            copy.readable.append(str(found))
        else:
            with suppress(FileNotFoundError):
                shutil.copy2(found, target)
        copy.ignored.append(found)
    return folders, links


def without_ignored(output: str, copy: ProjectCopy) -> str:
    """Take from a check's output the lines and values that only ignored files hold."""
    found, room = set[str](), _MAX_TEXT_BYTES * 8
    for file in copy.ignored:
        # A report repeats what an earlier run of the check printed, which the model needs to read.
        if room < 0 or file.suffix == ".log" or _REPORT.match(text := _text(file)):
            continue
        room -= len(text)
        for line in set(map(str.strip, text.splitlines())):
            values = [a or b for a, b in _QUOTED.findall(line[:1000])]
            # A plain word, such as a test's name, is no secret, and the model needs it.
            values = [v for v in values if re.search(r"\d", v) or _SECRET.search(line[:1000])]
            for each in (line, *values):
                if len(each) >= 8 and each in output:
                    found.add(each)
    for file in copy.listed if found else ():
        text = _text(file)
        found = {each for each in found if each not in text}
    for each in sorted(found, key=len, reverse=True):
        output = output.replace(each, _WITHHELD)
    return output


def _text(file: Path) -> str:
    with suppress(OSError):
        if not file.is_symlink() and file.is_file() and file.stat().st_size <= _MAX_TEXT_BYTES:
            return (Text.of(file.read_bytes()) or Text()).content
    return ""


def _link_packages(root: Path, copy: ProjectCopy, folders: Iterable[Path]) -> None:
    """Link the virtual environments and `node_modules` in these folders into the copy."""
    for folder in folders:
        for found in sorted((root / folder).glob("*")):
            if found.is_symlink() or os.path.lexists(link := copy.folder / folder / found.name):
                continue
            if found.name == "node_modules" and found.is_dir():
                _mirror(found, link)
                programs = link / ".bin"
            elif os.path.isfile(found / "pyvenv.cfg"):
                link.symlink_to(found)
                python = Path(os.path.realpath(found / "bin" / "python"))
                if python.name.startswith(("python", "pypy")) and python.parent.name == "bin":
                    copy.readable.extend([str(python), str(python.parent.with_name("lib"))])
                programs = found / "bin"
            else:
                continue
            copy.readable.append(str(found))
            if folder == Path():
                copy.programs.append(str(programs))


def _mirror(packages: Path, copy: Path) -> None:
    """Mirror `node_modules` as a real folder, so that caches can be written in it and a workspace's
    links lead into the copy.
    """
    copy.mkdir()
    for each in packages.iterdir():
        if each.is_symlink():
            (copy / each.name).symlink_to(each.readlink())
        elif each.is_dir() and (each.name == ".bin" or each.name.startswith("@")):
            _mirror(each, copy / each.name)
        elif each.name not in _CACHES:
            (copy / each.name).symlink_to(each)
