"""The four tools with which an agent changes itself, as an ability."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from swarmlog.definitions.capabilities import Capability, Flow, Offer, WorkflowTool
from swarmlog.definitions.tool import AnyTool
from swarmlog.events.errors import SwarmlogError, suggestion
from swarmlog.events.types import ForgedTool, SkillSwitched
from swarmlog.features.forging import evaluation, gates, personality, request
from swarmlog.features.forging.composing import Composed, result_of
from swarmlog.features.forging.config import DISABLED, SelfImprovementConfig, SkillBounds
from swarmlog.features.forging.inventory import Workshop
from swarmlog.projections.forged import WORKFLOWS


def _actions(*actions: str, **fields: Any) -> dict[str, Any]:
    action = {"type": "string", "enum": list(actions)}
    return {"type": "object", "properties": {"action": action, **fields}, "required": ["action"]}


_TEXT = {"type": "string"}
_SKILLS = _actions("list", "search", "enable", "disable", name=_TEXT, query=_TEXT)
_INPUT = {"type": "object", "description": "To run it."}
_WORKFLOWS = _actions("create", "run", "list", **request.FIELDS, steps=request.STEPS, input=_INPUT)


class Improvement(Capability):
    name = "self-improvement"

    def __init__(self, shop: Workshop, config: SelfImprovementConfig) -> None:
        self._shop, self._config = shop, config
        self.tools = (
            WorkflowTool(
                "adapt_personality",
                "Move one trait of your personality, by at most "
                f"{config.personality.max_delta_per_session:g} in all in a session.",
                personality.SCHEMA,
                partial(personality.adapt, config.personality),
            ),
            WorkflowTool(
                "manage_skills",
                "List or search skills, or enable or disable one by name for this session.",
                _SKILLS,
                partial(_manage_skills, config.skills),
            ),
            WorkflowTool(
                WORKFLOWS,
                f"Create, run or list workflows: tools made of up to {config.workflows.max_steps} "
                "calls of your other tools. To create one, give its name, description, steps and "
                "test_cases.",
                _WORKFLOWS,
                self._workflow,
            ),
            WorkflowTool(
                "self_evaluate",
                "Have one of your answers scored, get a report, or adjust one of: "
                f"{', '.join(config.self_eval.adjustable_params)}.",
                evaluation.SCHEMA,
                partial(evaluation.self_evaluate, config),
            ),
        )

    async def offer(self, flow: Flow) -> Offer:
        forged, allowed = flow.state.forged, self._config.self_eval.adjustable_params
        adjusted = {k: v for k, v in forged.adjusted(flow.agent.name).items() if k in allowed}
        prompt = await personality.sections(self._config.personality, flow)
        if style := evaluation.VERBOSITY.get(str(adjusted.get("verbosity"))):
            prompt.append(style)
        if forged.evaluations and (advice := forged.evaluations[-1].advice):
            prompt.append(f"Your last self-evaluation advised: {advice!r}")
        options: dict[str, Any] = {
            name: value for name, value in adjusted.items() if name == "temperature"
        }
        return Offer(prompt=prompt, options=options)

    async def _workflow(self, flow: Flow, given: dict[str, Any]) -> Any:
        if not self._shop.config.enabled:
            raise SwarmlogError(DISABLED)
        if given["action"] == "create":
            fields = {name: given[name] for name in request.FIELDS if name in given}
            fields["implementation"] = {"mode": "compose", "steps": given.get("steps")}
            return await gates.forge(self._shop, flow, fields, self._out_of_bounds)
        found = {name: it for name, it in (await flow.tools()).items() if isinstance(it, Composed)}
        if given["action"] == "list":
            return [
                it.spec() | {"steps": [step.tool for step in it.forged.steps]}
                for it in found.values()
            ]
        if (name := given.get("name", "")) not in found:
            raise SwarmlogError(f"There is no workflow '{name}'. {suggestion(name, found)}")
        return await result_of(flow, found[name], given.get("input", {}))

    def _out_of_bounds(self, tool: ForgedTool, tools: Mapping[str, AnyTool]) -> str | None:
        bounds = self._config.workflows
        if len(tool.steps) > bounds.max_steps:
            return f"A workflow has at most {bounds.max_steps} steps (max_steps)."
        for step in tool.steps:
            if isinstance(tools[step.tool], Composed):
                return f"'{step.tool}' is a workflow, and one workflow cannot call another."
            if not _is_allowed(bounds.allowed_tools, step.tool):
                return f"A workflow may call only: {', '.join(bounds.allowed_tools) or '(none)'}."
        return None


def _is_allowed(patterns: tuple[str, ...], *names: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)


async def _manage_skills(bounds: SkillBounds, flow: Flow, given: dict[str, Any]) -> Any:
    forged, action = flow.state.forged, given["action"]
    capability = next((each for each in flow.agent.capabilities if each.name == "skills"), None)
    skills = {
        name: {"name": name, "description": each.description, "category": each.category or ""}
        for name, each in getattr(capability, "skills", {}).items()
        if _is_allowed(bounds.allowlist, name, f"category:{each.category}")
    }
    if action in ("list", "search"):
        words = given.get("query", "").casefold().split() if action == "search" else []
        return [
            each | {"enabled": forged.skills.get(name)}
            for name, each in skills.items()
            if not words or any(word in " ".join(each.values()).casefold() for word in words)
        ]
    if (name := given.get("name", "")) not in skills:
        raise SwarmlogError(f"No skill '{name}' is on the allow-list. {suggestion(name, skills)}")
    category, enabled = skills[name]["category"], action == "enable"
    if enabled and bounds.require_approval_for_new_categories and category not in forged.categories:
        reason = f"Skill '{name}' is the first of category '{category}' in this session."
        answer = await flow.wait("approval", "manage_skills", given, reason)
        if answer.outcome != "ok":
            raise SwarmlogError(f"Skill '{name}' was not enabled. {answer.content}")
    flow.emit(SkillSwitched(skill=name, category=category, enabled=enabled))
    return {"name": name, "enabled": enabled}
