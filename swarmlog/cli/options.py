"""The options and arguments that several commands share."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, get_args, get_origin

from typer import Argument, Option

from swarmlog.cli.exits import UsageError
from swarmlog.events.plain import parse_json

_MAX_NESTING = 64


def registered_names(incomplete: str) -> list[str]:
    """The registered actors' names that complete a word in the shell, with or without prefix."""
    from swarmlog.features.actor_files import registry

    names = registry.names()
    shorts = [each.removeprefix(registry.PREFIX) for each in names] if incomplete else []
    return [each for each in (*names, *shorts) if each.startswith(incomplete)]


def _checked_tenant(tenant: str | None) -> str | None:
    """An empty one, as from an unset variable, must not stand for all tenants or for none."""
    if tenant is not None:
        from swarmlog.sending import checked_id

        checked_id(tenant, "--tenant")
    return tenant


# AGENTS_APP and AGENTS_ACTOR are read in targets.py, where either flag overrides both.
App = Annotated[
    str | None,
    Option(
        "--app",
        metavar="MODULE:NAME",
        help="A Swarm or an Agent, as module:name or file.py:name.  [env var: AGENTS_APP]",
    ),
]
Actor = Annotated[
    str | None,
    Option(
        "--actor",
        metavar="NAME",
        help="A registered actor, an actor file, or provider/model.  [env var: AGENTS_ACTOR]",
        autocompletion=registered_names,
    ),
]
Store = Annotated[
    str | None,
    Option(
        "--store",
        envvar="AGENTS_STORE",
        metavar="PATH|URL",
        help="The SQLite file or PostgreSQL URL. By default .swarmlog/log.db.",
    ),
]
TenantId = Annotated[
    str | None,
    Option("--tenant", metavar="ID", help="Work within this tenant.", callback=_checked_tenant),
]
RuntimeKind = Annotated[
    Literal["ray", "inline"] | None,
    Option(
        "--runtime",
        envvar="AGENTS_RUNTIME",
        case_sensitive=False,
        help="Where agents run. By default inline, or ray if RAY_ADDRESS is set.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Force = Annotated[bool, Option("--force", help="Replace a file that exists, but never a store.")]
ModelOptions = Annotated[
    list[str] | None,
    Option(
        "--option",
        metavar="K=V",
        help="A model or graph option, such as max_tokens=500. Repeatable.",
    ),
]
SessionId = Annotated[str, Argument(metavar="SESSION", help="The session's id.")]


def model_options(pairs: Iterable[str] | None) -> dict[str, Any]:
    """`--option`s by name. `check_options` gives numbers their type. No error quotes a value."""
    options = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not (equals and (name := name.strip())):
            raise UsageError("--option takes NAME=VALUE, such as max_tokens=500.")
        options[name] = _structured(name, value)
    return options


def _structured(name: str, value: str) -> Any:
    from swarmlog.definitions.options import Options

    field = Options.model_fields.get(name)
    kinds = {get_origin(each) for each in get_args(field.annotation)} if field else set()
    if dict not in kinds and list not in kinds:
        return value
    try:
        parsed = parse_json(value, _MAX_NESTING)
    except ValueError as error:
        if dict in kinds:
            raise UsageError(f"Option '{name}' takes a JSON object: {error}.") from None
        return value
    return parsed if isinstance(parsed, dict if dict in kinds else list) else value
