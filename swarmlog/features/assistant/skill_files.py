"""Reading SKILL.md: YAML front matter, then the instructions."""

import json
import os
import re
from pathlib import Path
from typing import Any

from swarmlog.events.errors import ConfigurationError

MAX_BYTES = 2**20
_FILE = "skill.md"
_PARTS = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
_BARE = re.compile(r"^(description:)[ \t]*([^\s\"'|>].*(?:\n[ \t]+\S.*)*)", re.I | re.MULTILINE)


def read_skills(given: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The arguments for each `Skill` at that path."""
    path = Path(given).expanduser().absolute()
    try:
        files = [path] if path.is_file() else _files_in(path)
        if not files:
            folders = (each for each in path.iterdir() if each.is_dir())
            files = [file for each in sorted(folders) for file in _files_in(each)]
        if not files:
            raise ConfigurationError(f"There is no SKILL.md in {given}, or in its folders.")
        return [_read(each) for each in files]
    except OSError as error:
        raise ConfigurationError(f"Cannot read {error.filename}: {error.strerror}.") from None


def _files_in(folder: Path) -> list[Path]:
    return sorted(each for each in folder.iterdir() if each.name.lower() == _FILE)[:1]


def _read(path: Path) -> dict[str, Any]:
    from swarmlog.files.text import decode

    def refusal(cause: str) -> ConfigurationError:
        return ConfigurationError(f"Cannot read the skill {path}: {cause}.")

    if path.stat().st_size > MAX_BYTES:
        raise refusal(f"it is over {MAX_BYTES:,} bytes")
    if not (decoded := decode(path.read_bytes())):
        raise refusal("it is not text. Save it as UTF-8")
    if not (parts := _PARTS.match(decoded[0])):
        raise refusal("it must start with its name and description, between two lines of ---")
    try:
        fields = _front_matter(parts[1])
    except ValueError as error:
        raise refusal(str(error)) from None
    if not fields.get("description"):
        raise refusal("its front matter needs a description, which says when it applies")
    if not parts[2].strip():
        raise refusal("it has no instructions after its front matter")
    return {"name": path.parent.name, **fields, "instructions": parts[2].strip()}


def _front_matter(text: str) -> dict[str, Any]:
    """Other programs' fields are passed over. Every value is text, even `no` and `007`."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    # A description is prose, in which ": " and " #" are not meant as YAML.
    text = _BARE.sub(
        lambda bare: f"{bare[1]} {json.dumps(' '.join(bare[2].split()), ensure_ascii=False)}",
        text.expandtabs(2).replace("\xa0", " "),
    )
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
    for key in given.keys() & {"name", "description", "category"}:
        if not isinstance(given[key], str):
            raise ValueError(f"its {key} must be text")
        fields[key] = " ".join(given[key].split())
    if keywords := given.get("keywords"):
        fields["keywords"] = keywords.split(",") if isinstance(keywords, str) else keywords
    return fields
