"""`serve`: the HTTP API."""

import asyncio
import os
from pathlib import Path
from typing import Annotated

import typer

from swarmlog.cli import targets, terminal
from swarmlog.cli.options import Actor, App, Store
from swarmlog.cli.targets import RunTarget
from swarmlog.events.errors import ConfigurationError
from swarmlog.runtime import Kind, Runtime

commands = typer.Typer()

Host = Annotated[
    str,
    typer.Option(metavar="ADDRESS", help="Where to listen. Beyond loopback, a token is required."),
]
Port = Annotated[
    int, typer.Option(min=0, max=65535, metavar="N", help="The port. 0 picks a free one.")
]
TokenFile = Annotated[
    Path | None,
    typer.Option(metavar="PATH", help="A file with the token, in place of AGENTS_TOKEN."),
]
Hook = Annotated[
    str | None,
    typer.Option(metavar="MODULE:NAME", help="Your function that returns a request's Caller."),
]
Origins = Annotated[
    list[str] | None,
    typer.Option(metavar="URL", help="A site whose pages may call the API. Repeatable."),
]
RuntimeKind = Annotated[
    Kind,
    typer.Option(
        envvar="AGENTS_RUNTIME", case_sensitive=False, help="Where agents run. By default, ray."
    ),
]

_MAX_TOKEN_CHARS = 4096


@commands.command()
def serve(
    app: App = None,
    actor: Actor = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    token_file: TokenFile = None,
    identify: Hook = None,
    origin: Origins = None,
    store: Store = None,
    runtime: RuntimeKind = "ray",
) -> None:
    """Serve a swarm over HTTP, until SIGTERM or Ctrl-C."""
    from swarmlog.server import process  # FastAPI is slow to import.
    from swarmlog.server.app import MAX_BODY_BYTES, assemble
    from swarmlog.server.callers import Authenticator

    token = _token(token_file)
    with process.listen(host, port, token is not None) as listener, terminal.only_answers():
        served = Runtime(RunTarget(app, actor, store, runtime).swarm(), store, runtime)
        hook = None if identify is None else targets.load_function(identify, "--identify")
        authenticator, origins = Authenticator(token, hook), origin or ()
        api = assemble(served, authenticator, origins, MAX_BODY_BYTES, local_host=token is None)
        asyncio.run(process.Server(api, served, terminal.note).run_on(listener))


def _token(file: Path | None) -> str | None:
    token = os.environ.pop("AGENTS_TOKEN", None)  # With it, a tool could approve itself.
    if file:
        try:
            with file.expanduser().open(encoding="utf-8-sig", errors="replace") as opened:
                token = opened.read(_MAX_TOKEN_CHARS + 1)
        except OSError as error:  # Its name is left out: it may be the token, given by mistake.
            raise ConfigurationError(f"The token file cannot be read: {error.strerror}.") from None
    if token is None:
        return None
    source = "The token file" if file else "AGENTS_TOKEN"
    if not token.strip():
        raise ConfigurationError(f"{source} is empty.")
    if len(token) > _MAX_TOKEN_CHARS:
        raise ConfigurationError(f"{source} has over {_MAX_TOKEN_CHARS:,} characters.")
    return token.strip()
