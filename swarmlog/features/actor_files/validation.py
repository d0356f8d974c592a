"""Expanding an actor file's variables, and validating the result against the schema."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from swarmlog.definitions.options import Options
from swarmlog.definitions.providers import PROVIDERS, SECRET_OPTIONS
from swarmlog.events.errors import ConfigurationError, suggestion
from swarmlog.features.actor_files.config import Config, spelled
from swarmlog.features.actor_files.parsing import Place, shown_key
from swarmlog.features.actor_files.schema import ActorFile, FileOptions, ToolEntry
from swarmlog.features.actor_files.variables import BadReference, Unresolved, expand
from swarmlog.features.graphs.builtin import GRAPHS
from swarmlog.features.graphs.options import GraphOptions

_PLAINER = {
    "model_type": "It must hold keys and values",
    "dict_type": "It must hold keys and values",
    "list_type": "It must be a list",
    "tuple_type": "It must be a list",
    "string_type": "It must be text. Put it in quotes",
    "string_pattern_mismatch": "It is empty",
}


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
