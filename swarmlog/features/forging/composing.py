"""Composed tools. Each step is a tool call of its own, under the rules of a direct one."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from swarmlog.definitions.agent import Delegate, Flow, StepFailed, WorkflowTool
from swarmlog.definitions.signature import InvalidArguments
from swarmlog.definitions.tool import AnyTool, OutcomeUnknown
from swarmlog.events.errors import suggestion
from swarmlog.events.plain import parse_json, to_text
from swarmlog.events.types import ComposedStep, ForgedTool
from swarmlog.features.forging.request import REFERENCES
from swarmlog.features.forging.validation import misfit, truncated
from swarmlog.projections.forged import FORGE, WORKFLOWS

MAX_CALLS = 100
"""The limit for one use of a composed tool, counting the calls of nested ones."""

_REFERENCE_START = re.compile(r"\$(input|prev|steps)\b")
_REFERENCE = re.compile(r"\$(?:(input|prev)|steps\[(\d{1,9})\])((?:\.[^.\[\]\s]+|\[\d{1,9}\])*)")


def checked_input(tool: ForgedTool, arguments: Mapping[str, Any]) -> dict[str, Any]:
    if fault := misfit(dict(arguments), tool.input_schema):
        raise InvalidArguments(fault)
    return dict(arguments)


class Composed(WorkflowTool):
    def __init__(self, forged: ForgedTool) -> None:
        super().__init__(forged.name, forged.description, forged.input_schema, self.run)
        self.forged = forged

    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return checked_input(self.forged, arguments)

    async def run(self, flow: Flow, input: dict[str, Any], case: Any = None) -> Any:
        """In a test `case`, the steps that have an effect take their results from it."""
        tools = await flow.tools()
        # The tools that its steps name may have changed since it was forged.
        if fault := fault_in_steps(self.forged, tools):
            raise StepFailed(fault)
        results: list[Any] = []
        for at, step in enumerate(self.forged.steps):
            try:
                arguments = _filled(step.input, input, results)
                if not isinstance(arguments, dict):
                    raise StepFailed(f"Its input, {step.input}, is no object.")
                if case is None or _is_harmless(tools[step.tool], tools):
                    results.append(await result_of(flow, tools[step.tool], arguments))
                else:
                    tools[step.tool].parse(arguments)
                    results.append(_given(case, at, step))
            except (StepFailed, OutcomeUnknown, InvalidArguments) as error:
                kind = OutcomeUnknown if isinstance(error, OutcomeUnknown) else StepFailed
                done = " The steps before it have run." if at and case is None else ""
                raise kind(f"Step '{step.name}' ({step.tool}): {error}{done}") from None
        if fault := misfit(results[-1], self.forged.output_schema):
            raise StepFailed(f"All steps ran, but the output does not fit output_schema. {fault}")
        return results[-1]


async def result_of(flow: Flow, tool: AnyTool, arguments: Mapping[str, Any]) -> Any:
    try:
        text = to_text(await flow.call(tool.name, arguments))
    except StepFailed as error:
        kind = OutcomeUnknown if error.outcome == "unknown" else StepFailed
        raise kind(truncated(error.content, 2000)) from None
    if (forged := getattr(tool, "forged", None)) and forged.output_schema.get("type") == "string":
        return text
    try:
        return parse_json(text, flow.settings.max_nesting)
    except ValueError:
        return text


def fault_in_steps(tool: ForgedTool, tools: Mapping[str, AnyTool]) -> str | None:
    """The static check of a composed tool."""
    try:
        for count, _ in enumerate(_calls(tool, tools, (tool.name,)), 1):
            if count > MAX_CALLS:
                return f"With the composed tools in it, it makes over {MAX_CALLS} calls."
    except StepFailed as error:
        return str(error)
    for at, step in enumerate(tool.steps):
        for text in _references(step.input):
            if not (found := _REFERENCE.fullmatch(text)):
                return f"Step '{step.name}' has the value {truncated(text, 80)!r}. {REFERENCES}"
            if (found[1] == "prev" and not at) or (found[2] and int(found[2]) >= at):
                return f"Step '{step.name}' uses {text}, which is no step before it."
    return None


def _calls(
    tool: ForgedTool, tools: Mapping[str, AnyTool], within: tuple[str, ...]
) -> Iterator[AnyTool]:
    for step in tool.steps:
        calls = f"Step '{step.name}' of '{tool.name}' calls '{step.tool}'"
        if step.tool in (*within, FORGE, WORKFLOWS):
            raise StepFailed(f"{calls}, but a tool can neither call itself nor make tools.")
        if (called := tools.get(step.tool)) is None:
            choices = suggestion(step.tool, tools.keys() - {FORGE, WORKFLOWS, *within})
            raise StepFailed(f"{calls}, which this agent cannot call. {choices}")
        yield called
        if isinstance(called, Composed):
            yield from _calls(called.forged, tools, (*within, step.tool))


def _is_harmless(tool: AnyTool, tools: Mapping[str, AnyTool]) -> bool:
    """Return whether a test may run the tool.

    A workflow or a child agent is idempotent only in that it does not repeat its own calls.
    """
    if isinstance(tool, Composed):
        return all(_is_harmless(tools[each.tool], tools) for each in tool.forged.steps)
    return tool.is_repeatable and not isinstance(tool, WorkflowTool | Delegate)


def _given(case: Mapping[str, Any], at: int, step: ComposedStep) -> Any:
    given = case.get("step_results", {})
    results = {str(n): each for n, each in enumerate(given)} if isinstance(given, list) else given
    for key in (step.name, str(at)):
        if key in results:
            return results[key]
    raise StepFailed(
        "It may have an effect, so a test does not run it. "
        f'Give its result in the test case, as "step_results": {{"{step.name}": ...}}.'
    )


def _references(value: Any) -> Iterator[str]:
    """The values that start like a reference."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _references(each)
    elif isinstance(value, str) and _REFERENCE_START.match(value):
        yield value


def _filled(value: Any, input: dict[str, Any], results: Sequence[Any]) -> Any:
    if isinstance(value, dict):
        return {key: _filled(each, input, results) for key, each in value.items()}
    if isinstance(value, list):
        return [_filled(each, input, results) for each in value]
    if not (isinstance(value, str) and (found := _REFERENCE.fullmatch(value))):
        return value
    part = input if found[1] == "input" else results[int(found[2] or -1)]
    for key in re.findall(r"[^.\[\]]+", found[3]):
        if isinstance(part, list):
            part = {str(at): each for at, each in enumerate(part)}
        if not isinstance(part, dict) or key not in part:
            keys = isinstance(part, dict) and (", ".join(part) or "no keys")
            has = truncated(f"has {keys}" if keys else "is no object", 200)
            raise StepFailed(f"{value} leads nowhere: the value before '{key}' {has}.")
        part = part[key]
    return part
