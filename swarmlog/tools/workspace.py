"""The working folder, as far as tools and graphs may touch it. Everything here blocks."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from swarmlog.events.errors import SwarmlogError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_Rules = tuple[tuple[str, "GitIgnoreSpec"], ...]
"""The ignore files in force, deepest first, each with the start of the paths that it covers."""

_PRIVATE = frozenset({".git", ".swarmlog", ".envrc"})
_STORE_PARTS = ("", "-wal", "-shm", "-journal", "-owners")
_NOT_THE_PROJECT = frozenset({"__pycache__", "node_modules"})
_MAX_RULES_BYTES = 2**20
ACTOR_SUFFIXES = (".yaml", ".yml", ".json")
_ACTOR_BYTES = 2**16
_PROVIDER = re.compile(rb"""(?i)provider["']?\s*:""")
_LITERAL_KEY = re.compile(rb"""(?i)api_key["']?[ \t]*:[ \t]*["']?(?!null\b)\w""")


class OutOfBounds(SwarmlogError):
    """A path leads out of the working folder, or to something in it that is off limits."""


def refuse_tenant(tenant: str | None, action: str) -> None:
    """All tenants read the same working folder, so nothing of one may get into it."""
    if tenant is not None:
        raise OutOfBounds(
            f"A tenant's session cannot {action}, since the working folder is common to all "
            "tenants. Use a session with no tenant."
        )


def data_folder() -> Path:
    if not (home := os.environ.get("AGENTS_HOME")):
        from platformdirs import user_data_dir

        home = user_data_dir("swarmlog", appauthor=False)
    return Path(home).expanduser()


def registry_folder() -> Path:
    """Return the folder of the user's registered actors, which holds their keys and consent."""
    return (data_folder() / "actors").resolve()


class Workspace:
    def __init__(self, root: str | os.PathLike[str] = ".") -> None:
        self.root = Path(os.path.realpath(root))
        self._registry = registry_folder()

    def resolve(self, path: str, *, ignored_too: bool = False) -> Path:
        """Where a path really leads. It need not exist. Raises `OutOfBounds`.

        A file that git ignores is out of bounds, once it exists, unless `ignored_too` is set.
        """
        try:
            real = Path(os.path.realpath(self.root / path))
        except ValueError:
            raise OutOfBounds(f"{path!r} is not a possible path.") from None
        if not real.is_relative_to(self.root):
            raise OutOfBounds(f"'{path}' is outside the working folder.")
        if real.is_relative_to(self._registry):
            raise OutOfBounds(f"'{path}' is off limits, since it is in the registry of actors.")
        if _holds_a_key(str(real)):
            raise OutOfBounds(f"'{path}' is off limits, since an api_key is written out in it.")
        written = Path(os.path.normpath(self.root / path))
        for way in {real, written if written.is_relative_to(self.root) else real}:
            folder = self.root
            for name in way.relative_to(self.root).parts:
                if _is_off_limits(name, _store_files(_entries(folder))):
                    raise OutOfBounds(
                        f"'{path}' is off limits, as the store, .git and .env files all are."
                    )
                folder /= name
            if not ignored_too and os.path.isfile(real) and self._is_git_ignored(way):
                raise OutOfBounds(f"'{path}' is off limits, since git ignores it.")
        return real

    def relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def files(self) -> Iterator[str]:
        """The relative paths of the regular files that are in bounds, and that git would keep.

        Installed packages and bytecode are left out, and links to folders are not followed.
        """
        stack: list[tuple[str, _Rules]] = [("", self._inherited_rules)]
        while stack:
            prefix, rules = stack.pop()
            entries = _entries(self.root / prefix)
            names, stores = {each.name for each in entries}, _store_files(entries)
            if (prefix and "pyvenv.cfg" in names) or self.root / prefix == self._registry:
                continue
            if ".gitignore" in names:
                rules = ((prefix, _read_rules(self.root / prefix / ".gitignore")), *rules)
            folders = []
            for entry in sorted(entries, key=lambda each: each.name):
                path = prefix + entry.name
                if entry.name in _NOT_THE_PROJECT or _is_off_limits(entry.name, stores):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    if not _is_ignored(f"{path}/", rules):
                        folders.append((f"{path}/", rules))
                elif not _is_ignored(path, rules) and self._is_file(entry, path):
                    yield path
            stack += reversed(folders)

    def contents(self) -> Iterator[Path]:
        """Every folder, file and link that is in bounds or only ignored, each folder first.

        Installed packages and caches are left out, and links are not followed.
        """
        folders = [self.root]
        while folders:
            stores = _store_files(entries := _entries(folders.pop()))
            for entry in entries:
                path = Path(entry)
                if _is_off_limits(entry.name, stores) or path == self._registry:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    signs = (os.path.exists(path / each) for each in ("pyvenv.cfg", "CACHEDIR.TAG"))
                    if entry.name not in _NOT_THE_PROJECT and not any(signs):
                        yield path
                        folders.append(path)
                elif entry.is_symlink() or (entry.is_file() and not _holds_a_key(entry.path)):
                    yield path

    def off_limits(self) -> Iterator[Path]:
        """Yield the real paths that are off limits, without looking into installed packages."""
        if self._registry.is_relative_to(self.root):
            yield self._registry
        folders = [self.root]
        while folders:
            stores = _store_files(entries := _entries(folder := folders.pop()))
            if folder != self.root and any(each.name == "pyvenv.cfg" for each in entries):
                continue
            for entry in entries:
                if _is_off_limits(entry.name, stores):
                    if (real := Path(os.path.realpath(entry))).is_relative_to(self.root):
                        yield real
                elif entry.is_dir(follow_symlinks=False) and entry.name not in _NOT_THE_PROJECT:
                    folders.append(Path(entry))

    def _is_file(self, entry: os.DirEntry[str], path: str) -> bool:
        try:
            if entry.is_symlink():
                return self.resolve(path).is_file()
            return entry.is_file() and not _holds_a_key(entry.path)
        except (OutOfBounds, OSError):
            return False

    def _is_git_ignored(self, file: Path) -> bool:
        prefix, rules = "", self._inherited_rules
        parts = file.relative_to(self.root).parts
        for depth, name in enumerate(parts, 1):
            folder = self.root / prefix
            rules = ((prefix, _read_rules(folder / ".gitignore")), *rules)
            # A file system may take a name in other letter case than the rules have it in.
            names = [each.name for each in _entries(folder)]
            if name not in names:
                name = next((each for each in names if each.casefold() == name.casefold()), name)
            prefix += name + ("/" if depth < len(parts) else "")
            if _is_ignored(prefix, rules):
                return True
        return False

    @cached_property
    def _inherited_rules(self) -> _Rules:
        """The ignore rules of the repository that contains the working folder.

        Their prefix starts with a slash, and is the path from their folder down to this one.
        """
        folders = [self.root, *self.root.parents]
        top = next((each for each in folders if os.path.exists(each / ".git")), None)
        if top is None:
            return ()
        sources = [(each, each / ".gitignore") for each in folders[1 : folders.index(top) + 1]]
        rules = tuple(
            (f"/{self.root.relative_to(folder).as_posix()}/".replace("/./", "/"), _read_rules(file))
            for folder, file in [*sources, *((top, each) for each in _exclude_files(top))]
            if os.path.isfile(file)
        )
        # A folder that is ignored as a whole is no part of that repository.
        return () if top != self.root and _is_ignored("", rules) else rules


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []


