"""What to mark for Claude's prompt cache. A write costs extra, so only what is likely to recur."""

from swarmlog.definitions.purposes import CHAT
from swarmlog.projections.request import ModelRequest
from swarmlog.providers.wire import Json, Target

CACHED = {"cache_control": {"type": "ephemeral"}}
WORTH_CACHING = 2000
"""No model caches a prefix of fewer characters."""


def is_caching(request: ModelRequest, target: Target) -> bool:
    return request.options.get("prompt_cache", True) and "cache_control" not in target.lacks


def cached_system(request: ModelRequest, system: str, tools_size: int) -> list[Json] | str:
    """Return the system prompt as marked blocks, or as it is if it is too short."""
    if tools_size + len(system) < WORTH_CACHING:
        return system
    texts, stable = [system], request.stable_system
    rest = system.removeprefix(stable)
    if stable.strip() and rest.strip() and tools_size + len(stable) >= WORTH_CACHING:
        texts = [stable, rest]
    return [{"type": "text", "text": text, **CACHED} for text in texts]


def caches_conversation(request: ModelRequest) -> bool:
    """Return whether the next request is likely to start with these messages."""
    if request.purpose != CHAT:
        return False
    is_whole = sum(each.role == "assistant" for each in request.messages) >= request.number - 1
    return request.has_stable_start or is_whole or bool(request.tools)
