"""The options of an actor that configure its graph, and not its provider."""

from typing import Annotated, ClassVar

from pydantic import Field

from swarmlog.definitions.layers import Layer
from swarmlog.definitions.settings import Limit, Seconds, Text


class GraphOptions(Layer):
    noun: ClassVar = "option"

    allow_exec: bool = True
    """If false, each run of code waits for approval."""
    check: Text | None = None
    context_tokens: Annotated[Limit, Field(ge=500)] = 24_000
    run_timeout: Annotated[Seconds, Field(le=86_400)] = 120
    run_memory_mb: Annotated[Limit, Field(le=2**20)] = 1024
