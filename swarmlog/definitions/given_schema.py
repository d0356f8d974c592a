"""Tools whose JSON Schema was written by hand or by another program, and not read from code."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from swarmlog.definitions.argument_corrections import corrected, required_names, with_integers
from swarmlog.definitions.checks import check_type
from swarmlog.definitions.docstrings import read_docstring
from swarmlog.definitions.schemas import BY_NAME, VALUES, compiled, misfit, referred_to
from swarmlog.definitions.signature import (
    InvalidArguments,
    open_parameters,
    takes_context,
    underlying,
)
from swarmlog.events.errors import ConfigurationError, safe_to_store
from swarmlog.events.plain import MAX_NESTING, to_plain, to_text

_COMBINATORS = ("oneOf", "anyOf", "allOf")
_WRAPPERS = ("parameters", "input_schema", "inputSchema", "function")
"""The keys under which providers' descriptions of a whole tool hold its schema."""
_OF_AN_OBJECT = {"type", "properties", "required", "additionalProperties", "$ref", *_COMBINATORS}


class GivenSignature:
    """What `Signature` is for a function's hints, for `tool(parameters=)`."""

    def __init__(self, name: str, function: Callable[..., Any], schema: Mapping[str, Any]) -> None:
        title = f"Tool '{name}'"
        self.schema = _checked(schema, f"The schema of tool '{name}'")
        properties = _properties(self.schema, self.schema)
        required = required_names(self.schema)
        self.names = list(dict.fromkeys([*properties, *required]))
        self.defaults = {
            name: each.get("default") for name, each in properties.items() if type(each) is dict
        }
        parameters = open_parameters(function, title)
        self.contexts = [each.name for each in parameters if takes_context(function, each)]
        self.description, _ = read_docstring(underlying(function), self.contexts)
        filled = function.keywords if isinstance(function, partial) else {}
        self._own = {*filled, *(e.name for e in parameters if e.kind is not e.VAR_KEYWORD)}
        self._merged = {"type": "object", "properties": properties}
        self._own_defaults = {
            e.name: e.default
            for e in parameters
            if e.name in self.names and e.default is not e.empty
        }
        """An approval function must be shown the value that the tool will use."""
        self._takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        for each in parameters:
            if each.kind is each.VAR_KEYWORD or each.name in self.contexts:
                continue
            if each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL):
                raise ConfigurationError(
                    f"{title} has the parameter '{each}', which a model cannot fill by name."
                )
            if each.default is each.empty and each.name not in required:
                raise ConfigurationError(
                    f"{title} needs '{each.name}', which its schema does not require. List it "
                    "under 'required', give it a default, or take **arguments in its place."
                )
        for argument in self.names:
            if argument in self.contexts or argument in filled:
                raise ConfigurationError(
                    f"{title} has '{argument}' in its schema, but the function's parameter of that "
                    "name is a context or is filled already. Rename one of them."
                )
            if not (self._takes_any or argument in self._own):
                raise ConfigurationError(
                    f"{title} has '{argument}' in its schema, and no parameter for it. "
                    "Let the function take **arguments."
                )

    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        arguments = corrected(arguments, self.schema, MAX_NESTING)
        try:
            fault = misfit(arguments, self.schema)
        except RecursionError:
            fault = "The arguments nest too deep to be checked."
        if fault:
            raise InvalidArguments(safe_to_store(fault))
        for name in arguments:
            # An open schema must not let a model fill a parameter that it was not offered.
            if name not in self.names and (name in self._own or not self._takes_any):
                raise InvalidArguments(f"Unknown argument '{name}'. Leave it out.")
        copy: dict[str, Any] = to_plain(arguments)  # The tool may change what it is given.
        with suppress(AttributeError, LookupError, TypeError):  # A reference is no plain path.
            copy = with_integers(copy, self._merged, self.schema)
        return self._own_defaults | copy


