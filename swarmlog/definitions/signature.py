"""A function's parameters as a JSON Schema, and a model's arguments as that function's.

In order: `Signature` and `Companion`, reading type hints, reading docstrings (Google, NumPy and
Sphinx), and correcting a model's arguments.
"""

import inspect
import json
import math
import re
import sys
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo

from swarmlog.definitions.checks import problems, signature_of
from swarmlog.definitions.context import ToolContext, TurnContext
from swarmlog.definitions.schemas import StableSchema, for_pydantic, referred_to
from swarmlog.events.errors import ConfigurationError, describe
from swarmlog.events.plain import MAX_NESTING, nests_deeper, to_plain, well_formed

_NO_SCHEMA = (PydanticUserError, NameError, TypeError, ValueError)
_STRICT_FAULTS = ("_type", "is_instance_of")

_HEADING = re.compile(
    r"(?i)\s*(?:(?:keyword|other) )?(?:args|arguments|params|parameters)(?::|:?\n\s*-{3,})\s*"
)
_ANY_HEADING = re.compile(r"\s*\w[\w ]*(?::|\n\s*-{3,})\s*")
_NAMES = r"(?P<names>[`*]*\w+[`*]*(?:, *[`*]*\w+[`*]*)*)"
_GOOGLE = re.compile(
    rf"\s*(?:[-*•] +)?{_NAMES} *(?:\((?P<type>.*?)\))? *(?::| --? | [\u2013\u2014] )(?P<text>.*)"
)
_NUMPY = re.compile(rf"\s*{_NAMES}(?: *:(?P<type>.*))?(?P<text>)")
_SPHINX = re.compile(
    r"\s*[:@](?:param|parameter|arg|argument|key|keyword) +(?:(?P<type>[^:]+) +)?"
    r"(?P<names>\w+) *:(?P<text>.*)"
)
_SPHINX_TYPE = re.compile(r"\s*[:@]type +(?P<names>\w+) *:(?P<type>.*)(?P<text>)")
_ONLY_A_TYPE = re.compile(r"([\w.]+(\[.*\])?( *\| *[\w.]+(\[.*\])?)*)?(,? *optional)?")
"""Matches a docstring's note that only gives a type, which the schema states already."""

_Schema = Mapping[str, Any]
_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
_MAX_STEPS = 200
"""A schema that takes more steps to follow, such as a recursive one, may allow anything."""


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


