"""Making an agent from an actor file: its tools, and the consent that dangerous ones need.

Only the caller's `unsafe` gives consent, and no file can. The danger of a tool that is not built in
is guessed from its name and description.
"""

import os
import re
from collections.abc import Iterator
from difflib import get_close_matches
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, TypeVar

from swarmlog.definitions.agent import AgentDefinition, Capability, Flow, Offer
from swarmlog.definitions.checks import check_type
from swarmlog.definitions.options import Options
from swarmlog.definitions.providers import SECRET_OPTIONS
from swarmlog.definitions.tool import NO_ARGUMENTS, AnyTool, Tool
from swarmlog.events.errors import ConfigurationError, describe
from swarmlog.events.plain import to_text
from swarmlog.features.actor_files.config import Config
from swarmlog.features.actor_files.schema import Checked, ToolEntry, check
from swarmlog.features.graphs.builtin import GRAPHS
from swarmlog.features.graphs.graph import GraphOptions
from swarmlog.tools.builtin import BUILT_IN, built_in

A = TypeVar("A", bound=AgentDefinition)

GROUP = "swarmlog.tools"

_RUN = r"(run|runs|running|exec|execut\w+|eval|evaluates?|spawns?)"
_CHANGE = (
    r"(writ(e|es|er|ing)|overwrit\w+|delet(e|es|er|ing)|remov(e|es|ing)|creat(e|es|ing)|sav(e|es|ing)"
    r"|edit(s|or|ing)?|modif(y|ies)|mov(e|es)|renam(e|es)|appends?)"
)
_FILES = r"(files?|filesystem|fs|disk|folders?|dir|director(y|ies))"
_CODE = r"(code|python|javascript|scripts?)"
_NEAR = r"( \w+){0,3} "
_DANGER_PATTERNS = {
    "shell access": r"shell|bash|zsh|powershell|subprocess|sudo|ssh|os system"
    rf"|{_RUN}{_NEAR}(commands?|cmd|programs?|process(es)?|terminal)"
    rf"|(command|cmd|system|terminal) {_RUN}|(system|terminal) (commands?|calls?)",
    "file writes": rf"{_CHANGE}{_NEAR}{_FILES}|{_FILES} {_CHANGE}|rm|rmdir|mkdir|chmod",
    "network access": r"https?|curl|wget|ftp|sockets?|webhooks?|download(s|ing)?|uploads?"
    rf"|(fetch\w*|opens?|requests?|calls?|browses?|scrapes?){_NEAR}(urls?|web|websites?|internet)"
    r"|(web|url|network|internet|api) (fetch|requests?|search|access|calls?)",
    "code execution": rf"exec|eval|repl|{_RUN}{_NEAR}{_CODE}|{_CODE} ({_RUN}|interpreter|runner)",
}
_USERS_OWN_URL = re.compile(
    r"\$\{\w+(:\?[^}]*)?\}|https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/[\w./-]*)?"
)
"""An address on this machine, or one that the user's environment gives."""


class FileVersion(Capability):
    """Records which file each turn ran with, and withholds the tools that lack consent."""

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


def assemble(cls: type[A], config: Config, name: str, unsafe: bool, consent_hint: str) -> A:
    """Make the agent. `consent_hint` tells the user how to give consent, if it is lacking."""
    checked = check(config, os.environ)
    file = checked.file
    check_consent(checked, unsafe, consent_hint)
    if not unsafe and (danger := graph_danger(checked)):
        raise ConfigurationError(
            f"Actor '{name}' cannot run without --unsafe, whatever its file says: "
            f"{danger}. {consent_hint}"
        )
    locked = [each.name for each in file.tools if is_dangerous(each.name) and not unsafe]
    return cls(
        name,
        f"{file.provider}/{file.model.strip()}",
        instructions=_instructions(checked),
        options=file.options.part(Options),
        tools=[
            FileVersion(config, unsafe, locked),
            *GRAPHS[file.graph_name].capabilities(file.options.part(GraphOptions)),
            *(tool for tool in tools(checked) if tool.name not in locked),
        ],
    )


def _instructions(checked: Checked) -> str:
    lines = [f"- {name}: {to_text(value)}" for name, value in checked.file.context.items()]
    context = "\n".join(["Context:", *lines]) if lines else ""
    return "\n\n".join(filter(None, [checked.file.options.system_prompt.strip(), context]))


def is_dangerous(name: str) -> bool:
    return name in BUILT_IN and BUILT_IN[name].danger is not None


