"""Writes the reference pages that come from the code. `make docs` runs it.

The pages are committed, so that they can be read in the repository as well as on the site.
In a docstring, a path such as `docs/concepts/log.md#limits` becomes a link.
"""

import ast
import dataclasses
import inspect
import os
import pkgutil
import re
import textwrap
import typing
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import docstring_parser
import typer

import swarmlog
from swarmlog.cli import commands
from swarmlog.definitions.layers import Layer
from swarmlog.events.codec import TYPES
from swarmlog.events.types.base import Event
from swarmlog.sending import SendOptions

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "docs/reference"
MODULES = ("swarmlog", "swarmlog.testing", "swarmlog.evaluation", "swarmlog.server")
NOTE = "<!-- `make docs` writes this page from the docstrings. Edit those, not this file. -->"

# Whatever is shown stays public for good, so a member appears only if it is chosen here.
WHOLE = {"Runtime", "Session"}
"""All members of these classes are public, unless they start with an underscore."""
RESULTS = {
    *("Chunk", "EvaluationReport", "Pending", "Reply", "SessionInfo", "TurnOutcome"),
    *("TurnResult", "Usage"),
}
"""All fields of these classes are public, and of their methods those in `MEMBERS`."""
_CONTEXT = "tenant session client agent deps swarm turn metadata state storage memory"
MEMBERS = {
    "Agent": "assistant from_file as_tool",
    "Completion": "text calls stop usage",
    "EmergentConfig": " ".join(swarmlog.EmergentConfig.model_fields),
    "EvaluationReport": "as_json",
    "FakeClock": "now advance",
    "FakeToolContext": "events files timers",
    "FeedItem": "id position tenant session client swarm event parent fork copied",
    "Flow": "call run wait sleep now gather",
    "Model": "complete",
    "ModelMessage": "role text calls call_id outcome files",
    "ModelRequest": "agent model purpose system messages tools options output max_tool_calls"
    " number",
    "Policy": "rate_limit",
    "ProposedCall": "tool arguments provider_id",
    "Reply": "raise_for_status",
    "Settings": "kit strict",
    "Storage": "as_tool",
    "Tenant": "id",
    "Timer": "key text due cancel_on_message",
    "ToolContext": "call_id resources emit attach schedule unschedule",
    "TurnContext": _CONTEXT,
    "Usage": "total",
}
GIVEN = {
    *WHOLE - {"Runtime"},
    *RESULTS,
    *("FeedItem", "Flow", "ModelMessage", "ModelRequest", "Timer", "Tool"),
    *("FakeToolContext", "Tenant"),
    *("Tenant", "ToolContext", "TurnContext", "EmergentConfig", "SelfImprovementConfig"),
    *("Completion", "Model", "ProposedCall"),
}
"""These classes show no constructor: swarmlog calls it, or it takes its fields as keywords."""
SHARED_OPTIONS = ("--app", "--actor", "--store", "--runtime")
PUBLIC_TYPES = {
    "AgentDefinition": "Agent",
    "AnyTool": "Tool",
    "Capability": "MCPServer | Skills | Persona",
    "StateKey": "State",
    "Subscriber": "Subscription | Webhook",
}
"""What users pass where a signature names a private base class."""


def public_names() -> Iterator[tuple[str, str, Any]]:
    """A name that two modules export is listed under the first."""
    seen: set[str] = set()
    for module in map(import_module, MODULES):
        for name in sorted(set(module.__all__) - seen, key=lambda name: (name.lower(), name)):
            seen.add(name)
            yield module.__name__, name, getattr(module, name)


def is_a(value: object, base: type) -> bool:
    return isinstance(value, type) and issubclass(value, base)


def linked(text: str) -> str:
    def link(found: re.Match[str]) -> str:
        page, anchor = ROOT / found[1], found[2] or ""
        # A wrong path or anchor is written as it is, and the site's build then names it.
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M) if page.exists() else [found[1]]
        titles = {"#" + slug(each): each for each in headings} | {"": headings[0]}
        return f"[{titles.get(anchor, anchor)}]({os.path.relpath(page, FOLDER)}{anchor})"

    return re.sub(r"`(docs/[\w/-]+\.md)(#[\w-]+)?`", link, text)


