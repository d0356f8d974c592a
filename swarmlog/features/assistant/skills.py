"""Skills: instructions that enter the system prompt when a message or the model calls for them."""

import inspect
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field

from swarmlog.definitions.agent import Capability, Flow, Offer, WorkflowTool
from swarmlog.definitions.checks import check_distinct, check_line, check_type, listed
from swarmlog.definitions.context import ToolContext
from swarmlog.definitions.schemas import record
from swarmlog.definitions.tool import AnyTool, Tool
from swarmlog.events.errors import ConfigurationError, SwarmlogError, suggestion
from swarmlog.events.types import SkillSwitched
from swarmlog.features.assistant.prompting import asked_text, contribution
from swarmlog.features.assistant.skill_folders import (
    read_attachments,
    read_file,
    read_skills,
    run_script,
)
from swarmlog.projections.forged import forged_in
from swarmlog.sandbox.limits import Limits

T = TypeVar("T")

_SCRIPT_LIMITS = Limits(memory_mb=1024, timeout_ms=120_000)
_CATALOGUE = """\
# Skills

Before you start on a task that one of these skills fits, call load_skill with its name, unless its
instructions are below already.
"""

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
"""Thai, Lao, kana and Han, where a pair of characters stands in for a word."""
_TERM = re.compile(rf"([{_UNSPACED}]+)|[^\W_{_UNSPACED}]+")
_ENDING = re.compile(r"(?<=\w{3})(?:ies|ied|ing|es|ed|e|y|(?<!s)s)$")
_ENDS = 5000
"""Of a longer message, this many characters count at each end, where requests stand."""


