"""Which node of the cluster each actor goes to."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

SUSPECT_SECONDS = 90
"""Ray may list a dead node as alive for a minute, and an actor that is sent there just waits."""


class ClusterNode(NamedTuple):
    id: str
    machine: str
    cpus: float

    @classmethod
    def of(cls, listed: Mapping[str, Any]) -> "ClusterNode":
        cpus = listed["Resources"].get("CPU", 0)
        return cls(listed["NodeID"], listed["NodeManagerHostname"], cpus)


class NodeBalancer:
    """Spreads actors by the nodes' CPUs, and keeps them from nodes that may have died."""

    def __init__(self) -> None:
        self._actors: dict[str, ClusterNode] = {}  # the node of each actor
        self._deaths: dict[str, float] = {}  # the time of the last death on each node

    def place(
        self, actor: str, nodes: Iterable[ClusterNode], replaces: str | None = None
    ) -> ClusterNode:
        now, before = time.monotonic(), self._actors.pop(replaces or "", None)
        left = before.id if before else None
        self._deaths = {id: at for id, at in self._deaths.items() if now - at < SUSPECT_SECONDS}
        if left:
            self._deaths[left] = now
        counts = Counter(node.id for node in self._actors.values())

        def cost(node: ClusterNode) -> tuple[bool, bool, float]:
            is_suspect = node.id == left or (node.id in self._deaths and not counts[node.id])
            # No CPUs is Ray's way to say of a head that work belongs elsewhere.
            return not node.cpus, is_suspect, counts[node.id] / (node.cpus or 1)

        chosen = min(nodes, key=cost)
        self._actors[actor] = chosen
        return chosen

    def lacks_cpus(self, actor: str | None) -> bool:
        """Whether the actor is on a node that it is to leave once there is another."""
        return actor in self._actors and not self._actors[actor].cpus

    def forget(self, actor: str | None) -> None:
        self._actors.pop(actor or "", None)
