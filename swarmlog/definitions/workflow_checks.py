"""Finding, before a workflow runs, the steps that would fail because its agent lacks their tool.

Only a name that is written in the step is looked up. What the body computes is checked at its step.
"""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType
from typing import Any

from swarmlog.definitions.agent import AgentDefinition, runner_of
from swarmlog.definitions.checks import signature_of
from swarmlog.definitions.tool import AnyTool
from swarmlog.definitions.workflow import Workflow, is_flow, tool_for_step
from swarmlog.events.errors import ConfigurationError

_TOOL_PARAMETERS = {"call": {0: "tool", 2: "undo"}, "run": {0: "agent"}}


def check_steps(agent: AgentDefinition) -> None:
    for workflow in (each for each in agent.tools.values() if isinstance(each, Workflow)):
        for function in filter(inspect.iscoroutinefunction, workflow.functions()):
            for text, named in _named_in_steps(function):
                if advice := _fault(agent, named):
                    raise ConfigurationError(
                        f"Workflow '{workflow.name}' takes a step with `{text}`, which agent "
                        f"'{agent.name}' does not know. {advice}"
                    )


def _fault(agent: AgentDefinition, named: object) -> str | None:
    if isinstance(named, ast.FunctionDef | ast.AsyncFunctionDef):
        return "Define it outside the workflow, where other processes find it too."
    if isinstance(named, AgentDefinition):
        named = runner_of(named)
    if not isinstance(named, AnyTool | FunctionType) or tool_for_step(agent, named):
        return None
    if isinstance(named, FunctionType):
        return "Decorate it with @tool."
    return "Define or import it before the agent is built, or list it in @workflow(uses=[…])."


def _named_in_steps(function: FunctionType) -> Iterator[tuple[str, object]]:
    flows = {each.name for each in signature_of(function).parameters.values() if is_flow(each)}
    if not flows:
        return
    try:
        (tree,) = ast.parse(textwrap.dedent(inspect.getsource(function.__code__))).body
    except (OSError, SyntaxError, ValueError):  # Code that was typed at a prompt has no source.
        return
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(ast.Name(flow), step)) if flow in flows:
                wanted = _TOOL_PARAMETERS.get(step, {})
                given = [each for at, each in enumerate(node.args) if at in wanted]
                given += [each.value for each in node.keywords if each.arg in wanted.values()]
                yield from ((ast.unparse(each), _value(each, function, tree)) for each in given)


def _value(node: ast.expr, function: FunctionType, tree: ast.stmt) -> object:
    """What a dotted name stands for, or None if only running the body would tell."""
    if isinstance(node, ast.Attribute):
        owner = _value(node.value, function, tree)
        return vars(owner).get(node.attr) if inspect.ismodule(owner) else None
    if not isinstance(node, ast.Name):
        return None
    match list(_bindings(node.id, tree)):
        case []:
            return _outer(node.id, function)
        case [ast.FunctionDef() | ast.AsyncFunctionDef() as made]:
            return made
        case [ast.Import() | ast.ImportFrom() as statement]:
            # The body would run this very statement. If it fails, the body is told.
            scope = {"__package__": function.__globals__.get("__package__")}
            with suppress(Exception):
                exec(ast.unparse(statement), scope)
            return scope.get(node.id)
    return None


def _bindings(name: str, tree: ast.stmt) -> Iterator[ast.AST]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names: list[Any] = [each.asname or each.name.partition(".")[0] for each in node.names]
        elif isinstance(node, ast.Name):
            names = [] if isinstance(node.ctx, ast.Load) else [node.id]
        elif isinstance(node, ast.keyword | ast.alias):
            names = []
        else:  # Parameters, definitions, patterns and `except … as`
            names = [getattr(node, "arg", None), getattr(node, "name", None)]
        if name in names and node is not tree:
            yield node


def _outer(name: str, function: FunctionType) -> object:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    with suppress(ValueError):  # The variable has no value yet.
        return cells[name].cell_contents if name in cells else function.__globals__.get(name)
    return None
