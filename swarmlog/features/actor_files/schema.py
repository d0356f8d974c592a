"""What an actor file may hold, and checking a file once its variables are filled in."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from swarmlog.definitions.checks import check_name
from swarmlog.definitions.options import Options
from swarmlog.definitions.providers import PROVIDERS, SECRET_OPTIONS
from swarmlog.definitions.settings import Text, Texts
from swarmlog.events.errors import ConfigurationError, suggestion
from swarmlog.features.actor_files.config import (
    BadReference,
    Config,
    Place,
    Unresolved,
    expand,
    shown_key,
    spelled,
)
from swarmlog.features.graphs.builtin import GRAPHS
from swarmlog.features.graphs.graph import GraphOptions
from swarmlog.tools.builtin import BUILT_IN
from swarmlog.tools.builtin.web import Allowance

TYPES = ("string", "number", "integer", "boolean", "array", "object")
_ALIASES = dict(zip(("str", "float", "int", "bool", "list", "dict"), TYPES, strict=True))

_PLAINER = {
    "model_type": "It must hold keys and values",
    "dict_type": "It must hold keys and values",
    "list_type": "It must be a list",
    "tuple_type": "It must be a list",
    "string_type": "It must be text. Put it in quotes",
    "string_pattern_mismatch": "It is empty",
}


def _tool_name(name: str) -> str:
    try:
        return check_name(name, "tool")
    except ValueError:
        raise ValueError("Use up to 64 letters, digits, '_' and '-'") from None


def _hosts(entries: tuple[str, ...]) -> tuple[str, ...]:
    for entry in entries:
        Allowance.of(entry)
    return entries


def to_schema(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return a tool's `parameters` as a JSON Schema, expanding shorthand. Raises ValueError."""
    if _is_schema(parameters):
        schema = {"type": "object", "properties": {}} | parameters
    else:
        fields = {name: _field(name, kind) for name, kind in parameters.items()}
        schema = {"type": "object", "properties": fields, "required": list(fields)}
        if all(isinstance(kind, str) for kind in parameters.values()):
            return schema
    _check(schema)
    return schema


def _is_schema(parameters: dict[str, Any]) -> bool:
    """A field of the shorthand may be named `type` or `properties` too."""
    if "type" not in parameters:
        fields = parameters.get("properties")
        return isinstance(fields, dict) and not isinstance(fields.get("type"), str)
    others = [kind for name, kind in parameters.items() if name != "type"]
    return parameters["type"] == "object" and not any(kind in TYPES for kind in others)


def _field(name: str, kind: Any) -> dict[str, Any]:
    if isinstance(kind, dict):
        return kind
    word = str(kind).lower()
    if (word := _ALIASES.get(word, word)) not in TYPES:
        raise ValueError(
            f"The parameter '{shown_key(name)}' needs a type. {suggestion(word, TYPES)}"
        )
    return {"type": word} | ({"items": {}} if word == "array" else {})


def _check(schema: dict[str, Any]) -> None:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for

    try:
        Draft202012Validator.check_schema({"$schema": schema.get("$schema", "")})
        validator_for(schema, default=Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"It is not a valid JSON Schema at {error.json_path}") from None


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


class FileOptions(_Part, Options, GraphOptions):
    """The provider's options, the graph's, and the file's own."""

    system_prompt: str = Field("", description="The instructions.")
    allowed_hosts: Annotated[Texts, AfterValidator(_hosts)] = Field(
        (), description="The private hosts and networks that http_request may reach."
    )

    __init__ = BaseModel.__init__  # `Layer.__init__` would lose the locations of errors.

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


class Checked(NamedTuple):
    config: Config
    file: ActorFile
    open: set[Place]
    """The places of the variables that are unresolved, because no environment was given."""

    @property
    def descriptor(self) -> dict[str, Any] | None:
        return None if ("graph",) in self.open else GRAPHS[self.file.graph_name].descriptor()


def check(config: Config, environment: Mapping[str, str] | None = None) -> Checked:
    """Without an environment, it checks all that can be known before the actor runs."""
    values, unresolved = _expanded(config, environment)
    try:
        file = ActorFile.model_validate(values)
    except ValidationError as error:
        # Unknown keys come first, since a misspelt key explains a missing one.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise _explained(config, first["loc"], first["type"], first["msg"]) from None
    checked = Checked(config, file, unresolved)
    _check_tools(checked)
    _check_options(checked)
    return checked


