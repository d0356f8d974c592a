"""From a tool's name to the tool: a built-in, else an installed one, else an external one."""

from collections.abc import Iterator
from difflib import get_close_matches
from importlib.metadata import EntryPoint, entry_points

from swarmlog.definitions.tool import NO_ARGUMENTS, AnyTool, ExternalTool, Tool
from swarmlog.events.errors import describe
from swarmlog.features.actor_files.checking import Checked
from swarmlog.features.actor_files.schema import ToolEntry
from swarmlog.tools.builtin import BUILT_IN, built_in

GROUP = "swarmlog.tools"


def is_dangerous(name: str) -> bool:
    return name in BUILT_IN and BUILT_IN[name].danger is not None


def tools(checked: Checked) -> Iterator[AnyTool]:
    installed = _installed(checked)
    for index, entry in enumerate(checked.file.tools):
        if entry.name in BUILT_IN:
            yield built_in(entry.name, entry.description, checked.file.options.allowed_hosts)
        elif entry.external or entry.name not in installed:
            schema = entry.parameters or NO_ARGUMENTS
            yield ExternalTool(entry.name, entry.description, schema, entry.external or True)
        else:
            try:
                yield _loaded(installed[entry.name], entry)
            except Exception as error:
                cause = f"The installed tool '{entry.name}' cannot be loaded: {describe(error)}"
                raise checked.config.fault(("tools", index), cause) from error


def remarks(checked: Checked, unsafe: bool) -> Iterator[str]:
    """What somebody who adds the actor may not expect of its tools."""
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
        elif entry.parameters and not _agrees(entry):
            yield f"'{name}' has parameters of its own, which count in place of the file's."


def _stems(name: str) -> set[str]:
    """The same for `read_file` and `file_reader`."""
    return {word[:4] for word in name.lower().replace("-", "_").split("_")}


def _agrees(entry: ToolEntry) -> bool:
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
