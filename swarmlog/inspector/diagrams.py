"""A swarm's diagram for the page: as its code describes it, or as one session's log shows it."""

from collections import Counter
from contextlib import suppress
from typing import Any

from swarmlog.diagram import Diagram, DiagramEdge, DiagramNode, Shape
from swarmlog.events import types as ev
from swarmlog.events.errors import StoreError
from swarmlog.events.log import Log, child_of, session_stream
from swarmlog.inspector.sessions import LoadedSession


def as_json(diagram: Diagram) -> dict[str, Any]:
    return {
        "title": diagram.title,
        "nodes": [each._asdict() for each in diagram.nodes],
        "edges": [each._asdict() for each in diagram.edges],
        "agents": list(diagram.agents.items()),
    }


class _Drawing:
    def __init__(self) -> None:
        self.nodes: dict[tuple[str, ...], DiagramNode] = {}
        self.edges: dict[DiagramEdge, None] = {}

    def node(self, shape: Shape, *names: str, detail: str = "") -> str:
        key = ("agent" if shape == "operator" else shape, *names)
        node = self.nodes.get(key) or DiagramNode(f"n{len(self.nodes)}", shape, names[-1])
        self.nodes[key] = node._replace(shape=shape, detail=detail) if detail else node
        return node.id

    def edge(self, agent: str, target: str, label: str = "") -> None:
        self.edges[DiagramEdge(self.node("agent", agent), target, label)] = None


async def of_session(log: Log, session: LoadedSession) -> Diagram:
    drawing = _Drawing()
    asked: set[str] = set()  # the calls that are questions to an operator
    for event in session.events:
        if type(event) is ev.TurnStarted:
            drawing.node("agent", event.agent)
        elif type(event) is ev.SetupChanged:
            drawing.node("agent", event.agent, detail=event.model)
        elif type(event) is ev.AgentChanged and event.by != "back":
            drawing.node("agent", event.previous)
            label = "hands off" if event.by == "forward" else "by code"
            drawing.edge(event.previous, drawing.node("agent", event.agent), label)
        elif type(event) is ev.CallWaiting and event.kind == "operator":
            asked.add(event.call_id)
            if not (call := session.calls[event.call_id]).parent:
                drawing.node("operator", call.agent, detail="a person")
        elif type(event) is ev.Refused and event.policy:
            drawing.node("policy", event.policy, detail="policy")
        elif type(event) is ev.StateChanged:
            drawing.node("store", event.name, detail="session state")
        elif type(event) is ev.ItemsUpserted:
            drawing.node("store", event.name, detail="session storage")
    calls = [c for c in session.calls.values() if not (c.handoff or c.question)]
    await _add_tools(
        log, session.id, drawing, [each for each in calls if each.call_id not in asked]
    )
    swarm = session.state(1).swarm
    agents = {key[1]: node.id for key, node in drawing.nodes.items() if key[0] == "agent"}
    return Diagram(swarm, swarm, [*drawing.nodes.values()], [*drawing.edges], agents)


async def _add_tools(log: Log, session: str, drawing: _Drawing, calls: list[ev.ToolCall]) -> None:
    streams = {session_stream(child_of(session, each.call_id)): each for each in calls}
    children = {(streams[s].agent, streams[s].tool): s for s in await log.heads(streams)}
    for (agent, tool), count in Counter((each.agent, each.tool) for each in calls).items():
        created = None
        if stream := children.get((agent, tool)):
            # A damaged child is drawn as the tool that it was called as.
            with suppress(StoreError):
                created = next(iter(await log.read(stream, 0, 1)), None)
        if type(created) is ev.SessionCreated and created.agent:
            drawing.edge(agent, drawing.node("agent", created.agent), "calls")
        else:
            detail = f"{count:,} call{'s' * (count > 1)}"
            drawing.edge(agent, drawing.node("tool", agent, tool, detail=detail))
