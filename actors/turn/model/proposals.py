"""The tool calls of a reply: read, shown to hooks, and held to the cap."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from swarmlog.actors.turn.calls.ids import CallIds
from swarmlog.definitions.model import ProposedCall
from swarmlog.definitions.signature import corrected
from swarmlog.definitions.tool import AnyTool, Handoff
from swarmlog.events import types as ev
from swarmlog.events.plain import parse_json, to_plain, to_text
from swarmlog.projections.request import ModelCall
from swarmlog.tools.hook_calls import HookFailed

CUT = "Your reply reached the output limit, so this call was cut and did not run. Send less."
SECOND_HANDOFF = "A reply can hand off only once, and this hand-off did not happen."


class Proposal(NamedTuple):
    call: ev.ToolCall
    fault: str | None

    def for_hooks(self) -> ModelCall:
        call = self.call
        return ModelCall(call.call_id, call.tool, to_plain(call.arguments), call.provider_id)


class Reader(NamedTuple):
    agent: str
    tools: Mapping[str, AnyTool]
    nesting: int
    ids: CallIds

    def read(self, proposed: ProposedCall) -> Proposal:
        fault = None
        try:
            arguments = parse_json(proposed.arguments.strip() or "{}", self.nesting)
            if isinstance(arguments, str):  # Some servers encode the object twice.
                arguments = parse_json(arguments or "{}", self.nesting)
            if not isinstance(arguments, dict | None):
                raise ValueError(f"it is a {type(arguments).__name__}")
        except ValueError as error:
            arguments, fault = None, f"The arguments are not a JSON object: {error}. Try again."
        tool = self.tools.get(proposed.tool)
        if tool and arguments:  # Hooks and approvers must see what the tool will get.
            arguments = corrected(arguments, tool.schema, self.nesting)
        call = ev.ToolCall(
            call_id=self.ids.next(proposed.tool, arguments or {}),
            tool=proposed.tool,
            arguments=arguments or {},
            agent=self.agent,
            provider_id=proposed.provider_id,
            unreadable=proposed.arguments if fault else None,
            handoff=type(tool) is Handoff,
        )
        return Proposal(call, fault)

    def read_back(self, given: Iterable[Any], before: list[Proposal], hook: str) -> list[Proposal]:
        """What a hook has made of the calls. One that it left alone keeps its id and its fault."""
        unused, after = {each.call.call_id: each for each in before}, []
        for each in given:
            same = unused.pop(getattr(each, "call_id", ""), None)
            if same and same.for_hooks() == each:
                after.append(same)
                continue
            fields = each if isinstance(each, Mapping) else getattr(each, "_asdict", dict)()
            if not isinstance(tool := fields.get("tool"), str):
                raise HookFailed(
                    f"The hook {hook} must give calls that have a `tool` and `arguments`."
                )
            arguments = to_text(fields.get("arguments") or {})
            after.append(self.read(ProposedCall(tool, arguments, same and same.call.provider_id)))
        return after


def admitted(proposals: list[Proposal], cap: int, was_cut: bool) -> list[ev.Event]:
    """The calls, and the results of those that will not run. A hand-off counts toward no cap."""
    results: list[ev.Event] = []
    room = {False: cap, True: 1}
    for call, fault in proposals:
        fault = CUT if was_cut else fault
        room[call.handoff] -= 1
        excess = f"Only {cap} of a reply's tool calls can run, and this did not. Ask for it again."
        if fault or room[call.handoff] < 0:
            content = fault or (SECOND_HANDOFF if call.handoff else excess)
            flags: dict[str, Any] = {"invalid": bool(fault), "handoff": call.handoff}
            results.append(
                ev.ToolResult(call_id=call.call_id, outcome="error", content=content, **flags)
            )
    return [*(each.call for each in proposals), *results]
