"""Which of a project's files import which, in Python, JavaScript, TypeScript, C and C++."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from itertools import islice

_PYTHON = re.compile(
    r"\n[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^()]{0,2000}\)|[\w., \t]+)"
)
_SCRIPT = re.compile(r"""(?:from|import|require)\s{0,9}\(?["'](\.[^"'\n]{0,200})["']""")
_INCLUDE = re.compile(r'#[ \t]*include[ \t]*"([^"\n]{1,200})"')
_SCRIPTS = (".ts", ".tsx", ".js", ".jsx", ".mjs", ".cjs")
_C = (".c", ".h", ".cc", ".cpp", ".hpp")
_MOST = 200

SOURCES = (".py", *_SCRIPTS, *_C)


class Modules:
    """Imports are read by pattern, so that a file with a syntax error has them too."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = set(paths)

    def imported(self, path: str, source: str) -> list[str]:
        folder = posixpath.dirname(path)
        if path.endswith(".py"):
            wanted = _python(folder, source)
        else:
            pattern = _INCLUDE if path.endswith(_C) else _SCRIPT
            wanted = (_beside(folder, each[1]) for each in pattern.finditer(source))
        found = (
            next((each for each in spellings if each in self._paths), path)
            for spellings in islice(wanted, _MOST)
        )
        return sorted(set(found) - {path})


def _python(folder: str, source: str) -> Iterator[Iterable[str]]:
    """For each import, the files that it could mean."""
    for found in _PYTHON.finditer(f"\n{source}"):
        names = [each.split()[0] for each in found[2].strip("()").split(",") if each.strip()]
        for name in names:
            yield _module_files(folder, found[1] or "", name)


def _module_files(folder: str, package: str, name: str) -> Iterator[str]:
    parts = folder.split("/") if folder else []
    if dots := len(package) - len(package.lstrip(".")):
        roots = [parts[: max(0, len(parts) - dots + 1)]]
    else:
        roots = [[], ["src"], *(parts[:depth] for depth in range(len(parts), 0, -1))]
    above = [each for each in package.split(".") if each]
    for module in [[*above, *name.split(".")], *([above] if package else [])]:
        for root in roots:
            stem = "/".join([*root, *module])
            yield from (f"{stem}.py", f"{stem}/__init__.py")


def _beside(folder: str, name: str) -> Iterable[str]:
    path = posixpath.normpath(posixpath.join(folder, name))
    stems = path.removesuffix(".js"), f"{path}/index"
    return [path, *(stem + ending for stem in stems for ending in _SCRIPTS), name]
