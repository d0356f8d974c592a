"""A runtime for LLM agents that loses nothing.

The names below, and those of `swarmlog.testing` and `swarmlog.server`, are the public API.
Of their attributes, only those that the manual names are: see `docs/architecture.md`.
The modules of this folder implement that API. They import the kernel, which never imports them.
"""

import re
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `as` tells a type checker that the name is exported.
    from swarmlog.agent import Agent as Agent
    from swarmlog.chunks import Chunk as Chunk
    from swarmlog.definitions.context import ToolContext as ToolContext
    from swarmlog.definitions.context import TurnContext as TurnContext
    from swarmlog.definitions.embedder import Embedder as Embedder
    from swarmlog.definitions.hooks import Hooks as Hooks
    from swarmlog.definitions.policy import Policy as Policy
    from swarmlog.definitions.settings import Settings as Settings
    from swarmlog.definitions.state import State as State
    from swarmlog.definitions.state import Storage as Storage
    from swarmlog.definitions.swarm import Swarm as Swarm
    from swarmlog.definitions.tool import OutcomeUnknown as OutcomeUnknown
    from swarmlog.definitions.tool import Tool as Tool
    from swarmlog.definitions.tool import tool as tool
    from swarmlog.events.errors import ConfigurationError as ConfigurationError
    from swarmlog.events.errors import InvalidRequest as InvalidRequest
    from swarmlog.events.errors import Overloaded as Overloaded
    from swarmlog.events.errors import RuntimeClosed as RuntimeClosed
    from swarmlog.events.errors import SessionBusy as SessionBusy
    from swarmlog.events.errors import SessionErased as SessionErased
    from swarmlog.events.errors import StoreError as StoreError
    from swarmlog.events.errors import SwarmlogError as SwarmlogError
    from swarmlog.events.errors import TurnFailed as TurnFailed
    from swarmlog.events.log import SessionInfo as SessionInfo
    from swarmlog.events.types import Event as Event
    from swarmlog.events.values import Usage as Usage
    from swarmlog.features.assistant.cli import cli_tool as cli_tool
    from swarmlog.features.assistant.documents import export_document as export_document
    from swarmlog.features.assistant.mcp_server import MCPServer as MCPServer
    from swarmlog.features.assistant.persona import Persona as Persona
    from swarmlog.features.assistant.skills import Skill as Skill
    from swarmlog.features.assistant.skills import Skills as Skills
    from swarmlog.features.forging.config import EmergentConfig as EmergentConfig
    from swarmlog.features.forging.config import SelfImprovementConfig as SelfImprovementConfig
    from swarmlog.projections.reply import Pending as Pending
    from swarmlog.projections.reply import Reply as Reply
    from swarmlog.runtime import Runtime as Runtime
    from swarmlog.sandbox.limits import Limits as Limits
    from swarmlog.session import Session as Session
else:  # A type checker that saw `__getattr__` would accept any name.
    # A name is imported on first use, so that a command loads only what it needs. The lines above
    # say from where, so that there is no second list to keep in step with them.
    _lines = re.findall(r"from (\S+) import (\w+) as ", __loader__.get_data(__file__).decode())
    _MODULES = {name: module for module, name in _lines}
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'swarmlog' has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(_MODULES[name]), name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
