"""A runtime for LLM agents that loses nothing.

The names below, and those of `swarmlog.testing` and `swarmlog.server`, are the public API.
Of their attributes, only those that the manual names are: see `docs/architecture.md`.
The modules of this folder implement that API. They import the kernel, which never imports them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Agent",
    "Chunk",
    "ConfigurationError",
    "Embedder",
    "EmergentConfig",
    "Event",
    "Hooks",
    "InvalidRequest",
    "Limits",
    "MCPServer",
    "OutcomeUnknown",
    "Overloaded",
    "Pending",
    "Persona",
    "Policy",
    "Reply",
    "Runtime",
    "RuntimeClosed",
    "SelfImprovementConfig",
    "Session",
    "SessionBusy",
    "SessionErased",
    "SessionInfo",
    "Settings",
    "Skill",
    "Skills",
    "State",
    "Storage",
    "StoreError",
    "Swarm",
    "SwarmlogError",
    "Tool",
    "ToolContext",
    "TurnContext",
    "TurnFailed",
    "Usage",
    "cli_tool",
    "export_document",
    "tool",
]

# A name is imported on first use, so that a command loads only what it needs.
_MODULES = {
    "features.assistant.cli": ("cli_tool",),
    "features.assistant.documents": ("export_document",),
    "features.assistant.mcp_server": ("MCPServer",),
    "features.assistant.persona": ("Persona",),
    "features.assistant.skills": ("Skill", "Skills"),
    "definitions.context": ("ToolContext", "TurnContext"),
    "definitions.embedder": ("Embedder",),
    "definitions.hooks": ("Hooks",),
    "definitions.state": ("State", "Storage"),
    "definitions.policy": ("Policy",),
    "definitions.settings": ("Settings",),
    "definitions.swarm": ("Swarm",),
    "definitions.tool": ("OutcomeUnknown", "Tool", "tool"),
    "features.forging.config": ("EmergentConfig", "SelfImprovementConfig"),
    "agent": ("Agent",),
    "chunks": ("Chunk",),
    "events.errors": (
        "ConfigurationError",
        "InvalidRequest",
        "Overloaded",
        "RuntimeClosed",
        "SessionBusy",
        "SessionErased",
        "StoreError",
        "SwarmlogError",
        "TurnFailed",
    ),
    "events.log": ("SessionInfo",),
    "events.types": ("Event",),
    "events.values": ("Usage",),
    "projections.reply": ("Pending", "Reply"),
    "runtime": ("Runtime",),
    "sandbox.limits": ("Limits",),
    "session": ("Session",),
}

if TYPE_CHECKING:
    from swarmlog.agent import Agent
    from swarmlog.chunks import Chunk
    from swarmlog.definitions.context import ToolContext, TurnContext
    from swarmlog.definitions.embedder import Embedder
    from swarmlog.definitions.hooks import Hooks
    from swarmlog.definitions.policy import Policy
    from swarmlog.definitions.settings import Settings
    from swarmlog.definitions.state import State, Storage
    from swarmlog.definitions.swarm import Swarm
    from swarmlog.definitions.tool import OutcomeUnknown, Tool, tool
    from swarmlog.events.errors import (
        ConfigurationError,
        InvalidRequest,
        Overloaded,
        RuntimeClosed,
        SessionBusy,
        SessionErased,
        StoreError,
        SwarmlogError,
        TurnFailed,
    )
    from swarmlog.events.log import SessionInfo
    from swarmlog.events.types import Event
    from swarmlog.events.values import Usage
    from swarmlog.features.assistant.cli import cli_tool
    from swarmlog.features.assistant.documents import export_document
    from swarmlog.features.assistant.mcp_server import MCPServer
    from swarmlog.features.assistant.persona import Persona
    from swarmlog.features.assistant.skills import Skill, Skills
    from swarmlog.features.forging.config import EmergentConfig, SelfImprovementConfig
    from swarmlog.projections.reply import Pending, Reply
    from swarmlog.runtime import Runtime
    from swarmlog.sandbox.limits import Limits
    from swarmlog.session import Session
else:  # A type checker that saw `__getattr__` would accept any name.

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                found = globals()[name] = getattr(import_module(f"swarmlog.{module}"), name)
                return found
        raise AttributeError(f"module 'swarmlog' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
