"""A skill's folder: reading its SKILL.md, reading its other files, and running its scripts."""

import asyncio
import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from swarmlog.definitions.context import ToolContext
from swarmlog.events.errors import ConfigurationError, SwarmlogError
from swarmlog.features.assistant.prompting import logger
from swarmlog.sandbox.display import image_type
from swarmlog.sandbox.errors import Breach
from swarmlog.sandbox.limits import Limits

MAX_BYTES = 2**20
_MAX_FILE_BYTES = 20 * 2**20
_PAGE_CHARS = 40_000
_MAX_LISTED = 200
_MAX_MADE = 20
_FILE = "skill.md"
_PARTS = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
_INDENTED = r"\n(?: *\n)* +"
_BARE = re.compile(
    rf"^(description *:) *(?:{_INDENTED})?([^\s\"'|>].*(?:{_INDENTED}\S.*)*)", re.I | re.MULTILINE
)
_PROGRAMS = {".py": sys.executable, ".sh": "bash", ".js": "node", ".mjs": "node", ".cjs": "node"}


def read_skills(given: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The arguments for each `Skill` at that path. Of a folder of skills, a bad one is left out."""
    path = Path(given).expanduser().absolute()
    try:
        if own := (path if path.is_file() else _file_in(path)):
            return [_read(own)]
        folders = sorted(each for each in path.iterdir() if each.is_dir())
    except OSError as error:
        raise ConfigurationError(f"Cannot read {error.filename}: {error.strerror}.") from None
    found: dict[str, dict[str, Any]] = {}
    faults = []
    for folder in folders:
        try:
            if file := _file_in(folder):
                fields = _read(file)
                if found.setdefault(fields["name"], fields) is not fields:
                    faults.append(f"The skill {file} has the name of another, '{fields['name']}'.")
        except OSError as error:
            faults.append(f"Cannot read {error.filename}: {error.strerror}.")
        except ConfigurationError as error:
            faults.append(str(error))
    if not (found or faults):
        raise ConfigurationError(f"There is no SKILL.md in {given}, or in its folders.")
    for fault in faults:
        logger.warning("%s It is left out.", fault)
    return list(found.values())


def _file_in(folder: Path) -> Path | None:
    return min((each for each in folder.iterdir() if each.name.lower() == _FILE), default=None)


def _read(path: Path) -> dict[str, Any]:
    from swarmlog.files.text import decode

    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES:,} bytes")
        if not (decoded := decode(path.read_bytes())):
            raise ValueError("it is not text. Save it as UTF-8")
        if not (parts := _PARTS.match(decoded[0])):
            raise ValueError(
                "it must start with its name and description, between two lines of ---"
            )
        if not (fields := _front_matter(parts[1])).get("description"):
            raise ValueError("its front matter needs a description, which says when it applies")
    except ValueError as error:
        raise ConfigurationError(f"Cannot read the skill {path}: {error}.") from None
    # A file of another name was picked from among others, which are not the skill's.
    folder = path.parent if path.name.lower() == _FILE else None
    return {"name": path.parent.name, **fields, "instructions": parts[2].strip(), "folder": folder}


def _front_matter(text: str) -> dict[str, Any]:
    """Parse YAML front matter without unknown fields. All values are text, even `no` or `007`."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    def quoted(bare: re.Match[str]) -> str:
        prose = json.dumps(" ".join(bare[2].split()), ensure_ascii=False)
        return f"{bare[1]} {prose}" + "\n" * bare[0].count("\n")  # Later lines keep their numbers.

    # A description is prose, in which ": " and " #" are not meant as YAML.
    text = _BARE.sub(quoted, text.expandtabs(2).replace("\xa0", " "))
    try:
        loaded = YAML(typ="base").load(text)
    except (YAMLError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        line = f" at line {mark.line + 2}" if mark else ""
        raise ValueError(f"its front matter is not valid YAML{line} ({problem})") from None
    if not isinstance(loaded, dict):
        raise ValueError("its front matter must be lines such as 'name: reports'")
    given = {str(key).lower(): value for key, value in loaded.items() if value}
    fields: dict[str, Any] = {}
    for key in ("name", "description", "category"):
        if not isinstance(value := given.get(key, ""), str):
            raise ValueError(f"its {key} must be text")
        if words := value.split():
            fields[key] = " ".join(words)
    keywords = given.get("keywords", [])
    words = keywords.split(",") if isinstance(keywords, str) else keywords
    if not (isinstance(words, list) and all(isinstance(each, str) for each in words)):
        raise ValueError("its keywords must be a list of words")
    return fields | {"keywords": words}


def files_in(folder: Path) -> Iterator[str]:
    """The paths that a model may read. Hidden files, and links that lead out, are left out."""
    root = folder.resolve()
    for parent, folders, names in os.walk(root):
        folders[:] = sorted(each for each in folders if each[0] != "." and each != "__pycache__")
        for name in sorted(names):
            if _is_within(root, path := Path(parent, name)) and path.is_file():
                yield path.relative_to(root).as_posix()


def _is_within(root: Path, path: Path) -> bool:
    return all(
        each.is_relative_to(root) and not any(it[0] == "." for it in each.relative_to(root).parts)
        for each in (Path(os.path.normpath(path)), Path(os.path.realpath(path)))
    )


def _listed(paths: Iterator[str]) -> str:
    some = list(islice(paths, _MAX_LISTED + 1))
    more = ["[There are more. Name a folder to list it.]"] * (len(some) > _MAX_LISTED)
    return "\n".join([*some[:_MAX_LISTED], *more])


def _found(folder: Path, path: str) -> Path:
    root, wanted = folder.resolve(), os.path.normpath(path.replace("\\", "/").replace("\0", ""))
    if _is_within(root, root / wanted) and os.path.exists(root / wanted):
        return root / wanted
    # Skills are written on file systems that ignore case, and call forms.md FORMS.md.
    if other := next((it for it in files_in(root) if it.casefold() == wanted.casefold()), None):
        return root / other
    raise SwarmlogError(f"The skill has no file {path!r}. It has:\n{_listed(files_in(root))}")


def read_file(folder: Path, path: str, start: int) -> str | bytes:
    """A page of a text, an image's bytes, or the files in a folder."""
    from swarmlog.files.text import decode

    if not (file := _found(folder, path)).is_file():
        within = file.relative_to(folder.resolve())
        return _listed((within / each).as_posix() for each in files_in(file)) or "It has no files."
    if (size := file.stat().st_size) > _MAX_FILE_BYTES:
        raise SwarmlogError(f"{path!r} is too large to read: it has {size:,} bytes.")
    if image_type(data := file.read_bytes()):
        return data
    if data.startswith(b"%PDF") or not (decoded := decode(data)):
        raise SwarmlogError(f"{path!r} is neither text nor an image. It has {size:,} bytes.")
    text, end = decoded[0], start + _PAGE_CHARS
    more = f"\n[{len(text) - end:,} more characters: read on with start={end}.]"
    return text[start:end] + more * (len(text) > end) or f"[It has {len(text):,} characters.]"


async def read_attachments(context: ToolContext, names: Sequence[str]) -> dict[str, bytes]:
    """The user's files. Of several with one name the latest keeps it, and others are numbered."""
    files = {}
    for name in names:
        if not (reads := [read for each, read in context._attachments if each == name]):
            known = ", ".join(dict.fromkeys(repr(each) for each, _ in context._attachments))
            raise SwarmlogError(f"The user attached no {name!r}. They attached: {known or 'none'}.")
        for number, read in enumerate(reads[:-1], 1):
            files[f"{Path(name).stem} ({number}){Path(name).suffix}"] = await read()
        files[name] = await reads[-1]()
    return files


async def run_script(
    folder: Path,
    path: str,
    args: Sequence[str],
    files: Mapping[str, bytes],
    limits: Limits,
    context: ToolContext,
) -> str:
    """Run a script in a new folder that holds `files`. What it writes there goes to the client."""
    from swarmlog.sandbox.runs import run_shell

    script, root = await asyncio.to_thread(_found, folder, path), folder.resolve()
    program = _PROGRAMS.get(script.suffix.lower())
    if not (script.is_file() and (program or os.access(script, os.X_OK))):
        raise SwarmlogError(f"{path!r} is no script: give one of {', '.join(_PROGRAMS)}.")
    with tempfile.TemporaryDirectory(prefix="swarmlog-skill.") as made:
        copy, work = (Path(made, name).resolve() for name in ("skill", "work"))
        await asyncio.to_thread(_write, work, files)
        await asyncio.to_thread(_copy, root, copy)
        start = filter(None, [program, str(copy / script.relative_to(root))])
        command = shlex.join(["env", f"PYTHONPATH={copy}", *start, *args])
        try:
            status, output = await run_shell(command, work, limits, readable=[str(copy)])
        except Breach as error:
            raise SwarmlogError(f"{error} It had printed: {error.output[-10_000:]}") from None
        notes = await asyncio.to_thread(_attach_new, work, files, context)
    given = [f"[It was given: {', '.join(files)}.]"] if files else []
    return "\n".join([f"Exit status {status}.", *given, *notes, output])


def _copy(folder: Path, to: Path) -> None:
    """The sandbox is granted whole folders, so it gets a copy that lacks the hidden files."""
    for name in files_in(folder):
        (to / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / name, to / name)


def _write(work: Path, files: Mapping[str, bytes]) -> None:
    work.mkdir()
    for name, data in files.items():
        if not _is_within(work, file := work / name):
            raise SwarmlogError(f"{name!r} cannot name a file. Give a plain, relative path.")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)


def _attach_new(work: Path, given: Mapping[str, bytes], context: ToolContext) -> list[str]:
    notes: list[str] = []
    for name in files_in(work):
        data = (work / name).read_bytes()
        if data == given.get(name):
            continue
        if len(notes) == _MAX_MADE:
            return [*notes, f"[It wrote more files, and only {_MAX_MADE} are kept.]"]
        context.attach(Path(name).name, data)
        notes.append(f"[It wrote {name}, which the user gets.]")
    return notes
