"""A swarm's agents, hand-offs and tools, as PlantUML or Mermaid."""

import re
from typing import Literal, NamedTuple

from swarmlog.definitions.agent import AgentDefinition, Delegate
from swarmlog.definitions.context import TurnContext
from swarmlog.definitions.state import is_built_in
from swarmlog.definitions.swarm import Swarm
from swarmlog.tools.hook_calls import HookCaller, HookFailed

Format = Literal["plantuml", "mermaid"]
Shape = Literal["agent", "operator", "tool", "policy", "store"]

_PLANTUML = {
    "agent": "rectangle",
    "operator": "actor",
    "tool": "card",
    "policy": "hexagon",
    "store": "database",
}
_MERMAID = {"agent": "[]", "operator": "([])", "tool": "()", "policy": "{{}}", "store": "[()]"}


class DiagramNode(NamedTuple):
    id: str
    shape: Shape
    title: str
    detail: str = ""


class DiagramEdge(NamedTuple):
    source: str
    target: str
    label: str = ""
    """The label is empty on an edge from an agent to its tool."""


class Diagram(NamedTuple):
    swarm: str
    title: str
    nodes: list[DiagramNode]
    edges: list[DiagramEdge]
    agents: dict[str, str]
    """The id of each agent's node."""


def _title(name: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]+", " ", name).split()
    return " ".join(word[0].upper() + word[1:] for word in words) or name


def _caller(swarm: Swarm) -> HookCaller:
    context = TurnContext("", "", "", None, swarm=swarm.name)
    return HookCaller(context, swarm.in_force.settings.tool_timeout)


async def describe(swarm: Swarm) -> Diagram:
    hook, ids = swarm.in_force.hooks.title, {name: f"a{n}" for n, name in enumerate(swarm.everyone)}
    nodes: list[DiagramNode] = []
    edges: list[DiagramEdge] = []
    for name, agent in swarm.everyone.items():
        _add_agent(agent, ids, nodes, edges)
        edges += [DiagramEdge(ids[name], ids[each], "hands off") for each in agent.handoffs]
    for number, name in enumerate(swarm.policies):
        nodes.append(DiagramNode(f"p{number}", "policy", name, "policy"))
    states = [
        (e.name, f"{e.scope} state") for e in swarm.states.values() if not is_built_in(e.name)
    ]
    storages = [(each.name, f"{each.scope} storage") for each in swarm.storages.values()]
    for number, (name, detail) in enumerate([*states, *storages]):
        nodes.append(DiagramNode(f"s{number}", "store", name, detail))

    async def titled(name: str) -> str:
        if not hook:
            return _title(name)
        return str(await _caller(swarm).decide("The hook title", hook, name=name))

    nodes = [each._replace(title=await titled(each.title)) for each in nodes]
    return Diagram(swarm.name, await titled(swarm.name), nodes, edges, ids)


def _add_agent(
    agent: AgentDefinition, ids: dict[str, str], nodes: list[DiagramNode], edges: list[DiagramEdge]
) -> None:
    id = ids[agent.name]
    if agent.operator:
        nodes.append(DiagramNode(id, "operator", agent.name, "a person"))
    else:
        nodes.append(DiagramNode(id, "agent", agent.name, agent.model_name or ""))
    for number, tool in enumerate(agent.tools.values()):
        if isinstance(tool, Delegate):
            edges.append(DiagramEdge(id, ids[tool.agent.name], "calls"))
        elif not tool.hidden:
            detail = "needs approval" if tool.approval else "external" if tool.external else ""
            nodes.append(DiagramNode(f"{id}t{number}", "tool", tool.name, detail))
            edges.append(DiagramEdge(id, f"{id}t{number}"))


async def draw(swarm: Swarm, format: Format = "plantuml") -> str:
    diagram = await describe(swarm)
    return "\n".join(_plantuml(diagram) if format == "plantuml" else _mermaid(diagram)) + "\n"


async def render(swarm: Swarm) -> str | bytes:
    """What the hook `render_plantuml` makes of the PlantUML, or else the PlantUML itself."""
    source = await draw(swarm)
    if not (hook := swarm.in_force.hooks.render_plantuml):
        return source
    picture = await _caller(swarm).decide("The hook render_plantuml", hook, uml=source)
    if not isinstance(picture, str | bytes):
        raise HookFailed("The hook render_plantuml must return text or bytes.")
    return picture


def _escaped(text: str, form: str) -> str:
    """Escape a label. Even in quotes, both languages read markup and PlantUML runs functions."""
    plain = r"[^\w .,:/-]|([_/.-])(?=\1)|(?<=[_/.-])[_/.-]|^[^\w]"
    return re.sub(plain, lambda found: form.format(ord(found[0])), text)


def _plantuml(diagram: Diagram) -> list[str]:
    def label(*lines: str) -> str:
        return "\\n".join(_escaped(each, "<U+{:04X}>") for each in lines if each)

    return [
        "@startuml",
        f"title {label(diagram.title)}",
        *(f'{_PLANTUML[n.shape]} "{label(n.title, n.detail)}" as {n.id}' for n in diagram.nodes),
        *(f"{a} --> {b} : {text}" if text else f"{a} .. {b}" for a, b, text in diagram.edges),
        "@enduml",
    ]


def _mermaid(diagram: Diagram) -> list[str]:
    def node(id: str, shape: Shape, *lines: str) -> str:
        label = "<br>".join(_escaped(each, "#{};") for each in lines if each)
        half = len(brackets := _MERMAID[shape]) // 2
        return f'    {id}{brackets[:half]}"{label}"{brackets[half:]}'

    return [
        "flowchart TD",
        f'  subgraph swarm["{_escaped(diagram.title, "#{};")}"]',
        *(node(*each) for each in diagram.nodes),
        *(
            f"    {a} -->|{text}| {b}" if text else f"    {a} -.- {b}"
            for a, b, text in diagram.edges
        ),
        "  end",
    ]
