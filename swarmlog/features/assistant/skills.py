"""Skills: instructions that are in the system prompt only in the turns that call for them."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from swarmlog.definitions.capabilities import Capability, Flow, Offer
from swarmlog.definitions.checks import check_distinct, check_line, check_type, listed
from swarmlog.events.errors import ConfigurationError
from swarmlog.features.assistant.matching import Topic
from swarmlog.features.assistant.prompting import asked_text, contribution
from swarmlog.features.assistant.skill_files import read_skills


class Skill:
    """Its functions may be async. They take the user's message, and may take a `TurnContext` too.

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
        if not callable(template):
            check_type(template, str | None, f"The template {of}", "text or a function")
        if not (instructions.strip() or template):
            raise ConfigurationError(f"Skill '{name}' has no instructions and no template.")
        self.description, self.instructions, self.template = description, instructions, template
        self.match = match or Topic(name, description, words)

    def __repr__(self) -> str:
        return f"Skill({self.name!r})"


class Skills(Capability):
    """Each is a `Skill`, an object like one, a folder with a SKILL.md, or a folder of those."""

    name = "skills"

    def __init__(self, *skills: Any) -> None:
        found = [skill for each in skills for skill in _skills(each)]
        check_distinct((each.name for each in found), "skill", "The list of skills")
        self.skills = {each.name: each for each in found}

    async def offer(self, flow: Flow) -> Offer:
        # Pins are read afresh, so that a change shows in the very next request.
        pins = flow.state.forged.skills
        texts = await flow.remember("matched", partial(self._matched, flow))
        sections = []
        for name, skill in self.skills.items():
            if pins.get(name) and name not in texts:
                texts[name] = await flow.remember(f"pinned {name}", partial(_text, skill, flow))
            if pins.get(name, True) and texts.get(name):
                sections.append(f"# Skill: {name}\n\n{texts[name]}")
        return Offer(prompt=sections)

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