def _store_files(entries: list[os.DirEntry[str]]) -> set[str]:
    """Find stores by their lock folders, since closing a store's file drops SQLite's locks."""
    stems = [each.path.removesuffix("-owners") for each in entries if each.name.endswith("-owners")]
    stores = [each for each in stems if os.path.isfile(each) and os.path.isdir(f"{each}-owners")]
    return {os.path.basename(each).casefold() + part for each in stores for part in _STORE_PARTS}


def _is_off_limits(name: str, stores: set[str]) -> bool:
    name = name.casefold()
    return name in _PRIVATE or name in stores or name.endswith(".env") or name.startswith(".env.")


def _holds_a_key(path: str) -> bool:
    """Return whether the file looks like an actor file with a literal `api_key`."""
    if not (path.lower().endswith(ACTOR_SUFFIXES) and os.path.isfile(path)):
        return False
    with suppress(OSError), open(path, "rb") as file:
        start = file.read(_ACTOR_BYTES).replace(b"\0", b"")  # It may be UTF-16.
        return bool(_LITERAL_KEY.search(start) and _PROVIDER.search(start))
    return False


def _exclude_files(top: Path) -> list[Path]:
    """The repository's own file of ignore rules, and then the user's."""

    def ask_git(*args: str) -> str:
        with suppress(OSError, subprocess.SubprocessError):
            ran = subprocess.run(["git", *args], cwd=top, capture_output=True, timeout=5)
            return os.fsdecode(ran.stdout).strip()
        return ""

    own = ask_git("rev-parse", "--git-path", "info/exclude") if os.path.isfile(top / ".git") else ""
    settings = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    users = ask_git("config", "--path", "core.excludesFile") or f"{settings}/git/ignore"
    return [top / (own or ".git/info/exclude"), top / users]


def _read_rules(path: Path) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    patterns: list[Any] = []
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= _MAX_RULES_BYTES:
            for line in path.read_text("utf-8-sig", "surrogateescape").splitlines():
                with suppress(ValueError):  # Git too passes over a pattern that it cannot read.
                    patterns += GitIgnoreSpec.from_lines([line], backend="simple").patterns
    return GitIgnoreSpec(patterns, backend="simple")


def _is_ignored(path: str, rules: _Rules) -> bool:
    for start, spec in rules:
        seen = start[1:] + path if start.startswith("/") else path.removeprefix(start)
        if (verdict := spec.check_file(seen).include) is not None:
            return verdict
    return False