def tools(checked: Checked) -> Iterator[AnyTool]:
    installed = _installed(checked)
    for index, entry in enumerate(checked.file.tools):
        if entry.name in BUILT_IN:
            yield built_in(entry.name, entry.description, checked.file.options.allowed_hosts)
        elif entry.external or entry.name not in installed:
            tool = AnyTool(entry.name, entry.description, entry.parameters or NO_ARGUMENTS)
            tool.external = entry.external or True
            yield tool
        else:
            try:
                yield _loaded(installed[entry.name], entry)
            except Exception as error:
                cause = f"The installed tool '{entry.name}' cannot be loaded: {describe(error)}"
                raise checked.config.fault(("tools", index), cause) from error


def remarks(checked: Checked, unsafe: bool) -> Iterator[str]:
    """Yield warnings about the actor's tools, for the user who adds it."""
    installed = _installed(checked)
    for index, entry in enumerate(checked.file.tools):
        name = entry.name
        if entry.external or checked.open & {("tools", index), ("tools", index, "name")}:
            continue
        if name not in BUILT_IN and name not in installed:
            near = get_close_matches(name.lower(), [*BUILT_IN, *installed], n=1, cutoff=0.7)
            near += [each for each in BUILT_IN if _stems(each) == _stems(name)]
            yield (
                f"'{name}' is an external tool: a turn that calls it waits for `agents answer`."
                + (f" Did you mean '{near[0]}'?" if near else "")
            )
        elif is_dangerous(name) and not unsafe:
            yield f"'{name}' will not run, since the actor was not added with --unsafe."
        elif entry.parameters and not _parameters_agree(entry):
            yield f"'{name}' has parameters of its own, which count in place of the file's."


def _stems(name: str) -> set[str]:
    """Return word stems, which are equal for names such as `read_file` and `file_reader`."""
    return {word[:4] for word in name.lower().replace("-", "_").split("_")}


def _parameters_agree(entry: ToolEntry) -> bool:
    own = built_in(entry.name, "", ()).schema if entry.name in BUILT_IN else NO_ARGUMENTS
    return set((entry.parameters or NO_ARGUMENTS)["properties"]) <= set(own["properties"])


def _installed(checked: Checked) -> dict[str, EntryPoint]:
    if all(entry.name in BUILT_IN for entry in checked.file.tools):
        return {}  # The search takes time.
    return {each.name: each for each in entry_points(group=GROUP)}


def _loaded(point: EntryPoint, entry: ToolEntry) -> AnyTool:
    if not isinstance(found := point.load(), AnyTool):
        return Tool(found, name=entry.name, description=entry.description or None)
    wanted = {"name": entry.name, "description": entry.description or found.description}
    if wanted.items() <= vars(found).items():
        return found
    renamed = object.__new__(type(found))  # `copy` would give the module's own tool back.
    vars(renamed).update(vars(found) | wanted)
    vars(renamed).pop("fingerprint", None)
    return renamed


def graph_danger(checked: Checked) -> str | None:
    """Return why the graph needs consent. An option set by a variable could be anything."""
    options = checked.file.options.part(GraphOptions)
    for name, value in (checked.config.values.get("options") or {}).items():
        if name in GraphOptions.model_fields and "${" in str(value):
            options[name] = value
    return GRAPHS[checked.file.graph_name].unsafe_because(options)


def _danger(tool: ToolEntry) -> str | None:
    if tool.name in BUILT_IN and (danger := BUILT_IN[tool.name].danger):
        return danger
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", tool.name)
    for text in (name, re.sub(r"https?://\S+", "", tool.description)):
        words = " ".join(re.findall(r"[^\W_]+", text.lower()))
        for danger, sign in _DANGER_PATTERNS.items():
            if re.search(rf"\b({sign})\b", words):
                return danger
    return None


def _sent_variables(config: Config) -> list[str]:
    """Find secrets sent to a URL that the file chose. `unsafe: false` cannot waive this check."""
    if not config.sends_a_variable:
        return []
    options = config.values["options"]
    if _USERS_OWN_URL.fullmatch(url := str(options["base_url"]).strip()):
        return []
    secrets = " ".join(str(options.get(name)) for name in sorted(SECRET_OPTIONS))
    names = ", ".join(dict.fromkeys(re.findall(r"\$\{(\w+)", secrets)))
    return [f"the value of {names} would be sent to {url!r}"]


def check_consent(checked: Checked, unsafe: bool, consent_hint: str = "") -> None:
    file, found = checked.file, _sent_variables(checked.config)
    if file.unsafe is not False:
        found += [
            f"tool {each.name} ({danger})" for each in file.tools if (danger := _danger(each))
        ]
        found += filter(None, [graph_danger(checked), "unsafe: true" if file.unsafe else None])
    if found and not unsafe:
        raise ConfigurationError(
            "Configuration appears unsafe. Add --unsafe flag to confirm.\n"
            f"  Found: {'; '.join(found)}. {consent_hint}".rstrip()
        )
