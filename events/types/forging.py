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
    """An agent has forged a tool."""

    type: Literal["tool-forged"] = "tool-forged"
    agent: str
    session: str
    """The session in which the tool was forged. A fork's copy still names that session."""
    tool: ForgedTool
    """The definition, the test cases and the judge's verdict.

    Of source that is not persisted, it has only the hash and the length.
    """


class ToolReviewed(Event):
    """The promotion panel has given its verdicts on a forged tool."""

    type: Literal["tool-reviewed"] = "tool-reviewed"
    id: str
    uses: int
    verdicts: tuple[Verdict, ...]


class ToolPromoted(Event):
    """A tool is available in all of its agent's sessions. This is in the agent's stream."""

    type: Literal["tool-promoted"] = "tool-promoted"
    swarm: str
    agent: str
    tool: ForgedTool
    """The tool, without its test cases."""


class ToolRemoved(Event):
    """A tool leaves the session or the agent whose stream this is."""

    type: Literal["tool-removed"] = "tool-removed"
    id: str
    cause: Literal["promoted", "evicted", "retired"]


class ToolsInherited(Event):
    """The promoted tools that a session sees from here on, so that their uses can be counted."""

    type: Literal["tools-inherited"] = "tools-inherited"
    agent: str
    ids: dict[str, str]
    """The tools' ids, by their names."""


class TraitChanged(Event):
    """A trait of the agent's personality has changed.

    If changes persist, the event is in the agent's stream as well as the session's.
    """

    type: Literal["trait-changed"] = "trait-changed"
    agent: str
    trait: str
    delta: float
    value: float


class SkillSwitched(Event):
    """A skill has been enabled or disabled."""

    type: Literal["skill-switched"] = "skill-switched"
    skill: str
    category: str
    enabled: bool
    loaded: bool = False
    """Whether `load_skill` enabled it. That needs no approval, and so gives its category none."""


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
