"""A function's parameters as a JSON Schema, and a model's arguments as that function's."""

import inspect
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from swarmlog.definitions.arguments import corrected, has_flag_for_number
from swarmlog.definitions.checks import problems
from swarmlog.definitions.context import ToolContext
from swarmlog.definitions.docstring import read_docstring
from swarmlog.definitions.hints import for_pydantic, hint_of, is_context, underlying
from swarmlog.events.errors import ConfigurationError, describe
from swarmlog.events.plain import MAX_NESTING, to_plain, well_formed


class InvalidArguments(Exception):
    """The message is written for the model."""


_NO_SCHEMA = (PydanticUserError, NameError, TypeError, ValueError)
_STRICT_FAULTS = ("_type", "is_instance_of")


class _WithoutTitles(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def _schema(model: type[BaseModel]) -> dict[str, Any]:
    schema: dict[str, Any] = to_plain(model.model_json_schema(schema_generator=_WithoutTitles))
    del schema["title"]
    return schema


def _open_parameters(function: Callable[..., Any], title: str) -> list[inspect.Parameter]:
    """Those that `functools.partial` has not filled."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError as error:
        raise ConfigurationError(f"{title} has no signature that can be read: {error}.") from None
    filled = function.keywords if isinstance(function, partial) else {}
    return [each for each in parameters if each.name not in filled]


def _field(name: str, hint: Any, default: Any, documented: str | None) -> tuple[Any, FieldInfo]:
    """What stands beside the type, in `Annotated` or a `Field`, counts before the docstring."""
    bare, *notes = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    description = next((note for note in notes if isinstance(note, str)), documented)
    own = Field(description=description) if description else Field()
    if isinstance(default, FieldInfo):
        notes.append(default)
    elif default is not inspect.Parameter.empty:
        notes.append(Field(default))
    return Annotated[for_pydantic(bare), own, *notes], Field(validation_alias=name)


def _faults(error: ValidationError) -> list[tuple[Any, str]]:
    return [(each["loc"], each["type"]) for each in error.errors()]


def _is_described(hint: Any, default: Any) -> bool:
    notes = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
    fields = [each for each in (*notes, default) if isinstance(each, FieldInfo)]
    return any(isinstance(each, str) for each in notes) or any(each.description for each in fields)


class Signature:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.contexts: list[str] = []
        self._fields: dict[str, tuple[Any, Any]] = {}
        title = f"Tool '{name}'"
        for each in _open_parameters(function, title):
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise ConfigurationError(
                    f"{title} has the parameter '{each}', which a model cannot fill by name."
                )
            try:
                hint = hint_of(function, each)
            except (NameError, AttributeError, SyntaxError, TypeError) as error:
                raise ConfigurationError(
                    f"{title} has the parameter '{each.name}', whose type is unknown: {error}. "
                    "Define or import the type at the top of the module."
                ) from None
            if is_context(hint):
                self.contexts.append(each.name)
            else:
                self._fields[each.name] = hint, each.default
        undescribed = [name for name, each in self._fields.items() if not _is_described(*each)]
        self.description, self._documented = read_docstring(
            underlying(function), [*undescribed, *self.contexts]
        )
        try:
            self.schema = _schema(self._model)
        except _NO_SCHEMA:
            self._name_the_culprit(title)
            raise

    def _name_the_culprit(self, title: str) -> None:
        for name in self._fields:
            try:
                _schema(self._model_of([name]))
            except _NO_SCHEMA as error:
                cause = str(error).split("\n")[0].split(". Set ")[0].rstrip(".")
                raise ConfigurationError(
                    f"{title} has the parameter '{name}', which JSON cannot carry: {cause}. "
                    "Pass such things as deps or resources."
                ) from None

    @property
    def names(self) -> list[str]:
        return list(self._fields)

    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        arguments = corrected(arguments, self.schema, MAX_NESTING)
        for name, value in arguments.items():
            if has_flag_for_number(value, self.schema["properties"].get(name), self.schema):
                raise InvalidArguments(f"Argument '{name}': true or false is not a number.")
        try:
            parsed = self._validated(arguments)
        except ValidationError as error:
            raise InvalidArguments(problems(error, "argument", self._fields)) from None
        except BaseException as error:  # A validator is the user's code.
            raise InvalidArguments(f"The check of its arguments raised {describe(error)}") from None
        values = dict(zip(self._fields, vars(parsed).values(), strict=True))
        for name, (_, default) in self._fields.items():
            stated = default is not inspect.Parameter.empty and not isinstance(default, FieldInfo)
            if stated and name not in arguments:
                values[name] = default  # The object itself, as in Python: pydantic gives a copy.
        return values

    def _validated(self, arguments: dict[str, Any]) -> BaseModel:
        try:
            return self._model.model_validate(arguments)
        except ValidationError as error:
            if not any(each["type"].endswith(_STRICT_FAULTS) for each in error.errors()):
                raise
            try:  # A strict type takes an enum's value, a date's text and the like only from JSON.
                return self._model.model_validate_json(json.dumps(well_formed(arguments)))
            except ValidationError as in_json:
                raise (error if _faults(error) == _faults(in_json) else in_json) from None

    @cached_property
    def _model(self) -> type[BaseModel]:
        return self._model_of(self.names)

    def _model_of(self, names: list[str]) -> type[BaseModel]:
        # The fields are numbered, since a parameter may have a name that BaseModel has a use for.
        fields: dict[str, Any] = {
            f"field{number}": _field(name, *self._fields[name], self._documented.get(name))
            for number, name in enumerate(names)
        }
        config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)
        return create_model("Arguments", __config__=config, **fields)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_model"}


class Companion:
    """A tool's `approval` or `reconcile` function, which takes what it likes of the tool's call.

    By name: any argument of the tool, or `call_id`. By type, or as `ctx`: the `ToolContext`.
    """

    def __init__(self, function: Callable[..., Any], tool: Signature, title: str) -> None:
        self.function = function
        parameters = _open_parameters(function, title)
        self._contexts = {"ctx", "context", *tool.contexts} - set(tool.names)
        for each in parameters:
            with suppress(NameError, AttributeError):  # Its other types are of no concern.
                if is_context(hint_of(function, each)):
                    self._contexts.add(each.name)
        self._wanted: list[str] = []
        offered = {*tool.names, *self._contexts, "call_id"}
        for each in parameters:
            if each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL):
                raise ConfigurationError(f"{title} takes '{each}', which cannot be given by name.")
            if each.kind is each.VAR_KEYWORD:
                self._wanted += tool.names
            elif each.name in offered:
                self._wanted.append(each.name)
            elif each.default is each.empty:
                raise ConfigurationError(
                    f"{title} takes '{each.name}', which the tool does not have. "
                    f"It can take: {', '.join([*tool.names, 'call_id', 'ctx'])}."
                )

    def bound(self, arguments: Mapping[str, Any], context: ToolContext) -> Callable[[], Any]:
        offered = {
            "call_id": context.call_id,
            **arguments,
            **dict.fromkeys(self._contexts, context),
        }
        return partial(self.function, **{name: offered[name] for name in self._wanted})
