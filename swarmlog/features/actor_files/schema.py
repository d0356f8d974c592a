"""What an actor file may hold, once its variables are filled in."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from swarmlog.definitions.checks import check_name
from swarmlog.definitions.options import Options
from swarmlog.definitions.providers import PROVIDERS
from swarmlog.definitions.settings import Text, Texts
from swarmlog.features.actor_files.parameters import to_schema
from swarmlog.features.graphs.options import GraphOptions
from swarmlog.features.graphs.table import GRAPHS
from swarmlog.tools.builtin import BUILT_IN
from swarmlog.tools.builtin.web import Allowance


def _tool_name(name: str) -> str:
    try:
        return check_name(name, "tool")
    except ValueError:
        raise ValueError("Use up to 64 letters, digits, '_' and '-'") from None


def _hosts(entries: tuple[str, ...]) -> tuple[str, ...]:
    for entry in entries:
        Allowance.of(entry)
    return entries


class _Part(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        defer_build=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_is_absent(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {k: v for k, v in given.items() if v is not None or k not in cls.model_fields}


class ToolEntry(_Part):
    name: Annotated[str, AfterValidator(_tool_name)] = Field(
        description="A built-in tool, an installed one, or else an external one."
    )
    description: str = Field("", description="What the model is told of the tool.")
    parameters: Annotated[dict[str, Any], AfterValidator(to_schema)] | None = Field(
        None, description="Each parameter's type, as in {path: string}, or a JSON Schema."
    )
    external: Literal[True, "client"] | None = Field(
        None, description="Who gives its result: true for an operator, client for the client too."
    )

    @model_validator(mode="after")
    def _built_in_is_not_external(self) -> Self:
        if self.external and self.name in BUILT_IN:
            raise ValueError(f"'{self.name}' is built in. Give an external tool another name")
        return self


def _entry(given: Any) -> Any:
    return {"name": given} if isinstance(given, str) else given


class OwnOptions(_Part):
    system_prompt: str = Field("", description="The instructions.")
    allowed_hosts: Annotated[Texts, AfterValidator(_hosts)] = Field(
        (), description="The private hosts and networks that http_request may reach."
    )


class FileOptions(OwnOptions, Options, GraphOptions):
    """The provider's options, the graph's, and the file's own."""

    __init__ = BaseModel.__init__  # A layer's own would lose the places of errors.

    def part(self, kind: type[BaseModel]) -> dict[str, Any]:
        return self.model_dump(include=self.model_fields_set & kind.model_fields.keys())


class ActorFile(_Part):
    """An agent for swarmlog."""

    provider: Literal[*PROVIDERS] = Field(description="Who serves the model.")  # type: ignore[valid-type]
    model: Text = Field(description="The provider's own name for the model.")
    graph: Literal[*GRAPHS] | None = Field(  # type: ignore[valid-type]
        None, description="By default BasicChatGraph, or ToolAgentGraph if there are tools."
    )
    options: FileOptions = Field(default_factory=FileOptions)
    tools: list[
        Annotated[ToolEntry, BeforeValidator(_entry, json_schema_input_type=ToolEntry | str)]
    ] = Field(default_factory=list, description="For a graph that can use tools.")
    context: dict[str, Any] = Field(
        default_factory=dict, description="Facts that are added to the system prompt."
    )
    unsafe: bool | None = Field(
        None, description="True asks for consent. False skips the question, and grants nothing."
    )

    @property
    def graph_name(self) -> str:
        return self.graph or ("ToolAgentGraph" if self.tools else "BasicChatGraph")