class Skill:
    """Instructions for one kind of task, which the model gets only when they are needed.

    `match` and `template` are sync or async functions of the client's message, and may also take a
    `TurnContext`.

    Args:
        description: When the skill is useful. The model reads this, and can then load the skill.
        keywords: Words or phrases that activate the skill when a message contains one. The skill's
            name does so too.
        match: A function that says whether the skill applies to a turn. If you give one, nothing
            else activates the skill, and the model cannot load it.
        template: A function that returns further text for one turn. That text follows the
            instructions.
        folder: The folder with the files and scripts that the instructions refer to.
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
        folder: str | os.PathLike[str] | None = None,
    ) -> None:
        self.name, self.category = check_line(name, "a skill"), check_line(category, "a category")
        of = f"of skill '{name}'"
        check_type(description, str, f"The description {of}", "text")
        check_type(instructions, str, f"The instructions {of}", "text")
        words = listed(keywords, str, f"The keywords {of}", "words")
        if match is not None and (words or not callable(match)):
            raise ConfigurationError(f"match {of} must be a function, in place of keywords.")
        check_type(template, str | Callable | None, f"The template {of}", "text or a function")
        check_type(folder, str | os.PathLike | None, f"The folder {of}", "a path")
        if not (instructions.strip() or template or description.strip()):
            raise ConfigurationError(f"Skill '{name}' has no instructions and no template.")
        self.description, self.instructions, self.template = description, instructions, template
        self.match = match or Topic(name, *words)
        self.folder = None if folder is None else Path(folder).expanduser().absolute()
        self.is_loadable = match is None and bool(description.strip())

    def __repr__(self) -> str:
        return f"Skill({self.name!r})"


class Skills(Capability):
    """A set of skills, to list in an agent's `tools`.

    Each argument is a `Skill`, an object with the same attributes, a folder with a SKILL.md file,
    or a folder of such folders.

    Args:
        scripts: Whether the model may run the skills' scripts in the sandbox. Pass `Limits` to
            allow that with limits of your own.
    """

    name = "skills"

    def __init__(self, *skills: Any, scripts: bool | Limits = False) -> None:
        check_type(scripts, bool | Limits, "scripts", "True, False or Limits(…)")
        found = [skill for each in skills for skill in _skills(each)]
        check_distinct((each.name for each in found), "skill", "The list of skills")
        self.skills = {each.name: each for each in found}
        self._loadable = {each.name: each for each in found if each.is_loadable}
        self._folders = {each.name: each.folder for each in found if each.folder}
        self._limits = scripts if isinstance(scripts, Limits) else _SCRIPT_LIMITS
        self.tools = list(self._tools(bool(scripts)))

    def _tools(self, runs_scripts: bool) -> Iterator[AnyTool]:
        if self._loadable:
            about = "Put a skill's instructions in your system prompt, for the whole conversation."
            yield WorkflowTool("load_skill", about, record(name={"type": "string"}), self._load)
        if self._folders:
            yield Tool(self.read_skill_file, read_only=True)
        if self._folders and runs_scripts:
            # A script can change nothing but its own new folder. The sandbox may first be busy.
            seconds = self._limits.timeout_ms / 1000 + 60
            yield Tool(self.run_skill_script, read_only=True, timeout=seconds)

    async def offer(self, flow: Flow) -> Offer:
        # Pins are read afresh, so that a change shows in the very next request.
        pins = forged_in(flow.state).skills
        texts = await flow.remember("matched", partial(self._matched, flow))
        lines = [f"- {name}: {each.description}" for name, each in self._offered(flow).items()]
        sections = ["\n".join([_CATALOGUE, *lines])] if lines else []
        for name, skill in self.skills.items():
            if pins.get(name) and name not in texts:
                texts[name] = await flow.remember(f"pinned {name}", partial(_text, skill, flow))
            if pins.get(name, True) and texts.get(name):
                sections.append(f"# Skill: {name}\n\n{texts[name]}")
        return Offer(prompt=sections, varies=True)

    def _offered(self, flow: Flow) -> dict[str, Skill]:
        pins = forged_in(flow.state).skills
        return {name: each for name, each in self._loadable.items() if pins.get(name, True)}

    async def _load(self, flow: Flow, arguments: dict[str, Any]) -> str:
        skill = _named(self._offered(flow), arguments["name"], "to load")
        flow.emit(
            SkillSwitched(skill=skill.name, category=skill.category, enabled=True, loaded=True)
        )
        files = " Read the files that they name with read_skill_file." if skill.folder else ""
        return f"The instructions of '{skill.name}' are now in your system prompt.{files}"

    def read_skill_file(
        self, skill: str, path: str, start: Annotated[int, Field(ge=0)] = 0
    ) -> str | bytes:
        """Read a text or an image that a skill's instructions point to.

        Args:
            path: Within the skill's folder, such as examples/x.md. A folder, or ".", is listed.
            start: The character at which to go on, in a long text.
        """
        return read_file(_named(self._folders, skill, "with files"), path, start)

    async def run_skill_script(
        self,
        context: ToolContext,
        skill: str,
        path: str,
        args: list[str] | None = None,
        files: dict[str, str] | None = None,
        attachments: list[str] | None = None,
    ) -> str:
        """Run one of a skill's scripts, with no network, in a new folder.

        The user gets the files that it writes there. Nothing is kept for the next run.

        Args:
            path: Within the skill's folder, such as scripts/check.py.
            files: Texts to put in the new folder first, by their file names.
            attachments: The names of files that the user attached, to put there too.
        """
        folder = _named(self._folders, skill, "with files")
        given = await read_attachments(context, attachments or ())
        given |= {name: text.encode(errors="replace") for name, text in (files or {}).items()}
        return await run_script(folder, path, args or (), given, self._limits, context)

    async def _matched(self, flow: Flow) -> dict[str, str]:
        return {
            name: await _text(skill, flow)
            for name, skill in self.skills.items()
            if await _asked(skill, skill.match, flow)
        }


def _named(choices: Mapping[str, T], name: str, kind: str) -> T:
    if name not in choices:
        raise SwarmlogError(f"There is no skill '{name}' {kind}. {suggestion(name, choices)}")
    return choices[name]


def _skills(given: Any) -> list[Skill]:
    if isinstance(given, Skill):
        return [given]
    if isinstance(given, str | os.PathLike):
        return [Skill(**fields) for fields in read_skills(given)]
    if hasattr(given, "match") and hasattr(given, "name"):
        names = inspect.signature(Skill).parameters.keys() - {
            "folder"
        }  # It may mean another thing.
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
    instructions = skill.instructions.strip() or ("" if template else skill.description)
    return f"{instructions}\n\n{filled or ''}".strip()


async def _asked(skill: Skill, function: Callable[..., Any], flow: Flow) -> Any:
    text = asked_text(flow)
    if isinstance(function, Topic):
        return function(text)
    return await contribution(flow, f"Skill '{skill.name}'", function, text, flow.context)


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
    """Matches a message that has all the words of one of the phrases."""

    def __init__(self, *phrases: str) -> None:
        self._phrases = [set(terms) for each in phrases if (terms := _terms(each))]

    def __call__(self, text: str) -> bool:
        said = set(_terms(text if len(text) < 2 * _ENDS else f"{text[:_ENDS]} {text[-_ENDS:]}"))
        return any(each <= said for each in self._phrases)