def _expanded(config: Config, environment: Mapping[str, str] | None) -> tuple[Any, set[Place]]:
    """Return the values with their variables filled in, and the places that stay unresolved."""
    unresolved: set[Place] = set()

    def filled(value: Any, place: Place) -> Any:
        if isinstance(value, dict):
            return {key: filled(item, (*place, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [filled(item, (*place, index)) for index, item in enumerate(value)]
        if not isinstance(value, str) or "${" not in value:
            return value
        is_secret = place[0] == "options" and not SECRET_OPTIONS.isdisjoint(place[1:2])
        try:
            text = spelled(expand(value, environment, not is_secret), place)
        except BadReference as error:
            raise config.fault(place, str(error)) from None
        except Unresolved:
            unresolved.add(place)
            return _placeholder(place)
        match place:
            case ("graph",) | ("options", _) | ("unsafe",):
                return text or None
        return text

    return filled(config.values, ()), unresolved


def _placeholder(place: Place) -> str | None:
    """Return a valid stand-in for an unresolved variable."""
    match place:
        case ("provider",):
            return "mock"  # The mock provider has every option.
        case ("model",):
            return "-"
        case ("tools", index) | ("tools", index, "name"):
            return f"variable-{index}"
        case ("tools", _, "parameters", _, *_):
            return "string"
        case ("options", _, _, *_):
            return "variable"
    return None


def _explained(config: Config, place: Place, kind: str, message: str) -> ConfigurationError:
    key = shown_key(place[-1])
    if kind == "missing":
        missing = f"Configuration missing required field '{key}'"
        return config.fault(place[:-1], missing) if place[:-1] else ConfigurationError(missing)
    if kind == "extra_forbidden":
        return _unknown_key(config, place)
    if kind == "literal_error" and len(place) == 1:
        written, choices = str(config.values[key]), PROVIDERS if key == "provider" else GRAPHS
        hint = suggestion(written, choices)
        return config.fault(place, f"Unknown {key} '{written[:80]}'", hint)
    message = _PLAINER.get(kind, message.removeprefix("Value error, ").replace("Input ", "It ", 1))
    name = next(shown_key(each) for each in reversed(place[:3]) if isinstance(each, str))
    return config.fault(place, f"Invalid '{name}': {message}{'' if message[-1] in '.?' else '.'}")


def _unknown_key(config: Config, place: Place) -> ConfigurationError:
    kinds: dict[int, type[BaseModel]] = {1: ActorFile, 2: FileOptions, 3: ToolEntry}
    kind, key = kinds[len(place)], shown_key(place[-1])
    hint = suggestion(key, kind.model_fields)
    if kind is ActorFile and key in (*FileOptions.model_fields, "instructions"):
        hint = f"It belongs under 'options'{', as system_prompt' * (key == 'instructions')}."
    elif kind is not ActorFile and key in ActorFile.model_fields:
        hint = "It belongs at the top, with no indent."
    noun = "option" if kind is FileOptions else "key"
    return config.fault(place, f"Unknown {noun} '{key}'", hint)


def _check_tools(checked: Checked) -> None:
    config, file, _ = checked
    if file.tools and not GRAPHS[file.graph_name].uses_tools:
        able = " or ".join(name for name, graph in GRAPHS.items() if graph.uses_tools)
        raise config.fault(("tools",), f"{file.graph} cannot use tools.", f"Use {able}.")
    seen = set()
    for index, tool in enumerate(file.tools):
        if tool.name in seen:
            raise config.fault(("tools", index), f"The tool '{tool.name}' is listed twice.")
        seen.add(tool.name)
    is_open = any(place[0] == "tools" for place in checked.open)
    if file.options.allowed_hosts and "http_request" not in seen and not is_open:
        message = "allowed_hosts is for the tool http_request, which the actor does not have."
        raise config.fault(("options", "allowed_hosts"), message)


def _check_options(checked: Checked) -> None:
    config, file, _ = checked
    offered = PROVIDERS[file.provider].options
    for name in file.options.part(Options):
        if name not in offered:
            message = f"Provider '{file.provider}' has no option '{name}'."
            raise config.fault(("options", name), message, f"It has: {', '.join(sorted(offered))}.")
    for name in file.options.part(GraphOptions) if checked.descriptor else ():
        if name not in GRAPHS[file.graph_name].options:
            able = " and ".join(each for each, graph in GRAPHS.items() if name in graph.options)
            message = f"{file.graph_name} has no option '{name}'."
            raise config.fault(("options", name), message, f"It is for {able}.")