def _checked(given: Mapping[str, Any], subject: str) -> dict[str, Any]:
    """A copy of the schema, if every call can be checked against it."""
    from jsonschema import Draft202012Validator, FormatChecker, SchemaError
    from jsonschema.validators import validator_for

    check_type(given, Mapping, subject, "a JSON Schema as a dictionary")
    if "properties" not in given and (key := next(filter(given.get, _WRAPPERS), None)):
        raise ConfigurationError(
            f"{subject} describes a whole tool. Give only the schema inside its '{key}'."
        )
    if given and _OF_AN_OBJECT.isdisjoint(given):
        raise ConfigurationError(
            f"{subject} describes no object. Put the arguments' schemas under 'properties'."
        )
    try:
        schema: dict[str, Any] = to_plain(given)
        schema = schema if "$schema" in schema else _in_current_draft(schema)
        kind: Any = validator_for(schema, Draft202012Validator)
        formats = FormatChecker(())
        formats.checks("regex", re.error)(lambda it: not isinstance(it, str) or bool(compiled(it)))
        kind.check_schema(schema, format_checker=formats)
        if not (fault := next(_bad_references(schema), None)):
            misfit({}, schema)  # Only using the schema shows a loop of references.
    except SchemaError as error:
        fault = f"At {error.json_path}: {error.message}."
    except RecursionError:
        fault = "It refers to itself without end."
    except (TypeError, ValueError, AttributeError, re.error) as error:
        fault = f"It cannot be read: {error}."
    if fault:
        raise ConfigurationError(f"{subject} cannot be used. {fault}")
    if schema.setdefault("type", "object") != "object":
        raise ConfigurationError(
            f"{subject} must have the type 'object', since it names arguments."
        )
    return schema


def _bad_references(schema: dict[str, Any]) -> Iterator[str]:
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    root = Resource.from_contents(schema, DRAFT202012)
    stack = [(root, Registry[Any]().resolver_with_root(root))]
    seen: set[int] = set()
    while stack:
        resource, resolver = stack.pop()
        if id(resource.contents) in seen or not isinstance(resource.contents, dict):
            continue
        seen.add(id(resource.contents))
        for pattern in resource.contents.get("patternProperties", ()):
            re.compile(pattern)  # The validator applies these with `re` alone.
        stack += [(each, resolver.in_subresource(each)) for each in resource.subresources()]
        for ref in filter(None, map(resource.contents.get, ("$ref", "$dynamicRef"))):
            try:
                found = resolver.lookup(ref)
            except Unresolvable:
                yield f"It refers to {ref}, which is not in it. Copy that part into its '$defs'."
            else:  # A reference may lead to a part that no keyword leads to.
                stack.append((Resource.from_contents(found.contents, DRAFT202012), found.resolver))


def for_providers(description: str, exact: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Providers refuse some keywords at the top of a schema, so the model reads those as text."""
    if (current := _in_current_draft(exact)) != exact:
        exact = {key: value for key, value in current.items() if key != "$schema"}
    rules = {key: exact[key] for key in (*_COMBINATORS, "not", "enum") if key in exact}
    schema = {key: value for key, value in exact.items() if key not in rules}
    schema |= {"type": "object", "properties": _properties(exact, exact)}
    if rules:
        description = f"{description}\n\nThe arguments must also fit: {to_text(rules)}".lstrip()
    return description, schema


def _in_current_draft(part: Any, has_names: bool = False) -> Any:
    """Rewrite the tuples and exclusive bounds of older drafts, which draft 2020-12 forbids.

    zod and OpenAPI 3.0 write those forms, and Anthropic refuses a request that has one.
    """
    if isinstance(part, list):
        return [*map(_in_current_draft, part)]
    if not isinstance(part, dict):
        return part
    if has_names:
        return {name: _in_current_draft(each) for name, each in part.items()}
    schema = {
        key: each if key in VALUES else _in_current_draft(each, key in BY_NAME)
        for key, each in part.items()
    }
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        schema["items"] = schema.pop("additionalItems", {})  # OpenAI wants `items` on each array.
    for flag, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    return schema


def _properties(schema: Any, root: dict[str, Any], depth: int = 0) -> dict[str, Any]:
    """The properties of a schema and its branches. Where branches differ, any of them will do."""
    if not isinstance(schema, dict) or depth > 3:
        return {}
    branches = [each for keyword in _COMBINATORS for each in schema.get(keyword, ())]
    if schema.get("$ref", "").startswith("#/"):
        with suppress(LookupError, TypeError, ValueError):
            branches.append(referred_to(schema["$ref"], root))
    choices: dict[str, list[Any]] = {}
    for branch in branches:
        for key, each in _properties(branch, root, depth + 1).items():
            if each not in choices.setdefault(key, []):
                choices[key].append(each)
    merged = {key: {"anyOf": each} if each[1:] else each[0] for key, each in choices.items()}
    return {**merged, **schema.get("properties", {})}
