"""Skills: instructions that are in the system prompt only in the turns that call for them.

In order: `Skill` and `Skills`, reading SKILL.md files, and matching a message by its words.
"""

import inspect
import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from swarmlog.definitions.agent import Capability, Flow, Offer
from swarmlog.definitions.checks import check_distinct, check_line, check_type, listed
from swarmlog.events.errors import ConfigurationError
from swarmlog.features.assistant.prompting import asked_text, contribution
from swarmlog.projections.forged import forged_in

MAX_BYTES = 2**20
_FILE = "skill.md"
_PARTS = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
_BARE = re.compile(r"^(description:)[ \t]*([^\s\"'|>].*(?:\n[ \t]+\S.*)*)", re.I | re.MULTILINE)

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
"""Thai, Lao, kana and Han, where a pair of characters stands in for a word."""
_TERM = re.compile(rf"([{_UNSPACED}]+)|[^\W_{_UNSPACED}]+")
_ENDING = re.compile(r"(?<=\w{3})(?:ies|ied|ing|es|ed|e|y|(?<!s)s)$")
_ENDS = 5000
"""Of a longer message, this many characters count at each end, where requests stand."""
_SHORT = 8
"""If a description has at most this many distinctive words, one of them is enough to match."""
_COMMON = """
a about after all also an and answer any anything apply are as ask assistant at be been before but
by can could create customer did do does each for from get give go guide had handle has have he
help her here his how i if in instruction into is it its just know let like make may me mention
message more my need new no not now of on one only or other our out please question reply request
s say she should show skill so some someone something such t tell than thank that the their them
then there these they thing this those to up us use used user using want was way we were what when
whenever where which who why will with work would write you your
"""


class Skill:
    """One skill. Its sync or async functions take the message, and optionally a `TurnContext`.

    Args:
        description: When it applies. Without `match` or `keywords`, it and the name are compared
            with the words of the message.
        keywords: Words or phrases, any of which calls for it.
        match: Says whether it applies to a turn.
        template: Gives the text for one turn, which follows the instructions.
    """

    def __init__(
        self,
        name: str,
        description: str = "",
        instructions: str = "",
        *,
        category: str = "general",
        keywords: str | Iterable[str] = (),
        match: Callable[..., Any] | None = None,
        template: str | Callable[..., Any] | None = None,
    ) -> None:
        self.name, self.category = check_line(name, "a skill"), check_line(category, "a category")
        of = f"of skill '{name}'"
        check_type(description, str, f"The description {of}", "text")
        check_type(instructions, str, f"The instructions {of}", "text")
        words = listed(keywords, str, f"The keywords {of}", "words")
        if match is not None and (words or not callable(match)):
            raise ConfigurationError(f"match {of} must be a function, in place of keywords.")
        check_type(template, str | Callable | None, f"The template {of}", "text or a function")
        if not (instructions.strip() or template):
            raise ConfigurationError(f"Skill '{name}' has no instructions and no template.")
        self.description, self.instructions, self.template = description, instructions, template
        self.match = match or Topic(name, description, words)

    def __repr__(self) -> str:
        return f"Skill({self.name!r})"


class Skills(Capability):
    """A set of skills, from `Skill`s, objects like them, SKILL.md folders, or their parents."""

    name = "skills"

    def __init__(self, *skills: Any) -> None:
        found = [skill for each in skills for skill in _skills(each)]
        check_distinct((each.name for each in found), "skill", "The list of skills")
        self.skills = {each.name: each for each in found}

    async def offer(self, flow: Flow) -> Offer:
        # Pins are read afresh, so that a change shows in the very next request.
        pins = forged_in(flow.state).skills
        texts = await flow.remember("matched", partial(self._matched, flow))
        sections = []
        for name, skill in self.skills.items():
            if pins.get(name) and name not in texts:
                texts[name] = await flow.remember(f"pinned {name}", partial(_text, skill, flow))
            if pins.get(name, True) and texts.get(name):
                sections.append(f"# Skill: {name}\n\n{texts[name]}")
        return Offer(prompt=sections, varies=True)

    async def _matched(self, flow: Flow) -> dict[str, str]:
        return {
            name: await _text(skill, flow)
            for name, skill in self.skills.items()
            if await _asked(skill, skill.match, flow)
        }


def _skills(given: Any) -> list[Skill]:
    if isinstance(given, Skill):
        return [given]
    if isinstance(given, str | os.PathLike):
        return [Skill(**fields) for fields in read_skills(given)]
    if hasattr(given, "match") and hasattr(given, "name"):
        names = inspect.signature(Skill).parameters
        return [Skill(**{name: getattr(given, name) for name in names if hasattr(given, name)})]
    if isinstance(given, Iterable) and not isinstance(given, Mapping):
        return [skill for each in given for skill in _skills(each)]
    raise ConfigurationError(
        f"A {type(given).__name__} is no skill. Give a Skill, the folder of a SKILL.md, "
        "or an object with name, match and template."
    )


async def _text(skill: Skill, flow: Flow) -> str:
    template = skill.template
    filled = await _asked(skill, template, flow) if callable(template) else template
    return f"{skill.instructions.strip()}\n\n{filled or ''}".strip()


async def _asked(skill: Skill, function: Callable[..., Any], flow: Flow) -> Any:
    text = asked_text(flow)
    if isinstance(function, Topic):
        return function(text)
    return await contribution(flow, f"Skill '{skill.name}'", function, text, flow.context)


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
        if not parts[2].strip():
            raise ValueError("it has no instructions after its front matter")
    except ValueError as error:
        raise ConfigurationError(f"Cannot read the skill {path}: {error}.") from None
    return {"name": path.parent.name, **fields, "instructions": parts[2].strip()}


def _front_matter(text: str) -> dict[str, Any]:
    """Parse YAML front matter without unknown fields. All values are text, even `no` or `007`."""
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


@lru_cache(maxsize=16)
def _terms(text: str) -> tuple[str, ...]:
    terms: list[str] = []
    for found in _TERM.finditer(unicodedata.normalize("NFKC", text).casefold()):
        if run := found[1]:
            terms += [run[at : at + 2] for at in range(max(1, len(run) - 1))]
        else:
            terms.append(_ENDING.sub("", found[0]))
    return tuple(terms)


class Topic:
    """Matches a message by a skill's name or keywords or, with no keywords, by its description."""

    def __init__(self, name: str, description: str, keywords: Sequence[str]) -> None:
        self._phrases = [set(terms) for each in (name, *keywords) if (terms := _terms(each))]
        described = () if keywords else _terms(f"{name} {description}")
        self._distinctive = set(described) - set(_terms(_COMMON))

    def __call__(self, text: str) -> bool:
        said = set(_terms(text if len(text) < 2 * _ENDS else f"{text[:_ENDS]} {text[-_ENDS:]}"))
        needed = 1 if len(self._distinctive) <= _SHORT else 2
        is_named = any(each <= said for each in self._phrases)
        return is_named or len(said & self._distinctive) >= needed