def slug(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def one_line(text: str) -> str:
    return " ".join(text.split())


def table(heads: list[str], rows: Iterable[list[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    cells = ([one_line(cell).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def type_name(hint: Any) -> str:
    """A type as a user would write it, without modules and validators."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if generic := getattr(hint, "__pydantic_generic_metadata__", None):
        # The name that pydantic gives `Reply[M]` differs between versions of Python.
        origin, parts = generic["origin"], generic["args"]
    if origin is typing.Annotated:
        return type_name(parts[0])
    if origin is typing.Literal:
        return f"Literal[{', '.join(map(literal, parts))}]"
    if origin in (typing.Union, type(int | None)):
        return " | ".join(dict.fromkeys(map(type_name, parts)))
    if origin and parts:
        return f"{type_name(origin)}[{', '.join(map(type_name, parts))}]"
    if isinstance(hint, list):
        return f"[{', '.join(map(type_name, hint))}]"
    if hint in (None, type(None), ...):
        return "..." if hint is ... else "None"
    name = getattr(hint, "__forward_arg__", None) or getattr(hint, "__name__", str(hint))
    return re.sub(r"\w+", lambda word: PUBLIC_TYPES.get(word[0], word[0]), name)


def literal(value: Any) -> str:
    if type(value) is int and value and value % 2**20 == 0:
        return f"{value // 2**20} * 2**20"
    if type(value) is int and value > 9999:
        return f"{value:_}"
    if callable(value) or " at 0x" in repr(value) or len(repr(value)) > 60:
        return "..."
    return repr(value) if '"' in repr(value) else repr(value).replace("'", '"')


def signature(name: str, function: Any) -> str:
    forms = [function, *(typing.get_overloads(function) if inspect.isfunction(function) else ())]
    if dataclasses.is_dataclass(function):
        forms = [function.__init__]
    shown = max(map(inspect.signature, forms), key=lambda form: len(form.parameters))
    parts = []
    for each in shown.parameters.values():
        if each.name == "self" or each.name.startswith("_"):
            continue
        if each.kind is each.KEYWORD_ONLY and not any(part[0] == "*" for part in parts):
            parts.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        hint = "" if each.annotation is each.empty or stars else f": {type_name(each.annotation)}"
        default = "" if each.default is each.empty else f" = {literal(each.default)}"
        parts.append(f"{stars}{each.name}{hint}{default}")
    is_class, result = isinstance(function, type), shown.return_annotation
    start = f"{'await ' if inspect.iscoroutinefunction(function) else ''}{name}("
    end = ")" if is_class or result is shown.empty else f") -> {type_name(result)}"
    if len(line := start + ", ".join(parts) + end) > 88:
        line = "\n".join([start, *(f"    {part}," for part in parts), end])
    return f"```pyi\n{line}\n```"


def described(value: Any) -> Iterator[str]:
    """The docstring, with its arguments as a list."""
    own = vars(value).get("__doc__") if isinstance(value, type) else inspect.getdoc(value)
    parsed = docstring_parser.parse(own or "", docstring_parser.DocstringStyle.GOOGLE)
    yield (parsed.description or "").strip()
    yield "\n".join(f"- `{each.arg_name}`: {one_line(each.description)}" for each in parsed.params)


@cache
def declared(kind: type) -> dict[str, str]:
    """The fields that a class and its bases declare, each with the docstring below it."""
    found = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("swarmlog"):
            body = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0].body
            for field, below in zip(body, [*body[1:], None], strict=True):
                if isinstance(field, ast.AnnAssign) and "ClassVar" not in ast.unparse(field):
                    is_text = isinstance(below, ast.Expr) and isinstance(below.value, ast.Constant)
                    found[field.target.id] = below.value.value if is_text else ""
    return {name: text for name, text in found.items() if not name.startswith("_")}


def fields(kind: type, names: Iterable[str]) -> str:
    hints, texts = typing.get_type_hints(kind), declared(kind)

    def line(name: str) -> str:
        head = f"{name}: {type_name(hints[name])}"
        if is_a(kind, Layer) and not (field := kind.model_fields[name]).default_factory:
            head += f" = {literal(field.default)}"
        return f"- `{head}`" + (texts[name] and f". {one_line(texts[name])}")

    return "\n".join(map(line, names))


def member_names(kind: type) -> list[str]:
    if kind.__name__ not in WHOLE:
        whole_fields = declared(kind) if kind.__name__ in RESULTS else ()
        return [*whole_fields, *MEMBERS.get(kind.__name__, "").split()]
    ours = [each for each in kind.__mro__ if each.__module__.startswith("swarmlog")]
    names = [*declared(kind), *(name for each in ours for name in vars(each))]
    return [name for name in dict.fromkeys(names) if not name.startswith("_")]


def members(kind: type) -> Iterator[str]:
    names = member_names(kind)
    yield fields(kind, [name for name in names if name in declared(kind)])
    for name in names:
        if name not in declared(kind):
            member, title = getattr(kind, name), f"{kind.__name__}.{name}"
            yield f"#### `{title}`"
            if callable(member):
                yield signature(name, member)
            yield from described(member)
            if title == "Session.send":
                yield from ("The keywords are:", fields(SendOptions, declared(SendOptions)))


def api() -> Iterator[str]:
    yield "# Python API"
    yield (
        "This page, [settings and hooks](settings.md), [errors](errors.md) and [events](events.md)"
        " list the public names. Some calls, such as `state` and `storage`, return a handle, whose"
        " methods are described in the guides."
        " Everything else is private and may change, even if it has no leading underscore. That"
        " includes the name of any type below that has no entry of its own."
    )
    last = None
    for module, name, value in public_names():
        if is_a(value, Exception) or is_a(value, Event) or name in ("Settings", "Hooks", "Event"):
            continue
        if module != last:
            yield f"## `{(last := module)}`"
        # The class `Tool` would otherwise share its anchor with the function `tool`.
        yield "### The class `Tool`" if name == "Tool" else f"### `{name}`"
        if name not in GIVEN and (inspect.isfunction(value) or isinstance(value, type)):
            yield signature(name, value)
        if isinstance(value, swarmlog.Tool):
            yield "This is a built-in tool, to list in an agent's `tools`. The model is told:"
        yield from described(value)
        if isinstance(value, type):
            yield from members(value)


def settings() -> Iterator[str]:
    def row(layer: Any, name: str) -> list[str]:
        return [f"`{name}`" + " †" * (name in layer.swarm_wide), declared(layer)[name]]

    def with_default(name: str) -> list[str]:
        label, text = row(swarmlog.Settings, name)
        default = literal(getattr(swarmlog.Settings(), name))
        return [label, "built in" if default == "..." else f"`{default}`", text]

    yield "# Settings and hooks"
    yield "A field marked † is the same for a whole swarm. Set it there, or on its first agent."
    yield from ("## Settings", *described(swarmlog.Settings))
    yield table(["Setting", "Default", "Meaning"], map(with_default, declared(swarmlog.Settings)))
    yield from (each.replace("#### ", "### ") for each in members(swarmlog.Settings))
    yield from ("## Hooks", *described(swarmlog.Hooks))
    yield table(["Hook", "Use"], [row(swarmlog.Hooks, name) for name in declared(swarmlog.Hooks)])


def errors() -> Iterator[str]:
    yield "# Errors"
    yield (
        "Import these from `swarmlog`. A turn that fails raises nothing: its reply has the status"
        " `failed`, and its last event has a [failure code](../concepts/log.md#failure-codes)."
    )
    found = {name: value for _, name, value in public_names() if is_a(value, Exception)}

    def row(name: str) -> list[str]:
        bases = [f"`{each.__name__}`" for each in found[name].__bases__]
        return [f"`{name}`", ", ".join(bases), " ".join(described(found[name]))]

    yield table(["Error", "Is also a", "Means"], map(row, found))


def events() -> Iterator[str]:
    yield from ("# Events", *described(Event), fields(Event, declared(Event)))
    yield "Import the classes from `swarmlog.events`. A type checker narrows an event on its type."
    for tag, kind in sorted(TYPES.items()):
        own = [name for name in declared(kind) if name not in declared(Event)]
        yield from (f"## `{tag}`", *described(kind), f"Its class is `{kind.__name__}`.")
        yield fields(kind, own)


def command_line() -> Iterator[str]:
    yield "# Commands"
    yield "`agents COMMAND --help` prints the same. [The `agents` command](cli.md) has the rules."
    for name, command in sorted(leaves().items()):
        yield from (f"## `{name}`", inspect.cleandoc(command.help or ""))
        shared = [each for each in command.params if each.opts[0] in SHARED_OPTIONS]
        yield "\n".join(
            f"- `{spelling(each)}`: {one_line(each.help)}"
            for each in command.params
            if each not in shared
        )
        if shared:
            flags = ", ".join(f"`{each.opts[0]}`" for each in shared)
            yield f"It takes the [shared options](cli.md#what-runs-and-where) {flags}."


def spelling(parameter: Any) -> str:
    hint = parameter.type_descriptor.annotation
    choices = "|".join(each for each in typing.get_args(hint) if isinstance(each, str))
    value = parameter.metavar or choices or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return value if parameter.required or value[0] == "[" else f"[{value}]"
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {value}"


def leaves() -> dict[str, Any]:
    """Each command, by its whole name."""

    def below(command: Any, name: str) -> Iterator[tuple[str, Any]]:
        for word, each in getattr(command, "commands", {}).items():
            yield from below(each, f"{name} {word}")
        if not hasattr(command, "commands"):
            yield name, command

    program = typer.Typer()
    for each in pkgutil.iter_modules(commands.__path__):
        program.add_typer(import_module(f"{commands.__name__}.{each.name}").commands)
    return dict(below(typer.main.get_command(program), "agents"))


PAGES = {
    "api.md": api,
    "settings.md": settings,
    "errors.md": errors,
    "events.md": events,
    "commands.md": command_line,
}


def page(name: str) -> str:
    title, *rest = filter(None, PAGES[name]())
    return linked("\n\n".join([title, NOTE, *rest])) + "\n"


if __name__ == "__main__":
    for each in PAGES:
        (FOLDER / each).write_text(page(each))
