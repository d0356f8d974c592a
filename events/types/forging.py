"""Tools that agents forge, and the changes that they make to themselves."""

from typing import Any, Literal

from swarmlog.events.types.base import Event
from swarmlog.events.values import Digest, Value


class Verdict(Value):
    role: Literal["judge", "safety", "correctness"]
    approved: bool
    confidence: float
    reason: str
    answered: bool = True
    """This is False if the model was down, or its answer was unreadable."""


class Source(Value):
    sha256: Digest
    length: int
    code: str | None = None
    """None unless `persist_sandbox_source` is on."""
    holders: tuple[str, ...] = ()
    """The agent actors that hold the code in memory. Once their locks are free, it is lost."""
    runner: Literal["interpreter", "process"] | None = None
    """The runner in which the tool passed its tests, and so stays. Format 1 does not say."""


class ComposedStep(Value):
    name: str
    tool: str
    input: dict[str, Any] | str


class ForgedTool(Value):
    """A tool with either `source` or `steps`. Its id is that of the call that forged it."""

    id: str
    name: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    test_cases: tuple[dict[str, Any], ...]
    source: Source | None = None
    steps: tuple[ComposedStep, ...] = ()
    verdicts: tuple[Verdict, ...] = ()


class ToolForged(Event):
    """An agent has forged a tool, which means that it has written a new one for itself."""

    type: Literal["tool-forged"] = "tool-forged"
    agent: str
    session: str
    """The session in which the tool was forged. A fork's copy still names that session."""
    tool: ForgedTool
    """The tool's definition, its test cases and the judge's verdict.

    Unless `persist_sandbox_source` is on, only the hash and the length of its source are here.
    """


class ToolReviewed(Event):
    """Models have reviewed a forged tool, to decide whether it is promoted."""

    type: Literal["tool-reviewed"] = "tool-reviewed"
    id: str
    """The forged tool's id."""
    uses: int
    """How often the tool had been used by then."""
    verdicts: tuple[Verdict, ...]


class ToolPromoted(Event):
    """A forged tool has become available in all of its agent's sessions.

    The event is in the agent's own stream, and not in a session.
    """

    type: Literal["tool-promoted"] = "tool-promoted"
    swarm: str
    agent: str
    tool: ForgedTool
    """The tool, without its test cases."""


class ToolRemoved(Event):
    """A forged tool has been removed.

    In a session's stream, it leaves that session. In an agent's stream, it leaves the agent.
    """

    type: Literal["tool-removed"] = "tool-removed"
    id: str
    """The forged tool's id."""
    cause: Literal["promoted", "evicted", "retired"]


class ToolsInherited(Event):
    """The set of promoted tools that this session can use has changed."""

    type: Literal["tools-inherited"] = "tools-inherited"
    agent: str
    ids: dict[str, str]
    """The tools' ids, by their names."""


class TraitChanged(Event):
    """A trait of the agent's personality has changed.

    If such changes are set to outlast the session, the agent's own stream has the event too.
    """

    type: Literal["trait-changed"] = "trait-changed"
    agent: str
    trait: str
    delta: float
    """The size of the change."""
    value: float
    """The trait's new value."""


class SkillSwitched(Event):
    """A skill has been enabled or disabled."""

    type: Literal["skill-switched"] = "skill-switched"
    skill: str
    category: str
    enabled: bool
    loaded: bool = False
    """Whether the model enabled it with `load_skill`.

    That tool needs no approval, so the event does not count as an approval of the category.
    """


class SelfEvaluated(Event):
    """An agent has scored its own work."""

    type: Literal["self-evaluated"] = "self-evaluated"
    scores: dict[str, float]
    advice: str


class SelfAdjusted(Event):
    """An agent has changed one of its own parameters."""

    type: Literal["self-adjusted"] = "self-adjusted"
    agent: str
    parameter: str
    value: float | str
