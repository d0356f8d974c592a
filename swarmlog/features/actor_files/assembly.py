"""From an actor file to an agent. Only `unsafe`, which no file can set, unlocks anything."""

import os
from pathlib import Path
from typing import Any, TypeVar

from swarmlog.definitions.agent import AgentDefinition, Capability, Flow, Offer
from swarmlog.definitions.checks import check_type
from swarmlog.definitions.options import Options
from swarmlog.events.errors import ConfigurationError
from swarmlog.events.plain import to_text
from swarmlog.features.actor_files import toolbox
from swarmlog.features.actor_files.checking import Checked, check
from swarmlog.features.actor_files.config import Config
from swarmlog.features.actor_files.dangers import check_consent, graph_danger
from swarmlog.features.graphs.options import GraphOptions
from swarmlog.features.graphs.table import GRAPHS

A = TypeVar("A", bound=AgentDefinition)


class Version(Capability):
    """Records in each turn which file it ran with, and keeps back what had no consent."""

    name = "actor"

    def __init__(self, config: Config, unsafe: bool, locked: list[str]) -> None:
        self._record = {"hash": config.hash, "unsafe": unsafe, "config": config.public}
        self._withheld = {
            name: f"The tool '{name}' did not run: the actor was not added with --unsafe."
            for name in locked
        }

    async def lead(self, flow: Flow) -> None:
        # With the hash in its name, the step is taken again if a turn resumes under another file.
        await flow.remember(f"version {self._record['hash']}", self._recorded)

    async def offer(self, flow: Flow) -> Offer:
        return Offer(withheld=self._withheld)

    async def _recorded(self) -> dict[str, Any]:
        return self._record


def from_file(cls: type[A], path: str | os.PathLike[str], name: str | None, unsafe: bool) -> A:
    check_type(path, str | os.PathLike, "The actor file", "a path")
    check_type(unsafe, bool, "unsafe", "True or False")
    file = Path(path).expanduser()
    name = file.stem if name is None else name
    return assemble(cls, Config.read(file), name, unsafe, "In Python, pass unsafe=True.")


def assemble(cls: type[A], config: Config, name: str, unsafe: bool, way_out: str) -> A:
    """`way_out` says how consent is given."""
    checked = check(config, os.environ)
    file = checked.file
    check_consent(checked, unsafe, way_out)
    if not unsafe and (danger := graph_danger(checked)):
        raise ConfigurationError(
            f"Actor '{name}' cannot run without --unsafe, whatever its file says: "
            f"{danger}. {way_out}"
        )
    locked = [each.name for each in file.tools if toolbox.is_dangerous(each.name) and not unsafe]
    return cls(
        name,
        f"{file.provider}/{file.model.strip()}",
        instructions=_instructions(checked),
        options=file.options.part(Options),
        tools=[
            Version(config, unsafe, locked),
            *GRAPHS[file.graph_name].capabilities(file.options.part(GraphOptions)),
            *(tool for tool in toolbox.tools(checked) if tool.name not in locked),
        ],
    )


def _instructions(checked: Checked) -> str:
    facts = [f"- {name}: {to_text(value)}" for name, value in checked.file.context.items()]
    context = "\n".join(["Context:", *facts]) if facts else ""
    return "\n\n".join(filter(None, [checked.file.options.system_prompt.strip(), context]))
