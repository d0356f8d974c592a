"""Six traits, which an agent may move a little in each session."""

import math
from typing import Any

from swarmlog.definitions.capabilities import Flow
from swarmlog.events import ambient
from swarmlog.events.types import TraitChanged
from swarmlog.features.forging.config import PersonalityBounds
from swarmlog.features.forging.inventory import lasting

TRAITS = (
    "openness", "conscientiousness", "emotionality", "extraversion", "agreeableness", "honesty",
)  # fmt: skip
NEUTRAL = 0.5
_DAY = 86_400

TRAIT = {"type": "string", "enum": list(TRAITS)}
SCHEMA = {
    "type": "object",
    "properties": {
        "trait": TRAIT,
        "delta": {"type": "number", "description": "How far to move it, such as 0.05 or -0.1."},
        "reasoning": {"type": "string", "description": "Why."},
    },
    "required": ["trait", "delta"],
}


def faded(change: TraitChanged, now: float, rate: float) -> float:
    offset, days = change.value - NEUTRAL, max(0, now - change.time) / _DAY
    return round(NEUTRAL + math.copysign(max(0, abs(offset) - rate * days), offset), 4)


async def traits(bounds: PersonalityBounds, flow: Flow) -> dict[str, float]:
    async def look() -> dict[str, float]:
        kept, now = (await lasting(flow).refresh()).traits, ambient.now()
        return {name: faded(each, now, bounds.decay_rate) for name, each in kept.items()}

    forged, neutral = flow.state.forged, dict.fromkeys(TRAITS, NEUTRAL)
    own = forged.traits.get(flow.agent.name, {})
    if not bounds.persist_with_decay:
        return neutral | own
    kept: dict[str, float] = await flow.remember(f"traits after {forged.changed}", look)
    return neutral | kept | (own if flow.state.in_fork else {})


async def sections(bounds: PersonalityBounds, flow: Flow) -> list[str]:
    values = await traits(bounds, flow)
    if set(values.values()) == {NEUTRAL}:
        return []
    listed = ", ".join(f"{name} {value:.2f}" for name, value in values.items())
    return [f"Your personality, from 0 to 1, where 0.50 is ordinary: {listed}."]


async def adapt(bounds: PersonalityBounds, flow: Flow, given: dict[str, Any]) -> dict[str, Any]:
    agent, trait, forged = flow.agent.name, given["trait"], flow.state.forged
    stream = lasting(flow)
    await stream.refresh()
    before = (await traits(bounds, flow))[trait]
    left = max(0, bounds.max_delta_per_session - forged.moved.get(agent, {}).get(trait, 0))
    value = round(min(1, max(0, before + min(left, max(-left, given["delta"])))), 4)
    if applied := round(value - before, 4):
        changed = TraitChanged(agent=agent, trait=trait, delta=applied, value=value)
        flow.require(lambda state: state.forged.changed == forged.changed)
        flow.emit(changed)
        if bounds.persist_with_decay and not flow.state.in_fork:
            flow.emit(stream.appending([changed]))
    remaining = round(max(0, left - abs(applied)), 4)
    return {"trait": trait, "applied": applied, "value": value, "remaining": remaining}
