"""A function's parameters as a JSON Schema, and a model's arguments as that function's."""

import inspect
import json
import re
import sys
import typing
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo

from swarmlog.definitions.argument_corrections import corrected, has_flag_for_number
from swarmlog.definitions.checks import problems, signature_of
from swarmlog.definitions.context import ToolContext, TurnContext
from swarmlog.definitions.docstrings import read_docstring
from swarmlog.definitions.schemas import StableSchema, for_pydantic
from swarmlog.events.errors import ConfigurationError, describe
from swarmlog.events.plain import MAX_NESTING, to_plain, well_formed

_NO_SCHEMA = (PydanticUserError, NameError, TypeError, ValueError)
_STRICT_FAULTS = ("_type", "is_instance_of")


class InvalidArguments(Exception):
    """The message is written for the model."""


class Signature:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.contexts: list[str] = []
        self.defaults: dict[str, Any] = {}
        """For arguments that `parse` may leave out. Here it leaves none out."""
        self._fields: dict[str, tuple[Any, Any]] = {}
        title = f"Tool '{name}'"
        for each in open_parameters(function, title):
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise ConfigurationError(
                    f"{title} has the parameter '{each}', which a model cannot fill by name."
                    + " Describe the arguments with parameters=." * (each.kind is each.VAR_KEYWORD)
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
        self.names = list(self._fields)
        undescribed = [name for name, each in self._fields.items() if not _is_described(*each)]
        self.description, self._documented = read_docstring(
            underlying(function), [*undescribed, *self.contexts]
        )
        try:
            self.schema = _schema(self._model)
        except _NO_SCHEMA:
            self._raise_for_bad_parameter(title)
            raise

    def _raise_for_bad_parameter(self, title: str) -> None:
        for name in self._fields:
            try:
                _schema(self._model_of([name]))
            except _NO_SCHEMA as error:
                cause = str(error).split("\n")[0].split(". Set ")[0].rstrip(".")
                raise ConfigurationError(
                    f"{title} has the parameter '{name}', which JSON cannot carry: {cause}. "
                    "Pass such things as deps or resources."
                ) from None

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
    """A tool's `approval` or `reconcile` function, which declares the arguments that it needs.

    By name: any argument of the tool, or `call_id`. By type, or as `ctx`: the `ToolContext`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        names: Collection[str],
        contexts: Collection[str],
        title: str,
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        self.function, self._names, self._defaults = function, set(names), dict(defaults or {})
        parameters = open_parameters(function, title)
        self._contexts = {"ctx", "context", *contexts} - set(names)
        self._contexts |= {each.name for each in parameters if takes_context(function, each)}
        self._takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self._own = {each.name for each in parameters if each.kind is not each.VAR_KEYWORD}
        self._own |= function.keywords.keys() if isinstance(function, partial) else set()
        self._wanted: list[str] = []
        offered = {*names, *self._contexts, "call_id"}
        for each in parameters:
            if each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL):
                raise ConfigurationError(f"{title} takes '{each}', which cannot be given by name.")
            if each.kind is each.VAR_KEYWORD:
                continue
            if each.name in offered:
                self._wanted.append(each.name)
                if each.default is not each.empty:
                    self._defaults[each.name] = each.default
            elif each.default is each.empty:
                raise ConfigurationError(
                    f"{title} takes '{each.name}', which the tool does not have. "
                    f"It can take: {', '.join([*names, 'call_id', 'ctx'])}."
                )

    def bound(self, arguments: Mapping[str, Any], context: ToolContext) -> Callable[[], Any]:
        contexts = dict.fromkeys(self._contexts, context)
        declared = {name: arguments.get(name, self._defaults.get(name)) for name in self._names}
        offered = {"call_id": context.call_id, **declared, **contexts}
        rest = {k: v for k, v in arguments.items() if self._takes_all and k not in self._own}
        return partial(self.function, **rest, **{name: offered[name] for name in self._wanted})


def open_parameters(function: Callable[..., Any], title: str) -> list[inspect.Parameter]:
    """Return the parameters that `functools.partial` has not filled."""
    try:
        parameters = signature_of(function).parameters.values()
    except ValueError as error:
        raise ConfigurationError(f"{title} has no signature that can be read: {error}.") from None
    filled = function.keywords if isinstance(function, partial) else {}
    return [each for each in parameters if each.name not in filled]


def _field(name: str, hint: Any, default: Any, documented: str | None) -> tuple[Any, FieldInfo]:
    """Build a pydantic field. A description in `Annotated` or `Field` overrides the docstring."""
    bare, *notes = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    description = next((note for note in notes if isinstance(note, str)), documented)
    own = Field(description=description) if description else Field()
    if isinstance(default, FieldInfo):
        notes.append(default)
    elif default is not inspect.Parameter.empty:
        notes.append(Field(default))
    return Annotated[for_pydantic(bare), own, *notes], Field(validation_alias=name)


def _is_described(hint: Any, default: Any) -> bool:
    notes = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
    fields = [each for each in (*notes, default) if isinstance(each, FieldInfo)]
    return any(isinstance(each, str) for each in notes) or any(each.description for each in fields)


def _schema(model: type[BaseModel]) -> dict[str, Any]:
    schema: dict[str, Any] = to_plain(model.model_json_schema(schema_generator=_WithoutTitles))
    del schema["title"]
    return schema


class _WithoutTitles(StableSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def _faults(error: ValidationError) -> list[tuple[Any, str]]:
    return [(each["loc"], each["type"]) for each in error.errors()]


def underlying(function: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(function, partial):
        function = function.func
    return function


def hint_of(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """Resolve one parameter's hint, since the others may name what only type checkers import."""
    if parameter.annotation is parameter.empty:
        return Any
    written = inspect.unwrap(underlying(function))
    module = sys.modules.get(getattr(written, "__module__", ""))
    names = getattr(written, "__globals__", None) or getattr(module, "__dict__", {})
    hint = parameter.annotation
    if isinstance(hint, str):  # The type of `deps` does not matter here, so it need not resolve.
        hint = re.sub(r"\b(ToolContext|TurnContext)\[.*\](?=['\"]?$| *\| *None)", r"\1", hint)
    elif is_context(hint):
        return hint
    holder = SimpleNamespace(__annotations__={"hint": hint})
    return get_type_hints(holder, names, include_extras=True)["hint"]


def takes_context(function: Callable[..., Any], parameter: inspect.Parameter) -> bool:
    with suppress(NameError, AttributeError):  # Only a context's hint has to resolve.
        return is_context(hint_of(function, parameter))
    return False


def is_context(hint: Any) -> bool:
    if get_origin(hint) in (Annotated, typing.Union, UnionType):
        return any(map(is_context, get_args(hint)))
    kind = get_origin(hint) or hint
    return isinstance(kind, type) and issubclass(kind, TurnContext)
