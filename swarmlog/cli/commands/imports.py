"""`import`. It writes to the log, and starts no runtime."""

import asyncio
import gzip
import io
import json
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

from swarmlog.actors.requests import Address
from swarmlog.actors.session.importing import import_transcript
from swarmlog.actors.turn.core.setups import Setups
from swarmlog.cli import exits, reading, terminal
from swarmlog.cli.options import Actor, App, Json, Store, TenantId
from swarmlog.cli.targets import RunTarget
from swarmlog.events.codec import Blob
from swarmlog.events.errors import InvalidRequest, check_choice
from swarmlog.events.log import Log
from swarmlog.events.tenants import qualified
from swarmlog.sending import checked_id, optional_id
from swarmlog.transcripts import read_transcript

commands = typer.Typer()

_DECODER = json.JSONDecoder()
_RECORD = 'an object with "messages", and perhaps "id" and "client"'


@commands.command("import")
def import_file(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="JSON or JSON Lines, which may be gzipped.")
    ],
    agent: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The agent that answered. By default, the first."),
    ] = None,
    app: App = None,
    actor: Actor = None,
    as_json: Json = False,
    store: Store = None,
    tenant: TenantId = None,
) -> int:
    """Import conversations as sessions. It reads OpenAI, Anthropic, Agents SDK and LangChain."""
    setups = Setups(RunTarget(app, actor, store).swarm())
    if agent is not None:
        check_choice(agent, list(setups.swarm.agents), "agent", exits.UsageError)
    counts = Counter(imported=0, present=0, failed=0)
    try:
        with file.expanduser().open("rb") as raw:
            asyncio.run(_import(store, tenant, setups, agent, _as_text(raw), counts))
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        counts["failed"] += 1
        exits.error(f"{file} cannot be read: {getattr(error, 'strerror', None) or error}.")
    if not counts.total():
        raise InvalidRequest(f"{file} holds no records. Each is {_RECORD}.")
    if as_json:
        terminal.out_json(dict(counts))
    else:
        terminal.out(
            f"{counts['imported']:,} imported, {counts['present']:,} already there, "
            f"{counts['failed']:,} failed."
        )
    return exits.FAILED if counts["failed"] else exits.DONE


async def _import(
    store: str | None,
    tenant: str | None,
    setups: Setups,
    agent: str | None,
    text: TextIO,
    counts: Counter[str],
) -> None:
    async with reading.opened(store, writing=True) as log:
        for line, record in _records(text):
            try:
                is_new = await _store(log, tenant, setups, agent, record)
                counts["imported" if is_new else "present"] += 1
            except InvalidRequest as error:
                counts["failed"] += 1
                exits.error(f"Line {line}: {error}")


async def _store(
    log: Log, tenant: str | None, setups: Setups, agent: str | None, record: Any
) -> bool:
    if isinstance(record, InvalidRequest):
        raise record
    if not isinstance(record, dict) or "messages" not in record:
        raise InvalidRequest(f"A record must be {_RECORD}.")
    messages = record["messages"]
    if isinstance(system := record.get("system"), str | list) and isinstance(messages, list):
        messages = [{"role": "system", "content": system}, *messages]  # As Anthropic has it.
    transcript = read_transcript(messages)
    id, client = (
        str(value) if type(value) is int else value for value in map(record.get, ("id", "client"))
    )
    optional_id(client, "A client")
    if id is None:  # It is derived, so that a second run finds the session of the first.
        id = f"import-{Blob.of([setups.swarm.name, client, transcript.fingerprint]).digest[:16]}"
    session = qualified(checked_id(id, "A session id"), tenant)
    address = Address(session, qualified(client, tenant), agent)
    return await import_transcript(log, setups, address, transcript)


def _as_text(raw: io.BufferedReader) -> TextIO:
    """Bytes that are not of the encoding are kept as escapes, so that they fail one record."""
    data: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
    return io.TextIOWrapper(data, json.detect_encoding(data.peek(4)[:4]), "surrogateescape")


def _records(text: TextIO) -> Iterator[tuple[int, Any]]:
    """Each record, or the error in its place, after the number of the line that it starts in."""
    lines = ((number, line) for number, line in enumerate(text, 1) if line.strip())
    number, first = next(lines, (0, ""))
    if first.lstrip().startswith("[") or first.strip() == "{":
        yield from _in_document("\n" * (number - 1) + first + text.read())
    elif first:
        yield from _in_lines(chain([(number, first)], lines))


def _in_lines(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, Any]]:
    for number, line in lines:
        try:
            yield number, _checked(line, json.loads(line.rstrip()))
        except (ValueError, RecursionError) as error:
            yield number, _not_json(error)


def _in_document(text: str) -> Iterator[tuple[int, Any]]:
    """An array of records, or records that are laid out over several lines."""
    at, line, counted = 0, 1, 0
    while True:
        while at < len(text) and text[at] in "[], \t\r\n":
            at += 1
        if at == len(text):
            return
        line, counted = line + text.count("\n", counted, at), at
        try:
            record, at = _DECODER.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            # The next record starts a line, and is indented as this one is.
            before = text[text.rfind("\n", 0, at) + 1 : at]
            at = text.find("\n" + before[: len(before) - len(before.lstrip())] + "{", at)
            rest = " What follows it was not read." * (at < 0)
            yield line, InvalidRequest(f"{_not_json(error)}{rest}")
            if at < 0:
                return
        else:
            yield line, _checked(text[counted:at], record)


def _checked(source: str, record: Any) -> Any:
    with suppress(UnicodeError):
        source.encode()
        return record
    return InvalidRequest("It is not in UTF-8. Save the file as UTF-8.")


def _not_json(error: Exception) -> InvalidRequest:
    if isinstance(error, json.JSONDecodeError):
        where = f"line {error.lineno}, " * (error.lineno > 1) + f"column {error.colno}"
        return InvalidRequest(f"It is not JSON, at {where}: {error.msg.removesuffix(' at')}.")
    return InvalidRequest("It nests too deep, or has too long a number.")