def read_docstring(function: object, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """Return the description, and the entries for the parameters `names`, which it then lacks."""
    call = inspect.getattr_static(type(function), "__call__", None)  # of a callable object
    text = (inspect.isfunction(call) and inspect.getdoc(call)) or inspect.getdoc(function) or ""
    lines = re.split(r"\n(?! *-{3,} *$)", text, flags=re.MULTILINE)  # An underline stays attached.
    description: list[str] = []
    parameters: dict[str, str] = {}
    heading, heading_is_due, at = "", False, 0
    while at < len(lines):
        line, end = lines[at], _end_of_entry(lines, at)
        styles = [_SPHINX, _SPHINX_TYPE, *[_NUMPY if "\n" in heading else _GOOGLE] * bool(heading)]
        entry = next(filter(None, (each.fullmatch(line) for each in styles)), None)
        about = re.findall(r"\w+", entry["names"]) if entry else []
        if entry and all(name in names for name in about):
            entry_text = _entry_text(entry, lines[at + 1 : end])
            for name in about:
                parameters[name] = f"{parameters.get(name, '')} {entry_text}".strip()
        elif _HEADING.fullmatch(line):
            heading, heading_is_due, end = line, True, at + 1
        elif heading and line.strip() and not _ends_section(line, heading, bool(entry)):
            description += [heading] * heading_is_due + lines[at:end]
            heading_is_due = False
        else:
            heading, end = "" if line.strip() else heading, at + 1
            description.append(line)
        at = end
    return re.sub(r"\n\s*\n", "\n\n", "\n".join(description)).strip(), parameters


def _ends_section(line: str, heading: str, is_entry: bool) -> bool:
    if _indent(line) > _indent(heading):
        return False
    return not is_entry or _ANY_HEADING.fullmatch(line) is not None


def _end_of_entry(lines: list[str], start: int) -> int:
    """An entry goes on for as long as lines are indented more than its first."""
    end = start + 1
    for at in range(start + 1, len(lines)):
        if lines[at].strip():
            if _indent(lines[at]) <= _indent(lines[start]):
                break
            end = at + 1
    return end


def _entry_text(entry: re.Match[str], rest: list[str]) -> str:
    text = inspect.cleandoc("\n".join([entry["text"], *rest])).strip()
    kind = (entry["type"] or "").strip()
    return text if _ONLY_A_TYPE.fullmatch(kind) else f"{text} ({kind})".lstrip()


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def corrected(arguments: Mapping[str, Any], schema: _Schema, max_nesting: int) -> dict[str, Any]:
    """Correct two mistakes of models: JSON sent as a string, and null for an omitted argument."""
    if any(map(_may_need_correction, arguments.values())):
        with suppress(AttributeError, LookupError, TypeError):  # The schema is malformed.
            return dict(_corrected(dict(arguments), schema, schema, max_nesting))
    return dict(arguments)


def _may_need_correction(value: Any) -> bool:
    if isinstance(value, str):
        return value.lstrip().startswith(("[", "{"))
    return value is None or isinstance(value, (list, dict))


def _corrected(value: Any, schema: Any, root: _Schema, depth_left: int) -> Any:
    if not isinstance(value, str | list | dict) or depth_left <= 0:
        return value
    branches = list(_branches(schema, root))
    if isinstance(value, str) and _may_need_correction(value) and not _fitting(value, branches):
        parsed = _parsed(value, depth_left)
        value = parsed if parsed is not None and _fitting(parsed, branches) else value
    if isinstance(value, str) or len(fitting := _fitting(value, branches)) != 1:
        return value
    (branch,) = fitting
    if isinstance(value, list):
        return [
            _corrected(item, _inner(branch, at), root, depth_left - 1)
            for at, item in enumerate(value)
        ]
    known = branch.get("properties", {})
    optional = known.keys() - branch.get("required", ())
    return {
        name: _corrected(item, _inner(branch, name), root, depth_left - 1)
        for name, item in value.items()
        if not (item is None and name in optional)
        or _fitting(None, list(_branches(known[name], root)))
    }


def has_flag_for_number(value: Any, schema: Any, root: _Schema) -> bool:
    """Whether `true` or `false` stands for a number anywhere, which pydantic would make 1 or 0."""
    if not isinstance(value, bool | list | dict):
        return False
    fitting = _fitting(value, branches := list(_branches(schema, root)))
    if isinstance(value, bool):
        return not fitting and any(each.get("type") in ("integer", "number") for each in branches)
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return len(fitting) == 1 and any(
        has_flag_for_number(item, _inner(fitting[0], key), root) for key, item in items
    )


def with_integers(value: Any, schema: Any, root: _Schema) -> Any:
    """JSON Schema takes 2.0 for an integer, which `range` or an index does not."""
    if not isinstance(value, float | list | dict):
        return value
    branches = list(_branches(schema, root))
    if isinstance(value, float):
        types = [each.get("type") for each in branches]
        listed = {name for each in types for name in (each if type(each) is list else [each])}
        is_integer = value.is_integer() and "integer" in listed and "number" not in listed
        return int(value) if is_integer else value
    if len(fitting := _fitting(value, branches)) != 1:
        return value
    items = value.items() if isinstance(value, dict) else enumerate(value)
    inner = {key: with_integers(item, _inner(fitting[0], key), root) for key, item in items}
    return inner if isinstance(value, dict) else [*inner.values()]


def _inner(branch: _Schema, key: int | str) -> Any:
    """The schema of a list's item or of an object's field."""
    if isinstance(key, int):
        first = branch.get("prefixItems", ())
        return first[key] if key < len(first) else branch.get("items")
    others = None if "patternProperties" in branch else branch.get("additionalProperties")
    return branch.get("properties", {}).get(key, others)


def _branches(schema: Any, root: _Schema) -> Iterator[_Schema]:
    """The alternatives that a schema allows, with its references followed."""
    stack = [schema]
    for _ in range(_MAX_STEPS):
        if not stack:
            return
        if not isinstance(each := stack.pop(), Mapping):
            yield {}
        elif each.get("nullable") is True:
            stack += [{"type": "null"}, {**each, "nullable": False}]
        elif each.get("allOf"):
            stack.append(_with_first_part(each, root))
        elif "type" in each and not each.keys() & {"$ref", "anyOf", "oneOf"}:
            yield each
        elif str(each.get("$ref")).startswith("#"):
            stack.append(referred_to(each["$ref"], root))
        elif choices := each.get("anyOf") or each.get("oneOf"):
            shared = {key: part for key, part in each.items() if key not in ("anyOf", "oneOf")}
            stack += [shared | choice for choice in choices]
        else:
            yield each
    yield {}


def _with_first_part(schema: _Schema, root: _Schema) -> _Schema:
    """Merge the first part of `allOf` into its schema. OpenAPI extends an object in that way."""
    first, *rest = schema["allOf"]
    first = dict(first) if isinstance(first, Mapping) else {}
    if str(first.get("$ref")).startswith("#"):
        rest.append(referred_to(first.pop("$ref"), root))
    return {
        **first,
        **schema,
        "allOf": [*first.get("allOf", ()), *rest],
        "properties": {**first.get("properties", {}), **schema.get("properties", {})},
        "required": [*first.get("required", ()), *schema.get("required", ())],
    }


def required_names(schema: _Schema) -> list[str]:
    """The properties that an object needs, whichever alternative it takes."""
    names = list(schema.get("required", ()))
    with suppress(LookupError, TypeError):  # A reference is no plain path.
        first, *others = [each.get("required", ()) for each in _branches(schema, schema)]
        names += [name for name in first if all(name in each for each in others)]
    return names


def _fitting(value: Any, branches: list[_Schema]) -> list[_Schema]:
    """Return the branches that allow the value's type and, if they are tagged, its tag."""

    def fits(branch: _Schema) -> bool:
        types = branch.get("type", kind := _TYPES.get(type(value)))
        if kind not in (types if isinstance(types, list) else [types]):
            return False
        if isinstance(value, dict) and len(branches) > 1:
            tags = branch.get("properties", {})
            return all(_is_listed(value[name], tags[name]) for name in value.keys() & tags.keys())
        return value is not None or _is_listed(None, branch)

    return list(filter(fits, branches))


def _is_listed(value: Any, schema: Any) -> bool:
    if not isinstance(schema, Mapping):
        return True
    return bool(schema.get("const", value) == value and value in schema.get("enum", [value]))


def _parsed(text: str, depth_left: int) -> Any:
    """Parse unambiguous JSON, and return None for any other text."""

    def finite(number: str) -> float:
        if not math.isfinite(value := float(number)):
            raise ValueError
        return value

    def distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError
        return found

    with suppress(ValueError, RecursionError):
        value = json.loads(
            text,
            strict=False,
            parse_constant=finite,
            parse_float=finite,
            object_pairs_hook=distinct,
        )
        return None if nests_deeper(value, depth_left) else value
    return None
